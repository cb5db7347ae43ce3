"""What a policy sees and what it answers. K is the number of clients, M of modalities."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from bs_server.policies.settings import PolicySettings
from bs_server.uplink import Floats, Uplink

State = dict[str, Any]
"""JSON that a policy hands to itself from round to round; empty in the first."""


@dataclass(frozen=True)
class Grant:
    client: int
    """Index into the view's arrays."""
    bandwidth_hz: float
    power_w: float | None = None
    """None for the most that is allowed."""
    modalities: Sequence[int] | None = None
    """Indices of those to train and send; None for all that the client holds."""
    bits_per_weight: int | None = None
    """A key of `View.bits_by_precision`; None for the experiment's."""
    clock: float = 1.0
    """Processor speed as a fraction of the full one, at least `View.min_clock`."""
    work: float = 1.0
    """The fraction of the experiment's local training to do, above 0 and at most 1."""


@dataclass(frozen=True)
class Decision:
    grants: Sequence[Grant]
    state: State = field(default_factory=dict)
    deadline_s: float | None = None
    """Ends this round before the scenario's deadline."""


@dataclass(frozen=True)
class View:
    """One round's numbers. The arrays are read-only."""

    round: int
    """From 1."""
    rounds: int
    modalities: tuple[str, ...]
    uplink: Uplink
    bandwidth_hz: float
    deadline_s: float
    max_power_w: float
    energy_budget_j: float
    """What a client may spend in a round, on average over the run (E_add)."""
    learning_rate: float
    bits_per_weight: int
    bits_by_precision: Mapping[int, Floats]
    """[M] The size of each submodel's upload, by bits per weight."""

    online: NDArray[np.bool_]
    """[K] Only these clients may be granted."""
    gain: Floats
    """[K] Linear power gain."""
    samples: Floats
    """[K]"""
    holds: NDArray[np.bool_]
    """[K, M]"""
    compute_s: Floats
    """[K, M] A whole round's training at full clock; 0 where the modality is not held."""
    compute_j: Floats
    """[K, M] Its energy above idle."""
    encode_s: Floats
    """[K, M] Quantising a submodel, below 32 bits per weight; the same at any clock or work."""
    overhead_s: Floats
    """[K] The download, and what messages were measured to cost."""
    margin_s: Floats
    """[K] Slack that covers the client's measured spread; 0 for a nominal device."""
    idle_w: Floats
    """[K] Drawn for as long as a round lasts, scheduled or not; 0 where none is known."""
    min_clock: Floats
    """[K] 1 where the clock cannot be set."""
    clock_exponent: Floats
    """[K] `compute_j` scales as the clock to this power."""
    battery_j: Floats
    """[K] What is left, or infinity. A grant that would overdraw it is withheld."""
    last_energy_j: Floats
    """[K] Computing and radio energy reported since the last decision."""

    zeta: Floats
    """[M] Norm of the mean gradient (an update divided by the learning rate); 0 if unheld."""
    delta: Floats
    """[K, M] Distance of a client's latest gradient from that mean; a guess until one arrives."""
    drift: Floats
    """[K, M] Distance of a client's latest local submodel from the first; infinite until then."""
    age: Floats
    """[K, M] Rounds since that update arrived; `round` if none has."""

    @property
    def upload_bits(self) -> Floats:
        """[K] The size of an upload of every held submodel."""
        return np.asarray(self.holds @ self.bits_by_precision[self.bits_per_weight])

    @property
    def upload_window_s(self) -> Floats:
        """[K] The time left to upload after training every held submodel; may be negative."""
        busy_s = self.compute_s.sum(axis=1) + self.overhead_s + self.margin_s
        if self.bits_per_weight < 32:
            busy_s += self.encode_s.sum(axis=1)
        return np.asarray(self.deadline_s - busy_s)


class Policy(ABC):
    """Chooses each round's clients and shares out the band, as a pure function."""

    uses_gradients: ClassVar[bool] = True
    """False spares the base station `zeta`, `delta` and `drift`."""
    defaults: ClassVar[Mapping[str, Any]] = {}
    """Settings that come with the policy unless the user sets them: {"aggregator.name": ...}."""

    def __init__(self, settings: PolicySettings) -> None:
        self.settings = settings

    @abstractmethod
    def decide(self, view: View, state: State, rng: np.random.Generator) -> Decision: ...
