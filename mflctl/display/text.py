"""Numbers and users' text, as short plain strings."""

import unicodedata
from collections.abc import Sequence

from mfl_base.units import with_prefix


def printable(text: str) -> str:
    """Blank what a terminal would obey, or a page could not hold."""
    return "".join(char if char.isprintable() else " " for char in text)


def shortened(text: str, most: int) -> str:
    """Cut out the middle, since names in a fleet tend to differ at their ends."""
    text = printable(text)
    tail = (most - 2) // 2
    return text if len(text) <= most else f"{text[: most - 2 - tail]}..{text[-tail:]}"


def percent(fraction: float | None) -> str:
    return "-" if fraction is None else f"{fraction:.1%}"


def duration(seconds: float | None) -> str:
    if seconds is None or seconds < 120:
        return with_prefix(seconds, "s")
    if seconds < 3600:
        return "{} min {} s".format(*divmod(round(seconds), 60))
    return "{} h {} min".format(*divmod(round(seconds / 60), 60))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def aligned(rows: Sequence[Sequence[str]], sides: str) -> list[str]:
    """Lay out cells in columns; `sides` holds a `<` or `>` for each."""
    widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(
            f"{cell:{side}{width + len(cell) - _width(cell)}}"
            for cell, side, width in zip(row, sides, widths, strict=True)
        ).rstrip()
        for row in rows
    ]


def _width(text: str) -> int:
    return len(text) + sum(unicodedata.east_asian_width(char) in "WF" for char in text)
