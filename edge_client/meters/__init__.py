"""Energy meters, and the monitor that samples them."""
