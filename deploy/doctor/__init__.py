"""Checks of a machine that is to run a client, each with its fix."""
