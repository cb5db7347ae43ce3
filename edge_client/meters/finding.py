"""Opens the meter that the settings name, or the best one that this device has."""

import shlex
import time

from edge_client.meters.seam import Meter, NoSuchMeterError
from edge_client.meters.settings import MeterSettings
from edge_client.meters.tally import Tally
from mfl_base.errors import InputError
from mfl_base.plugins import load_plugin

BUILT_IN = {
    "jetson": "edge_client.meters.sysfs:Jetson",
    "ina226": "edge_client.meters.sysfs:Ina226",
    "ina219": "edge_client.meters.sysfs:Ina219",
    "ina3221": "edge_client.meters.sysfs:Ina3221",
    "pi5-pmic": "edge_client.meters.raspberry:Pi5Pmic",
    "rapl": "edge_client.meters.sysfs:Rapl",
    "shelly": "edge_client.meters.plugs:Shelly",
    "tasmota": "edge_client.meters.plugs:Tasmota",
    "command": "edge_client.meters.command:Command",
}
_FOUND_AUTOMATICALLY = ("jetson", "ina226", "ina219", "ina3221", "pi5-pmic", "rapl")
"""Those that cover the whole board come first."""


def meter_class(name: str) -> type[Meter]:
    """Look a meter up without touching hardware."""
    found = load_plugin(name.strip(), Meter, BUILT_IN)
    if found.watts is Meter.watts and found.joules is Meter.joules:
        raise InputError(f"The meter {name} must define watts() or joules().")
    return found


def open_meter(name: str, settings: MeterSettings) -> Meter:
    """Return a meter that has given good readings, with the user's overrides applied."""
    kind, meter = meter_class(name), None
    try:
        meter = kind(settings)
        tally, times_s = Tally(meter, time.monotonic), []
        for _ in range(3):
            before_s = tally.total.at_s
            times_s.append(tally.sample().at_s - before_s)
    except Exception as error:
        if meter:
            meter.close()
        absent = isinstance(error, NoSuchMeterError)
        complaint = f"Cannot read the {name} meter. {cause(error)}"
        raise (NoSuchMeterError if absent else InputError)(complaint) from None
    meter.resolution_s = settings.resolution_s or max(meter.resolution_s, 5 * min(times_s))
    meter.covers = settings.covers or meter.covers
    return meter


def find_meter(settings: MeterSettings) -> tuple[str, Meter | None, str | None]:
    """Return the meter's name, the meter, and a note on those that `auto` had to pass over."""
    if settings.kind == "none":
        return "none", None, None
    if settings.kind != "auto":
        name = settings.kind if settings.kind in BUILT_IN else settings.name
        return name, open_meter(name, settings), None
    problems: list[str] = []
    for name in _FOUND_AUTOMATICALLY:
        if name == "ina3221" and any("jetson meter" in problem for problem in problems):
            continue  # the same chip
        try:
            return name, open_meter(name, settings), " ".join(problems) or None
        except NoSuchMeterError:
            continue
        except InputError as error:
            problems.append(str(error))
    return "none", None, " ".join(problems) or "No energy meter was found, so energy is modelled."


def cause(error: Exception) -> str:
    if isinstance(error, InputError):
        return str(error)
    if isinstance(error, PermissionError) and error.filename:
        return (
            f"This user may not read {error.filename}. Until the next boot, this allows it: "
            f"sudo chmod a+r {shlex.quote(str(error.filename))}"
        )
    return f"{type(error).__name__}: {error}."
