"""Devices that dial in by themselves, with a token."""
