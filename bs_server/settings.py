"""The sections of an experiment that the base station reads."""

from pydantic import Field, JsonValue

from bs_server.policies.settings import PolicySettings
from bs_server.radio.settings import RadioSettings
from mfl_base.settings import Section
from mfl_base.units import Fraction, Joules, Seconds
from workloads.settings import DataSettings, TaskSettings, TrainingSettings

MAX_CLIENTS = 100_000


class AggregatorSettings(Section):
    name: str = Field(
        default="fedavg",
        min_length=1,
        description="fedavg, fedprox, momentum, annealed, fedadam, or your own as file.py:Name.",
    )
    learning_rate: float | None = Field(
        default=None, gt=0, description="The server's step; 1 if unset, or 0.01 for fedadam."
    )
    momentum: float = Field(
        default=0.6,
        ge=0,
        lt=1,
        description="momentum, annealed, fedadam: the share of the last step kept.",
    )
    half_life_rounds: float = Field(
        default=8.0, gt=0, description="annealed: rounds of full work that halve momentum's gain."
    )
    options: dict[str, JsonValue] = Field(
        default={}, description="Settings for an aggregator of your own."
    )


class EnergySettings(Section):
    budget_j: Joules | None = Field(
        default=None,
        gt=0,
        description="What a client may spend a round, on average (E_add); calibrated if left out.",
    )
    battery_j: Joules | None = Field(
        default=None, gt=0, description="A hard limit on each client's computing and radio energy."
    )


class StopSettings(Section):
    accuracy: Fraction | None = Field(
        default=None, gt=0, le=1, description="Stop once fused accuracy reaches this fraction."
    )
    energy_j: Joules | None = Field(
        default=None, gt=0, description="Stop once the fleet has spent this much."
    )
    time_s: Seconds | None = Field(
        default=None, gt=0, description="Stop once the rounds have taken this long."
    )
    loss_change: float | None = Field(
        default=None, ge=0, description="Stop once the loss stays within a range this narrow."
    )
    loss_rounds: int = Field(
        default=5, ge=1, description="For how many evaluated rounds with updates it must stay so."
    )


class StationSettings(Section):
    evaluate_every: int = Field(
        default=1, ge=1, description="Rounds between evaluations; the last is always evaluated."
    )
    refresh_profiles: bool = Field(
        default=True, description="Under deploy, update each client's profile from its reports."
    )
    join_timeout_s: Seconds = Field(
        default=180.0, gt=0, description="How long to wait for clients, or for a lost broker."
    )
    allow_missing: bool = Field(
        default=False, description="Start without the clients that cannot be started or never join."
    )
    silence_s: Seconds = Field(
        default=15.0, ge=3, description="A client that is silent for this long counts as lost."
    )
    patience_s: Seconds = Field(
        default=3600.0, gt=0, le=1e9, description="The longest round, where there is no deadline."
    )


class Study(Section):
    """What is studied, wherever it runs."""

    clients: int = Field(default=10, ge=1, le=MAX_CLIENTS, description="The size of the fleet.")
    rounds: int = Field(default=40, ge=1, le=10**9, description="The most rounds to run.")
    seed: int = Field(
        default=0, ge=0, lt=2**63, description="Fixes the shards, channels and first weights."
    )
    task: TaskSettings = Field(default_factory=TaskSettings, description="What is learned.")
    data: DataSettings = Field(default_factory=DataSettings, description="Who holds which data.")
    training: TrainingSettings = Field(
        default_factory=TrainingSettings, description="A client's work in a round."
    )
    radio: RadioSettings = Field(default_factory=RadioSettings, description="The emulated cell.")
    policy: PolicySettings = Field(
        default_factory=PolicySettings, description="Who is scheduled, and with how much band."
    )
    aggregator: AggregatorSettings = Field(
        default_factory=AggregatorSettings, description="How updates become the next model."
    )
    energy: EnergySettings = Field(
        default_factory=EnergySettings, description="What clients may spend."
    )
    stop: StopSettings = Field(
        default_factory=StopSettings, description="Reasons to end before the last round."
    )
    station: StationSettings = Field(
        default_factory=StationSettings, description="How the base station treats its fleet."
    )
