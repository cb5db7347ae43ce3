"""Federated learning on wireless edge devices."""
