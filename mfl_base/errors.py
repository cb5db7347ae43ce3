"""The two kinds of failure that a user is told about without a traceback."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """The user's flags, settings or files are wrong. The text names the cause and the fix."""


class RunError(RuntimeError):
    """The input was fine, but the run could not start or go on."""


def unknown(kind: str, name: str, valid: Iterable[str]) -> str:
    """Word the complaint about a name that does not exist, with the nearest one that does."""
    names = sorted(valid)
    nearest = difflib.get_close_matches(name.lower(), names, n=1, cutoff=0.5)
    guess = f" Did you mean '{nearest[0]}'?" if nearest else ""
    return f"Unknown {kind} '{name}'.{guess} Choose from: {', '.join(names)}."
