"""Public data sets, read from their original layouts into the .npz files that tasks load."""
