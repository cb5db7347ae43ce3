"""Policies × seeds × varied settings: planning the runs, doing them, and their statistics."""
