"""The axes of a study as people type them: policies, seeds and varied settings."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any, TypeVar

from mfl_base.errors import InputError
from mflctl.experiment_file import parse_value

MAX_RUNS = 10_000
Item = TypeVar("Item")

_ITEM = re.compile(r"""(?:"[^"]*"|'[^']*'|\[[^]]*]|\{[^}]*}|[^,])+""")


def split(typed: str) -> list[str]:
    """Split at the commas outside quotes and brackets."""
    return [item.strip() for item in _ITEM.findall(typed) if item.strip()]


def distinct(what: str, items: Sequence[Item]) -> list[Item]:
    if not items:
        raise InputError(f"Give at least one {what}.")
    name, count = Counter(map(str, items)).most_common(1)[0]
    if count > 1:
        raise InputError(f"The {what} {name} is given twice. Keep one.")
    return list(items)


def parse_seeds(typed: str) -> int | list[int]:
    """Read `5` as a count, and `1,2,7` or `0-4` as the seeds themselves."""
    if re.fullmatch(r"\s*\d{1,18}\s*", typed):
        return int(typed)
    seeds: list[int] = []
    for item in split(typed):
        span = re.fullmatch(r"(\d{1,18})(?:\s*(?:-|\.\.)\s*(\d{1,18}))?", item)
        if not span or int(span[2] or span[1]) < int(span[1]):
            raise InputError(
                f"--seeds {typed}: write a count (5), a list (1,2,7) or a range (0-4)."
            )
        some = range(int(span[1]), int(span[2] or span[1]) + 1)
        check_size(len(seeds) + len(some))
        seeds += some
    return seeds


def parse_vary(typed: Sequence[str]) -> dict[str, list[Any]]:
    vary: dict[str, list[Any]] = {}
    for assignment in typed:
        key, _, values = assignment.partition("=")
        if not key.strip() or not split(values):
            raise InputError(f"--vary {assignment}: write KEY=a,b,c, as in policy.v=0.1,1,10.")
        vary.setdefault(key.strip(), []).extend(map(parse_value, split(values)))
    return vary


def check_size(runs: int) -> None:
    if runs > MAX_RUNS:
        raise InputError(f"The limit is {MAX_RUNS:,} runs. Use fewer seeds, or split the study.")
