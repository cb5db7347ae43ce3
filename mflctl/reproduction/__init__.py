"""The two papers' tables and figures, ours beside the published ones."""
