"""Turns a meter's readings into a running total of joules."""

import math
from collections.abc import Callable

from edge_client.meters.seam import Meter

MOST_W = 1e5


class Tally:
    """Differences a counter, or integrates watts by the trapezoid rule. It has no thread."""

    def __init__(self, meter: Meter, clock_s: Callable[[], float]) -> None:
        self._meter, self._clock_s = meter, clock_s
        self.counts = type(meter).joules is not Meter.joules
        self.total_j = 0.0
        self.at_s, self._reading = self._read()

    def sample(self) -> None:
        """Take a reading. If it raises, the next good one bridges the gap."""
        at_s, reading = self._read()
        if not self.counts:
            self.total_j += (reading + self._reading) / 2 * (at_s - self.at_s)
        elif reading >= self._reading:
            self.total_j += reading - self._reading
        else:
            self._reading = reading
            raise ValueError("its energy counter fell")
        self.at_s, self._reading = at_s, reading

    def _read(self) -> tuple[float, float]:
        reading = float(self._meter.joules() if self.counts else self._meter.watts())
        if not (math.isfinite(reading) and (self.counts or 0 <= reading <= MOST_W)):
            raise ValueError(f"it read {reading:g} {'J' if self.counts else 'W'}")
        return self._clock_s(), reading
