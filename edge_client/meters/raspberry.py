"""What a Raspberry Pi's firmware tells through `vcgencmd`."""

import re
import shutil
import subprocess

from edge_client.meters.seam import Meter, NoSuchMeterError, on_this_host
from edge_client.meters.settings import MeterSettings
from mfl_base.errors import InputError

THROTTLE_FLAGS = ("undervoltage", "frequency-capped", "throttled", "soft-temperature-limit")
"""By bit. The same flags stand SINCE_BOOT bits higher if they were ever raised."""
SINCE_BOOT = 16


def _vcgencmd(request: str) -> str:
    done = subprocess.run(
        ["vcgencmd", request], stdin=subprocess.DEVNULL, capture_output=True, timeout=10
    )
    return (done.stdout + done.stderr).decode(errors="replace")


def throttle_bits() -> int | None:
    """Return the firmware's throttling bits, or None on any other machine."""
    try:
        found = re.search(r"throttled=(0x[0-9a-fA-F]+)", _vcgencmd("get_throttled"))
    except (OSError, subprocess.TimeoutExpired):
        return None
    return int(found[1], 16) if found else None


class Pi5Pmic(Meter):
    """The sum of the PMIC's rails. It lacks the 5 V loads and the converters' own losses."""

    covers = "processor"
    resolution_s = 1.0

    def __init__(self, settings: MeterSettings) -> None:
        super().__init__(settings)
        if not shutil.which("vcgencmd"):
            raise NoSuchMeterError("There is no vcgencmd. On a Pi 5, install raspi-utils.")

    def watts(self) -> float:
        answer = _vcgencmd("pmic_read_adc")
        amperes = dict(re.findall(r"(\w+)_A current\(\d+\)=(-?[\d.]+)A", answer))
        volts = dict(re.findall(r"(\w+)_V volt\(\d+\)=(-?[\d.]+)V", answer))
        if amperes:
            return sum(float(amperes[rail]) * float(volts[rail]) for rail in amperes)
        if re.search("vcio|vchi", answer, re.IGNORECASE):
            raise InputError(
                "vcgencmd cannot reach the firmware. Run: sudo usermod -aG video $USER, and log in"
                " again."
            )
        raise NoSuchMeterError("vcgencmd pmic_read_adc lists no rails; only a Pi 5 has them.")

    def identity(self) -> str:
        return on_this_host("pi5-pmic")
