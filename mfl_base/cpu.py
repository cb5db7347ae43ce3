"""How busy this machine's cores are."""

from typing import NamedTuple

import psutil


class CpuSeconds(NamedTuple):
    """Since boot, over all cores."""

    idle_s: float
    all_s: float


def cpu_seconds() -> CpuSeconds:
    times = psutil.cpu_times()._asdict()
    guests_s = times.get("guest", 0) + times.get("guest_nice", 0)  # counted in user time too
    return CpuSeconds(times["idle"] + times.get("iowait", 0), sum(times.values()) - guests_s)


def cpu_load(then: CpuSeconds, now: CpuSeconds, least_s: float = 0.0) -> float | None:
    """Return the busy share between two readings, if they are more than `least_s` apart."""
    if (all_s := now.all_s - then.all_s) <= least_s:
        return None
    return min(max(1 - (now.idle_s - then.idle_s) / all_s, 0.0), 1.0)
