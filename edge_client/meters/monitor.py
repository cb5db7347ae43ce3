"""Samples a device's meter and health in the background."""

import logging
import statistics
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from itertools import pairwise
from typing import Any, Self

from edge_client.meters.finding import cause, find_meter
from edge_client.meters.health import Health
from edge_client.meters.seam import Meter
from edge_client.meters.settings import MeterSettings
from edge_client.meters.tally import MOST_W, Tally, Total
from protocol.device import MeterInfo, Telemetry

log = logging.getLogger(__name__)

_READ_ON_DEMAND_S = 0.1
"""A meter of this resolution or finer is quick enough to be read by the thread that asks."""
_IDLE_MEASURED_S = 1.0
"""A meter coarser than this would hold up the start for too long to measure idle power."""


class Monitor:
    """A context manager. Enter it while the device is idle: that is when idle power is taken."""

    def __init__(self, settings: MeterSettings) -> None:
        self.info: MeterInfo | None = None
        self.note: str | None = None
        """Why `auto` found no meter, or passed over a better one."""
        self._settings = settings
        self._stack, self._stopped = ExitStack(), threading.Event()
        self._reading, self._telling = threading.Lock(), threading.Lock()
        self._tally: Tally | None = None
        self._resolution_s = 0.0
        self._failing, self._bridged_s, self._told_j = False, 0.0, 0.0
        self._health: dict[str, Any] = {}
        self._window: Total | None = None

    def __enter__(self) -> Self:
        try:
            name, meter, self.note = find_meter(self._settings)
            if meter:
                self._stack.callback(meter.close)
                self._start(name, meter)
            health = Health(self._settings.sysfs)
            self._health = health.read() | {"cpu_load": None}
            self._every(1.0, lambda: self._health.update(health.read()))
        except BaseException:
            self._stack.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def energy_j(self) -> float | None:
        """Return the joules since entry, idle included, or None while that is unknown."""
        if self._tally and self._resolution_s <= _READ_ON_DEMAND_S and not self._sample():
            return None
        return self._latest_j(time.monotonic())

    def telemetry(self) -> Telemetry:
        """Return the device's state without waiting. Power is the mean since the last call."""
        clock_s = time.monotonic()
        energy_j, power_w = self._latest_j(clock_s), None
        if self._tally and energy_j is not None:
            now, then = self._tally.total, self._window
            if then and now.at_s - then.at_s >= self._resolution_s:
                power_w = (now.energy_j - then.energy_j) / (now.at_s - then.at_s)
            else:
                power_w = now.power_w
            self._window = now
        return Telemetry(
            clock_s=clock_s,
            energy_j=energy_j,
            bridged_s=self._bridged_s,
            power_w=power_w if power_w is None or power_w <= MOST_W else None,
            **self._health,
        )

    @property
    def throttled(self) -> list[str] | None:
        """A Raspberry Pi's flags during the last second."""
        return self._health.get("throttled")

    def steady_w(self, seconds: float) -> float | None:
        """Wait, and return the median power of five parts of that time, which ignores a blip."""
        marks = [(self.energy_j(), time.monotonic())]
        for _ in range(5):
            time.sleep(seconds / 5)
            marks.append((self.energy_j(), time.monotonic()))
        powers_w = [
            (end_j - start_j) / (end_s - start_s)
            for (start_j, start_s), (end_j, end_s) in pairwise(marks)
            if start_j is not None and end_j is not None
        ]
        return statistics.median(powers_w) if powers_w else None

    def _start(self, name: str, meter: Meter) -> None:
        self._tally, self._resolution_s = Tally(meter, time.monotonic), meter.resolution_s
        # A counter misses nothing between readings, as long as it wraps at most once.
        least_s = 0.25 if self._tally.counts else 0.005
        self._every(min(max(meter.resolution_s / 5, least_s), 1.0), self._sample)
        idle_w = self._settings.idle_w
        if idle_w is None and meter.resolution_s <= _IDLE_MEASURED_S:
            idle_w = self.steady_w(max(0.5, (5 if self._tally.counts else 2) * meter.resolution_s))
        self.info = MeterInfo(
            kind=name[-200:],
            covers=meter.covers,
            identity=self._settings.identity or meter.identity(),
            resolution_s=meter.resolution_s,
            idle_w=idle_w,
        )

    def _every(self, period_s: float, work: Callable[[], object]) -> None:
        def repeat() -> None:
            while not self._stopped.wait(period_s):
                work()

        thread = threading.Thread(target=repeat, name="monitor", daemon=True)
        thread.start()
        self._stack.callback(thread.join, timeout=2)
        self._stack.callback(self._stopped.set)

    def _sample(self) -> bool:
        assert self._tally
        if self._stopped.is_set() or not self._reading.acquire(timeout=1):
            return False
        try:
            before_s = self._tally.total.at_s
            gap_s = self._tally.sample().at_s - before_s
            if self._failing:
                self._bridged_s += gap_s
                log.warning("The meter is back after %.1f s; that time is interpolated.", gap_s)
            self._failing = False
        except Exception as error:
            if not self._failing:
                log.warning("The meter is failing, so energy is unknown. %s", cause(error))
            self._failing = True
        finally:
            self._reading.release()
        return not self._failing

    def _latest_j(self, clock_s: float) -> float | None:
        """Carry the last sample forward at its power, but never tell less than before."""
        if not self._tally or self._failing:
            return None
        total = self._tally.total
        age_s = max(clock_s - total.at_s, 0)
        if age_s > max(5, 2 * self._resolution_s):  # a reading hangs
            return None
        if self._resolution_s <= _READ_ON_DEMAND_S:
            return total.energy_j
        with self._telling:
            self._told_j = max(self._told_j, total.energy_j + (total.power_w or 0) * age_s)
            return self._told_j
