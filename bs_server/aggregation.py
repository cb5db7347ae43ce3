"""How a round's updates to one submodel become its next weights."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from bs_server.settings import AggregatorSettings
from mfl_base.plugins import load_plugin
from protocol.tensors import Vector

Memory = Mapping[str, NDArray[Any]]
"""Arrays that an aggregator hands to itself, for one submodel; empty at first."""

_BLOCK = 2**16  # floats that stay in the processor's cache between two passes


@dataclass(frozen=True)
class Update:
    client: int
    samples: int
    difference: Callable[[], Vector]
    """Returns trained minus given weights, read-only. Large updates wait on disk until asked."""
    work: float = 1.0
    """The fraction of the experiment's local training that it took."""


def weighted_mean(updates: Sequence[Update]) -> Vector:
    """Average the differences by sample count, in the order given, into a new array."""
    total = sum(update.samples for update in updates)
    mean = updates[0].difference() * np.float32(updates[0].samples / total)
    for update in updates[1:]:
        difference, share = update.difference(), np.float32(update.samples / total)
        for start in range(0, len(mean), _BLOCK):
            mean[start : start + _BLOCK] += difference[start : start + _BLOCK] * share
    return mean


class Aggregator:
    """Federated averaging (McMahan et al., 2017). Derive from it and override `aggregate`."""

    defaults: ClassVar[Mapping[str, Any]] = {}
    """Settings that come with the aggregator unless the user sets them."""

    def __init__(self, settings: AggregatorSettings) -> None:
        self.settings = settings

    def aggregate(
        self, weights: Vector, updates: Sequence[Update], memory: Memory
    ) -> tuple[Vector, Memory]:
        """Return new weights and memory, leaving the given arrays as they are.

        `weights` are a submodel's trainable parameters; buffers are always averaged. `updates`
        are in client order, and there is at least one.
        """
        step = weighted_mean(updates)
        if self.settings.learning_rate is not None:
            step *= self.settings.learning_rate
        step += weights
        return step, memory


class FedProx(Aggregator):
    """Averaging, with clients held near the global model (Li et al., 2020)."""

    defaults: ClassVar[Mapping[str, Any]] = {"training.proximal_mu": 0.01}


class Momentum(Aggregator):
    """Heavy-ball momentum on the mean update (Hsu et al., 2019)."""

    def aggregate(
        self, weights: Vector, updates: Sequence[Update], memory: Memory
    ) -> tuple[Vector, Memory]:
        velocity = weighted_mean(updates)
        velocity += self.settings.momentum * memory.get("velocity", 0.0)
        return weights + (self.settings.learning_rate or 1.0) * velocity, {"velocity": velocity}


class Annealed(Aggregator):
    """Nesterov momentum whose gain over plain averaging fades, from 1/(1 − momentum) to 1.

    Long early steps save rounds, and short late ones let the model settle. The fading counts the
    work done, so that clients who train less in a round keep the gain for longer.
    """

    defaults: ClassVar[Mapping[str, Any]] = {"aggregator.momentum": 0.75}

    def aggregate(
        self, weights: Vector, updates: Sequence[Update], memory: Memory
    ) -> tuple[Vector, Memory]:
        step, kept = weighted_mean(updates), self.settings.momentum
        velocity = step + kept * memory.get("velocity", 0.0)
        step += kept * velocity
        done = memory.get("work", np.zeros(1))
        faded = 1 - 0.5 ** (done.item() / self.settings.half_life_rounds)
        step *= (self.settings.learning_rate or 1.0) * (1 - kept * faded)
        step += weights
        done = done + sum(update.work for update in updates) / len(updates)
        return step, {"velocity": velocity, "work": done}


class FedAdam(Aggregator):
    """Adam on the mean update, without bias correction (Reddi et al., 2021)."""

    def aggregate(
        self, weights: Vector, updates: Sequence[Update], memory: Memory
    ) -> tuple[Vector, Memory]:
        mean, kept = weighted_mean(updates), self.settings.momentum
        first = kept * memory.get("first", 0.0) + (1 - kept) * mean
        second = 0.99 * memory.get("second", 0.0) + 0.01 * mean * mean
        step = (self.settings.learning_rate or 0.01) * first / (np.sqrt(second) + 1e-3)
        return np.asarray(weights + step, np.float32), {"first": first, "second": second}


BUILT_IN = {
    "fedavg": "bs_server.aggregation:Aggregator",
    "fedprox": "bs_server.aggregation:FedProx",
    "momentum": "bs_server.aggregation:Momentum",
    "annealed": "bs_server.aggregation:Annealed",
    "fedadam": "bs_server.aggregation:FedAdam",
}


def aggregator_class(name: str) -> type[Aggregator]:
    return load_plugin(name, Aggregator, BUILT_IN)
