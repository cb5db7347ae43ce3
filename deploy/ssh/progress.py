"""Telling the user what goes on while boards are set up."""

import sys


def say(line: str) -> None:
    """Write a line in one piece, whichever thread does. It may quote what a board printed."""
    sys.stderr.write("".join(char if char.isprintable() else " " for char in line) + "\n")
    sys.stderr.flush()
