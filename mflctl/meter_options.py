"""The meter of this machine, as `--meter` and `--set meter.KEY=VALUE` describe it."""

from pathlib import Path
from typing import Any

from edge_client.meters.settings import MeterSettings
from mfl_base.errors import InputError
from mfl_base.files import read_toml
from mfl_base.settings import tidy_key, validated


def meter_settings(meter: str, settings: dict[str, Any]) -> tuple[MeterSettings, dict[str, Any]]:
    """Return the meter's settings, and those of `settings` that are the experiment's."""
    rest = {key: settings[key] for key in settings if not tidy_key(key).startswith("meter.")}
    flags = {tidy_key(key.partition(".")[2]): settings[key] for key in settings if key not in rest}
    if "password" in flags:
        raise InputError(
            "Other users can read a command line. Put the meter's settings, with the password, in "
            "a file and give it as --meter FILE.toml."
        )
    if not meter.lower().endswith(".toml"):
        return validated(MeterSettings, {"name": meter} | flags, "The meter"), rest
    in_file = {tidy_key(key): value for key, value in read_toml(Path(meter)).items()}
    return validated(MeterSettings, in_file | flags, meter), rest


def check_unset(meter: MeterSettings) -> None:
    if meter != MeterSettings():
        raise InputError("--meter is for this machine. A board's meter stands in the inventory.")
