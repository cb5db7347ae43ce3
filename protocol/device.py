"""What is known of a device: its speed, its power and its meter."""

from typing import Annotated, Literal

from pydantic import Field

from mfl_base.settings import Section
from mfl_base.units import Seconds, Watts

EnergySource = Literal["measured", "modelled"]
Covers = Literal["processor", "board"]
Duration = Annotated[Seconds, Field(ge=0, le=1e7)]
Power = Annotated[Watts, Field(ge=0, le=1e5)]


class Profile(Section):
    """One device on one task. It is also the format of a profile file."""

    format_version: Literal[1] = 1
    name: str = Field(max_length=200)
    source: Literal["measured", "estimate", "nominal"]
    note: str = Field(default="", max_length=2000)
    task: str | None = None
    """The task whose modalities `seconds_per_sample` names."""
    seconds_per_sample: dict[str, Duration] = Field(default={})
    """By modality: training on one sample once, at full clock."""
    flops_per_s: float | None = Field(default=None, gt=0)
    """Training speed, from which another task's seconds per sample are estimated."""
    encode_s_per_weight: Duration = 0.0
    """Quantising one weight."""
    spread: float = Field(default=0.0, ge=0, le=100)
    """Standard deviation of a round's compute time, as a fraction of its mean."""
    overhead_s: Duration = 0.0
    """What a round takes beyond download, computing and uplink."""
    margin_s: Duration = 0.0
    """The slack that a schedule should leave for this device's uploads to be on time."""
    busy_w: Power
    """Power above idle while training at full clock."""
    idle_w: Power | None = None
    energy_source: EnergySource = "modelled"
    covers: Covers = "processor"
    min_clock: float = Field(default=1.0, gt=0, le=1)
    """The slowest clock that can be set, as a fraction of the full one; 1 if it cannot be set."""
    clock_exponent: float = Field(default=0.0, ge=-1, le=3)
    """Joules per sample scale as the clock to this power: 2 under the α·f² law."""

    @property
    def joules_per_sample(self) -> dict[str, float]:
        return {name: seconds * self.busy_w for name, seconds in self.seconds_per_sample.items()}


class MeterInfo(Section):
    kind: str = Field(max_length=200)
    covers: Covers
    identity: str = Field(max_length=500)
    """Equal for clients that read the same physical meter, which is then counted once."""
    resolution_s: Duration
    """The shortest window over which its readings mean anything."""
    idle_w: Power | None = None


class Telemetry(Section):
    """A device's state at one moment. What it cannot tell is None."""

    clock_s: float
    """The device's own monotonic clock; only differences mean anything."""
    energy_j: float | None = Field(default=None, ge=0)
    """The meter's running total since the client started, idle power included."""
    bridged_s: float = Field(default=0.0, ge=0)
    """For how long the meter has failed so far. `energy_j` interpolates across that time."""
    power_w: Power | None = None
    cpu_load: float | None = Field(default=None, ge=0, le=1)
    temperature_c: float | None = None
    throttled: list[Annotated[str, Field(max_length=40)]] | None = Field(
        default=None, max_length=16
    )
