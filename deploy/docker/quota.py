"""CPU quotas: the kernel's two numbers for a share of a core, and the share for a step time."""

import math
from collections.abc import Callable

MIN_QUOTA_US = 1000
MIN_CORES = MIN_QUOTA_US / 1_000_000
"""The longest period that the kernel takes is a second."""
TOLERANCE = 0.1
_AIM = 0.04
_TRIES = 6


def cfs_us(cores: float) -> tuple[int, int]:
    """Return the quota and the shortest period that give this share of a core.

    Under the default period of 100 ms, a training step that fits in the quota is not slowed at all.
    """
    period_us = max(round(MIN_QUOTA_US / max(cores, MIN_CORES)), MIN_QUOTA_US)
    return max(math.floor(cores * period_us), MIN_QUOTA_US), period_us


def calibrate(
    step_s: Callable[[float], float], target_s: float, cores: float
) -> tuple[float, float]:
    """Return the share of a core under which a step takes `target_s`, and the time it took.

    `step_s` sets a share and measures a step; `cores` is the first try. Training uses one thread,
    so a device that is faster than one whole core cannot be matched. The best try is returned.
    """
    tries: list[tuple[float, float]] = []
    for _ in range(_TRIES):
        measured_s = step_s(cores)
        tries.append((cores, measured_s))
        wanted = min(max(cores * measured_s / target_s, MIN_CORES), 1.0)
        if wanted == cores or abs(measured_s / target_s - 1) <= _AIM:
            break
        cores = wanted
    return min(tries, key=lambda each: abs(each[1] - target_s))
