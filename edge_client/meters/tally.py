"""Turns a meter's readings into a running total of joules."""

import math
from collections.abc import Callable
from typing import NamedTuple

from edge_client.meters.seam import Meter

MOST_W = 1e5


class Total(NamedTuple):
    at_s: float
    energy_j: float
    power_w: float | None
    """The latest power; a counter has none until its second reading."""


class Tally:
    """Differences a counter, or integrates watts by the trapezoid rule. It has no thread."""

    def __init__(self, meter: Meter, clock_s: Callable[[], float]) -> None:
        self._meter, self._clock_s = meter, clock_s
        self.counts = type(meter).joules is not Meter.joules
        self._reading = self._read()
        self.total = Total(clock_s(), 0.0, None if self.counts else self._reading)

    def sample(self) -> Total:
        """Take a reading. If it raises, the next good one bridges the gap."""
        before, self._reading = self._reading, self._read()
        at_s, last = self._clock_s(), self.total
        elapsed_s = at_s - last.at_s
        power_w: float | None = self._reading
        if not self.counts:
            step_j = (before + self._reading) / 2 * elapsed_s
        elif self._reading < before:  # the device restarted its counter
            step_j, power_w = (last.power_w or 0) * elapsed_s, last.power_w
        else:
            step_j = self._reading - before
            resolved = elapsed_s >= min(self._meter.resolution_s / 5, 1)
            power_w = step_j / elapsed_s if resolved else last.power_w
        self.total = Total(at_s, last.energy_j + step_j, power_w)
        return self.total

    def _read(self) -> float:
        reading = float(self._meter.joules() if self.counts else self._meter.watts())
        if not (math.isfinite(reading) and (self.counts or 0 <= reading <= MOST_W)):
            raise ValueError(f"it read {reading:g} {'J' if self.counts else 'W'}")
        return reading
