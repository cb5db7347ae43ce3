"""The `[radio]` section of an experiment."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, ConfigDict, Field, field_serializer, model_validator

from mfl_base.settings import Section
from mfl_base.units import (
    BitsPerSecond,
    Decibels,
    Fraction,
    Hertz,
    Metres,
    MetresPerSecond,
    Seconds,
    Watts,
    WattsPerHertz,
    from_dbm,
)


def _plausible(least: float, most: float, unit: str, example: str) -> AfterValidator:
    """Refuse what can only be a forgotten or mistaken unit."""

    def check(value: float) -> float:
        if not least <= value <= most:
            raise ValueError(
                f"{value:g} {unit} is outside {least:g} to {most:g} {unit}. "
                f'A bare number is in {unit}; write the unit as in "{example}"'
            )
        return value

    return AfterValidator(check)


class RadioSettings(Section):
    # For the deadline's sake; every other number has an upper bound.
    model_config = ConfigDict(allow_inf_nan=True)

    emulate: bool = Field(
        default=True, description="Pace uploads and enforce the deadline; false lifts both."
    )
    bandwidth_hz: Annotated[Hertz, _plausible(1e3, 1e12, "Hz", "10 MHz")] | None = Field(
        default=None, description="The uplink band that clients share; calibrated if left out."
    )
    deadline_s: Annotated[Seconds, Field(gt=0)] | None = Field(
        default=None, description="Time to train and upload; inf for none, calibrated if left out."
    )
    max_power_w: Annotated[Watts, _plausible(1e-7, 5, "W", "23 dBm")] = Field(
        default=from_dbm(23), description="A client's greatest transmit power."
    )
    rate_law: Literal["noise-density", "noise-power"] = Field(
        default="noise-density",
        description="Whether noise grows with the granted bandwidth, or is one fixed power.",
    )
    noise_psd_w_per_hz: Annotated[WattsPerHertz, _plausible(1e-24, 1e-9, "W/Hz", "-174 dBm/Hz")] = (
        Field(default=from_dbm(-174), description="Noise under the noise-density law.")
    )
    noise_power_w: Annotated[Watts, _plausible(1e-21, 1e-3, "W", "-109 dBm")] = Field(
        default=from_dbm(-109), description="Noise under the noise-power law."
    )
    cell_shape: Literal["disc", "square"] = Field(
        default="disc", description="The area over which clients lie, around the base station."
    )
    cell_radius_m: Annotated[Metres, _plausible(2, 1e5, "m", "0.5 km")] = Field(
        default=500.0, description="The disc's radius, or half the square's side."
    )
    min_distance_m: Annotated[Metres, _plausible(0.1, 5e4, "m", "10 m")] = Field(
        default=10.0, description="No client is nearer to the base station than this."
    )
    path_loss_1km_db: Decibels = Field(
        default=128.1, ge=0, le=250, description="Path loss at one kilometre."
    )
    path_loss_per_decade_db: Decibels = Field(
        default=37.6, ge=0, le=100, description="Added loss at ten times the distance."
    )
    fading: Literal["rayleigh", "none"] = Field(
        default="rayleigh", description="Small-scale fading, drawn anew each round."
    )
    speed_m_per_s: MetresPerSecond = Field(
        default=0.0, ge=0, le=300, description="How fast clients move through the cell."
    )
    move_s_per_round: Seconds = Field(
        default=1.0, gt=0, le=86400, description="How long clients move between two rounds."
    )
    trace: str | None = Field(
        default=None,
        min_length=1,
        description="A CSV file of channel gains, used in place of path loss and fading.",
    )
    downlink_bps: Annotated[BitsPerSecond, _plausible(1e3, 1e12, "bit/s", "50 Mbit/s")] | None = (
        Field(default=None, description="The rate of the model's broadcast; unpaced if left out.")
    )
    away_share: Fraction = Field(
        default=0.0, ge=0, lt=1, description="The share of rounds that a client is out of reach."
    )
    stay_rounds: float = Field(
        default=10.0, ge=1, le=1e6, description="The mean number of rounds between two absences."
    )
    shaping: Literal["client", "kernel"] = Field(
        default="client", description="Who paces an upload: the client, or Linux traffic control."
    )
    bits_per_weight: Literal[2, 4, 8, 32] = Field(
        default=32, description="Bits per uploaded weight; fewer than 32 quantises updates."
    )

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.min_distance_m > self.cell_radius_m / 2:
            raise ValueError(
                f"min_distance_m ({self.min_distance_m:g} m) must be at most half of "
                f"cell_radius_m ({self.cell_radius_m:g} m); lower the one or raise the other"
            )
        if 1e9 < (self.deadline_s or 0) < math.inf:
            raise ValueError("for no deadline, write deadline_s = inf")
        if self.trace and self.speed_m_per_s:
            raise ValueError("a trace already holds the clients' movement; drop speed_m_per_s")
        return self

    @field_serializer("deadline_s", when_used="json")
    def _keep_infinity(self, deadline_s: float | None) -> Any:
        """JSON has no infinity, and its stand-in null would ask for calibration."""
        return "inf" if deadline_s == math.inf else deadline_s
