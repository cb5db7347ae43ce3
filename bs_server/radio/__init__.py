"""The emulated radio cell."""
