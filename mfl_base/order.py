"""The order in which people expect numbered names."""

import re


def natural_order(name: str) -> list[tuple[int, str]]:
    """Sort client-2 before client-10."""
    return [
        (len(part.lstrip("0")), part.lstrip("0")) if index % 2 else (0, part)
        for index, part in enumerate(re.split(r"([0-9]+)", name))
    ]
