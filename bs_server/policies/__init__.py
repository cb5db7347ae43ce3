"""Scheduling policies and their solvers."""
