"""Quantities as people type them ("10 MHz", "23 dBm", "50 ms"), held as floats in SI units."""

import math
import re
from collections.abc import Callable, Mapping
from typing import Annotated, Any

from pydantic import BeforeValidator

_QUANTITY = re.compile(r"\s*([-+]?(?:[\d.,]*\d\.?(?:e[-+]?\d+)?|inf))\s*(.*?)\s*", re.IGNORECASE)

Scale = float | Callable[[float], float]


def from_db(decibels: float) -> float:
    return math.pow(10, decibels / 10)


def from_dbm(dbm: float) -> float:
    return from_db(dbm - 30)


def _number(text: str) -> float:
    if re.fullmatch(r"[-+]?[1-9]\d{0,2}(,\d{3})+", text):
        raise ValueError(f"the comma in '{text}' may mark decimals or thousands; leave it out")
    return float(text.replace(",", "."))


def _in_units(units: Mapping[str, Scale]) -> BeforeValidator:
    by_lower_case = {unit.lower(): scale for unit, scale in units.items()}

    def parse(value: Any) -> Any:
        if isinstance(value, bool):
            raise ValueError(f"expected a number or a quantity in {', '.join(units)}")
        if not isinstance(value, str):
            return value
        match = _QUANTITY.fullmatch(value.replace("−", "-"))
        unit = match[2].lower().replace("µ", "u").replace("μ", "u") if match else ""
        if not match or (unit and unit not in by_lower_case):
            raise ValueError(f"expected a number or a quantity in {', '.join(units)}")
        number, scale = _number(match[1]), by_lower_case.get(unit, 1.0)
        if scale == 1:
            return number
        try:
            return scale(number) if callable(scale) else float(f"{number * scale:.15g}")
        except OverflowError:
            raise ValueError("the number is too large") from None

    return BeforeValidator(parse, json_schema_input_type=float | str)


Hertz = Annotated[float, _in_units({"Hz": 1, "kHz": 1e3, "MHz": 1e6, "GHz": 1e9})]
Seconds = Annotated[float, _in_units({"us": 1e-6, "ms": 1e-3, "s": 1, "min": 60, "h": 3600})]
Watts = Annotated[float, _in_units({"uW": 1e-6, "mW": 1e-3, "W": 1, "dBm": from_dbm})]
WattsPerHertz = Annotated[float, _in_units({"W/Hz": 1, "dBm/Hz": from_dbm})]
Joules = Annotated[float, _in_units({"mJ": 1e-3, "J": 1, "kJ": 1e3, "mWh": 3.6, "Wh": 3600})]
Metres = Annotated[float, _in_units({"m": 1, "km": 1e3})]
MetresPerSecond = Annotated[float, _in_units({"m/s": 1, "km/h": 1 / 3.6})]
Decibels = Annotated[float, _in_units({"dB": 1})]
BitsPerSecond = Annotated[
    float,
    _in_units(
        {
            prefix + unit: scale
            for unit in ("bit/s", "bps")
            for prefix, scale in {"": 1, "k": 1e3, "M": 1e6, "G": 1e9}.items()
        }
    ),
]
Fraction = Annotated[float, _in_units({"%": 0.01})]


def with_prefix(value: float | None, unit: str) -> str:
    """Write a quantity to three figures under its SI prefix, or a dash if it is unknown."""
    if value is None:
        return "-"
    if value == 0 or not math.isfinite(value):
        return f"{value:g} {unit}"
    value = float(f"{value:.3g}")
    largest = 0 if unit == "s" else 3
    power = min(max(math.floor(math.log10(abs(value)) / 3), -2), largest)
    return f"{value / 1000**power:g} {('µ', 'm', '', 'k', 'M', 'G')[power + 2]}{unit}"
