"""CPU load, temperature and throttling: what explains a device's odd timings."""

import contextlib
import re
from pathlib import Path
from typing import Any

import psutil

from edge_client.meters.raspberry import SINCE_BOOT, THROTTLE_FLAGS, throttle_bits
from edge_client.meters.sysfs import hwmon_chips, read_int, read_label


class Health:
    def __init__(self, sysfs: str) -> None:
        # Other zones mislead: a Jetson Nano's PMIC always reads 100 °C.
        self._thermometers = [
            zone / "temp"
            for zone in Path(sysfs).glob("class/thermal/thermal_zone*")
            if re.search("cpu|soc|pkg", read_label(zone / "type"), re.IGNORECASE)
        ] or [chip / "temp1_input" for chip in hwmon_chips(sysfs, "k10temp")]
        self._bits = throttle_bits()
        self._idle_s, self._all_s = _cpu_seconds()

    def read(self) -> dict[str, Any]:
        """Return Telemetry's fields for the time since the last call."""
        return {
            "cpu_load": self._cpu_load(),
            "temperature_c": self._temperature_c(),
            "throttled": self._throttled(),
        }

    def _cpu_load(self) -> float | None:
        idle_s, all_s = _cpu_seconds()
        if all_s <= self._all_s:
            return None
        load = 1 - (idle_s - self._idle_s) / (all_s - self._all_s)
        self._idle_s, self._all_s = idle_s, all_s
        return min(max(load, 0.0), 1.0)

    def _temperature_c(self) -> float | None:
        readings = []
        for path in self._thermometers:
            # A zone that is powered down refuses to be read, with TypeError on some kernels.
            with contextlib.suppress(OSError, ValueError, TypeError):
                readings.append(read_int(path) / 1000)
        return max(readings, default=None)

    def _throttled(self) -> list[str] | None:
        """List the flags that are up, and those first raised between two readings."""
        if self._bits is None or (bits := throttle_bits()) is None:
            return None
        raised, self._bits = bits | (bits & ~self._bits) >> SINCE_BOOT, bits
        return [flag for bit, flag in enumerate(THROTTLE_FLAGS) if raised >> bit & 1]


def _cpu_seconds() -> tuple[float, float]:
    times = psutil.cpu_times()._asdict()
    guests_s = times.get("guest", 0) + times.get("guest_nice", 0)  # counted in user time too
    return times["idle"] + times.get("iowait", 0), sum(times.values()) - guests_s
