"""The files of a run folder, and the fields of each. Unknown is None, never zero."""

from typing import Any, Literal, TypedDict

from protocol.device import Covers, EnergySource

FORMAT_VERSION = 1

EXPERIMENT = "experiment.toml"
MANIFEST = "manifest.json"
SUMMARY = "summary.json"
ROUNDS = "rounds.jsonl"
CLIENTS = "clients.jsonl"
POWER = "power.jsonl"
REJECTIONS = "rejections.jsonl"
LIVE = "live.json"
MODEL = "model.safetensors"
BLUEPRINT = "model.json"
CHECKPOINT = "checkpoint.safetensors"
PROFILES = "profiles"
LOGS = "logs"

Outcome = Literal["ok", "late", "lost", "rejected"]
Status = Literal["running", "completed", "interrupted", "failed"]


class RoundRow(TypedDict):
    round: int
    round_s: float
    solve_s: float
    deadline_s: float | None
    scheduled: int
    arrived: int
    accuracy: float | None
    """Fused; None in a round that was not evaluated."""
    loss: float | None
    accuracy_by_modality: dict[str, float | None] | None
    download_bits: int
    download_s: float
    energy_j: float
    """The round's known computing, radio and idle energy, over all clients."""
    idle_j: float | None
    elapsed_s: float
    """The sum of `round_s` so far."""
    total_energy_j: float


class ClientRow(TypedDict):
    round: int
    client: str
    outcome: Outcome
    reason: str | None
    modalities: list[str]
    samples: int
    gain: float
    bandwidth_hz: float
    power_w: float
    rate_bps: float
    bits_per_weight: int
    clock: float
    work: float
    bits: int | None
    predicted_s: float | None
    download_s: float
    compute_s: float | None
    uplink_s: float | None
    latency_s: float | None
    """From the round's start until the upload was whole or, if late, until it was given up."""
    compute_j: float | None
    radio_j: float | None
    energy_source: EnergySource | None
    """Of `compute_j`. The radio is emulated, so `radio_j` is always modelled."""
    energy_covers: Covers | None


class RejectionRow(TypedDict):
    """A message that answers no open grant, and so has no row among the clients'."""

    round: int
    client: str
    outcome: Literal["rejected"]
    reason: str


class PowerRow(TypedDict):
    client: str
    elapsed_s: float
    """When the sample arrived, on the clock of `RoundRow.elapsed_s`."""
    power_w: float | None
    cpu_load: float | None
    temperature_c: float | None
    throttled: list[str] | None


class ClientTotals(TypedDict):
    client: str
    modalities: list[str]
    samples: int
    ok: int
    late: int
    lost: int
    rejected: int
    compute_j: float
    radio_j: float
    idle_j: float | None
    energy_source: EnergySource | Literal["mixed"]
    energy_covers: Covers


class MeterTotals(TypedDict):
    """One physical meter over the whole run, however many clients sit behind it."""

    kind: str
    covers: Covers
    clients: list[str]
    window_s: float
    bridged_s: float
    """For how much of the window the meter failed, so that its energy was interpolated."""
    total_j: float
    above_idle_j: float | None


class Trust(TypedDict):
    """How closely a deployed run kept to its emulation; medians over uploads that arrived."""

    latency_error: float | None
    """|latency_s - predicted_s| / latency_s"""
    achieved_rate: float | None
    """(bits / uplink_s) / rate_bps"""
    host_cpu_load: float | None
    core_wait: float | None
    """The share of computing time that clients lost by queueing for a core."""
    saturated: bool


class Summary(TypedDict):
    status: Status
    reason: str | None
    """Why the run ended, unless it simply did all its rounds."""
    backend: str
    broker: str | None
    policy: str
    task: str
    seed: int
    clients: int
    rounds: int
    """Those that were done."""
    bandwidth_hz: float | None
    deadline_s: float | None
    budget_j: float | None
    accuracy: dict[str, float | None]
    """`fused`, and one for each modality."""
    loss: float | None
    launch_s: float | None
    wall_s: float
    elapsed_s: float
    """The sum of `round_s`: virtual under `simulate`."""
    round_s: dict[str, float | None]
    energy_j: float | None
    energy_source: EnergySource | Literal["mixed"]
    energy_parts_j: dict[str, float | None]
    """`compute`, `radio` and `idle`."""
    per_client: list[ClientTotals]
    meters: list[MeterTotals]
    trust: Trust | None
    notes: list[str]


class FleetEntry(TypedDict):
    client: str
    samples: int | None
    """None for a board that brings its own data."""
    modalities: list[str] | None
    position_m: list[float] | None
    """x and y at the start, with the base station at the origin; None under a trace."""
    cpu_share: float | None


class Manifest(TypedDict):
    format_version: int
    run_id: str
    started: str
    backend: str
    versions: dict[str, str]
    hardware: dict[str, Any]
    data: dict[str, str]
    """SHA-256 by file or array."""
    modalities: list[str]
    fleet: list[FleetEntry]


class LiveClient(TypedDict):
    client: str
    state: Literal["absent", "idle", "working", "uploading", "ok", "late", "lost", "rejected"]
    gain: float | None
    bandwidth_hz: float | None
    energy_j: float


class Live(TypedDict):
    """The round in progress, rewritten a few times a second and removed when the run ends."""

    round: int
    """0 while clients join."""
    rounds: int
    notes: list[str]
    """What the base station has to tell the user, oldest first; it only grows."""
    clients: list[LiveClient]
