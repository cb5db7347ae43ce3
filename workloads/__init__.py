"""Tasks: data, partitions, models, local training and evaluation."""
