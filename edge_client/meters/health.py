"""CPU load, temperature and throttling: what explains a device's odd timings."""

import contextlib
import re
from pathlib import Path
from typing import Any

from edge_client.meters.raspberry import SINCE_BOOT, THROTTLE_FLAGS, throttle_bits
from edge_client.meters.sysfs import hwmon_chips, read_int, read_label
from mfl_base.cpu import cpu_load, cpu_seconds


class Health:
    def __init__(self, sysfs: str) -> None:
        # Other zones mislead: a Jetson Nano's PMIC always reads 100 °C.
        self._thermometers = [
            zone / "temp"
            for zone in Path(sysfs).glob("class/thermal/thermal_zone*")
            if re.search("cpu|soc|pkg", read_label(zone / "type"), re.IGNORECASE)
        ] or [chip / "temp1_input" for chip in hwmon_chips(sysfs, "k10temp")]
        self._bits = throttle_bits()
        self._cpu_s = cpu_seconds()

    def read(self) -> dict[str, Any]:
        """Return Telemetry's fields for the time since the last call."""
        return {
            "cpu_load": self._cpu_load(),
            "temperature_c": self._temperature_c(),
            "throttled": self._throttled(),
        }

    def _cpu_load(self) -> float | None:
        then, self._cpu_s = self._cpu_s, cpu_seconds()
        return cpu_load(then, self._cpu_s)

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
