"""Local training and evaluation, with one submodel per modality and decision fusion.

With z_m the logits of modality m, the loss of a sample is
    CE(mean_m z_m, y) + unimodal_weight · Σ_m CE(z_m, y)
over the modalities that the sample has.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from mfl_base.streams import stream
from protocol.tensors import Layout, Weights
from workloads.blueprint import Blueprint
from workloads.dataset import Array
from workloads.settings import FUSED, PAYLOAD, TrainingSettings
from workloads.shard import Shard
from workloads.submodel import Submodel, fingerprint, seeded
from workloads.task import make_task

_VALUES_AT_ONCE = 2**17
"""Input values in one pass through a submodel, when evaluating or summing a full batch."""


@contextmanager
def borrowed_torch() -> Iterator[None]:
    """Let a learner work in a user's process, and give that its own settings back afterwards."""
    threads, dtype = torch.get_num_threads(), torch.get_default_dtype()
    torch.set_default_dtype(torch.float32)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
        torch.set_default_dtype(dtype)


@dataclass(frozen=True)
class Scores:
    accuracy: dict[str, float | None]
    """`fused`, and each modality's on the test samples that have it."""
    loss: float | None
    """Cross-entropy of the fused logits."""


class Learner:
    """Serves any number of clients in turn, but only one thread at a time."""

    def __init__(self, blueprint: Blueprint, training: TrainingSettings) -> None:
        # A process that has used torch's thread pool hangs after a fork, and sums depend on it.
        torch.set_num_threads(1)
        self.blueprint, self.training = blueprint, training
        self._task = make_task(blueprint.task)
        self._payload = blueprint.task.is_payload
        self.submodels = {
            name: Submodel(self._task, blueprint, name)
            for name in (() if self._payload else blueprint.modalities)
        }
        self.layouts = {name: submodel.layout for name, submodel in self.submodels.items()}
        if self._payload:
            size = blueprint.task.params
            self.layouts[PAYLOAD] = Layout(
                size, 0, fingerprint({"weights": ((size,), torch.float32)})
            )
        largest = max(math.prod(shape) for shape in blueprint.shapes.values())
        self._rows_at_once = min(max(_VALUES_AT_ONCE // largest, 16), 1024)
        self._evaluated: dict[str, tuple[Array, Shard, Tensor]] = {}

    def initial_weights(self, seed: int) -> Weights:
        rng = stream(seed, "initial weights")
        if self._payload:
            return {PAYLOAD: rng.random(self.blueprint.task.params, np.float32)}
        return {
            name: Submodel(self._task, self.blueprint, name, int(rng.integers(2**63))).vector()
            for name in self.submodels
        }

    def train(
        self,
        weights: Weights,
        shard: Shard,
        rng: np.random.Generator,
        work: float = 1.0,
        should_stop: Callable[[], bool] = lambda: False,
    ) -> Weights | None:
        """Train the modalities in `weights`, and return trained minus given; None if stopped."""
        if self._payload:
            return None if should_stop() else {PAYLOAD: _round_trip(weights[PAYLOAD])}
        submodels = {name: one for name, one in self.submodels.items() if name in weights}
        for name, submodel in submodels.items():
            submodel.load(weights[name])
        full = self.training.batch_size == "full"
        with seeded(int(rng.integers(2**63))), torch.enable_grad():
            for batch in self._batches(shard.samples, work, rng):
                for submodel in submodels.values():
                    submodel.gradient.zero_()
                for rows in _pieces(batch, self._rows_at_once) if full else [batch]:
                    if should_stop():
                        return None
                    self._add_gradient(submodels, shard, rows, len(batch))
                for name, submodel in submodels.items():
                    self._step(submodel, weights[name])
        trained = {name: submodel.vector() for name, submodel in submodels.items()}
        return {name: np.subtract(one, weights[name], out=one) for name, one in trained.items()}

    def evaluate(self, weights: Weights, test: Shard) -> Scores:
        """Score the model. An array must not be changed in place between two calls."""
        accuracy: dict[str, float | None] = dict.fromkeys((FUSED, *self.blueprint.modalities))
        if not test.samples:
            return Scores(accuracy, None)
        label = torch.tensor(test.label)
        logits = {name: self._test_logits(name, weights[name], test) for name in test.modalities}
        for name, own in logits.items():
            if (has := test.present[name]).any():
                accuracy[name] = float((own.numpy().argmax(1) == test.label)[has].mean())
        count = torch.from_numpy(np.sum(list(test.present.values()), axis=0, dtype=np.float32))
        fused = torch.stack(list(logits.values())).sum(0) / count[:, None]
        accuracy[FUSED] = float((fused.numpy().argmax(1) == test.label).mean())
        loss = cross_entropy(fused, label).item()
        return Scores(accuracy, loss if math.isfinite(loss) else None)

    def named_tensors(self, weights: Weights) -> dict[str, Array]:
        if self._payload:
            return {f"{PAYLOAD}.weights": weights[PAYLOAD]}
        return {
            f"{modality}.{name}": tensor
            for modality, submodel in self.submodels.items()
            for name, tensor in submodel.named(weights[modality]).items()
        }

    def flops_per_sample(self) -> dict[str, float]:
        """Estimate the operations of training on one sample once."""
        if self._payload:
            return {PAYLOAD: float(self.blueprint.task.params)}
        return {name: submodel.flops_per_sample() for name, submodel in self.submodels.items()}

    def _batches(self, samples: int, work: float, rng: np.random.Generator) -> Iterator[Array]:
        """Visit work × epochs × samples rows, in batches of nearly equal size."""
        size = samples if self.training.batch_size == "full" else self.training.batch_size
        visits = max(round(work * self.training.epochs * samples), 1)
        for done in range(0, visits, samples):
            yield from _pieces(rng.permutation(samples)[: visits - done], size)

    def _add_gradient(
        self, submodels: dict[str, Submodel], shard: Shard, rows: Array, batch_size: int
    ) -> None:
        has = {name: shard.present[name][rows] for name in submodels}
        label = torch.from_numpy(shard.label[rows])
        weight = self.training.unimodal_weight
        if all(mask.all() for mask in has.values()):
            logits = [
                submodel.logits(shard.inputs[name][rows], training=True)
                for name, submodel in submodels.items()
            ]
            loss = _whole_loss(logits, label, weight)
        else:
            masks = {name: mask for name, mask in has.items() if mask.any()}
            if not masks:
                return
            logits = [
                submodels[name].logits(shard.inputs[name][rows[mask]], training=True)
                for name, mask in masks.items()
            ]
            loss = _gapped_loss(
                logits, torch.from_numpy(np.stack([*masks.values()])), label, weight
            )
        (loss / batch_size).backward()

    def _step(self, submodel: Submodel, given: Array) -> None:
        """Take a step of SGD. FedProx's term is taken implicitly, which is stable for any mu."""
        step = self.training.learning_rate
        if limit := self.training.clip_norm:
            step *= limit / max(torch.linalg.vector_norm(submodel.gradient).item(), limit)
        submodel.parameters.add_(submodel.gradient, alpha=-step)
        if pull := self.training.learning_rate * self.training.proximal_mu:
            parameters = submodel.parameters.numpy()
            parameters += (given[: len(parameters)] - parameters) * (pull / (1 + pull))

    def _test_logits(self, name: str, vector: Array, test: Shard) -> Tensor:
        """Return a submodel's logits, with zeros for the samples that lack its modality."""
        known = self._evaluated.get(name)
        if known and known[0] is vector and known[1] is test:
            return known[2]
        submodel = self.submodels[name]
        submodel.load(vector)
        logits = torch.zeros(test.samples, len(self.blueprint.class_names))
        with torch.no_grad():
            for rows in _pieces(np.flatnonzero(test.present[name]), self._rows_at_once):
                logits[torch.from_numpy(rows)] = submodel.logits(test.inputs[name][rows])
        self._evaluated[name] = (vector, test, logits)
        return logits


def _pieces(rows: Array, most: int) -> list[Array]:
    return np.array_split(rows, math.ceil(len(rows) / most)) if len(rows) else []


def _whole_loss(logits: list[Tensor], label: Tensor, weight: float) -> Tensor:
    """Sum the loss over samples that have every modality."""
    own = cross_entropy(torch.cat(logits), label.repeat(len(logits)), reduction="sum")
    if len(logits) == 1:
        return own * (1 + weight)
    fused = sum(logits[1:], logits[0]) / len(logits)
    return cross_entropy(fused, label, reduction="sum").add(own, alpha=weight)


def _gapped_loss(logits: list[Tensor], has: Tensor, label: Tensor, weight: float) -> Tensor:
    """Sum the loss where `has`, modalities × samples, says which samples the logits are for."""
    rows, joined, count = has.nonzero()[:, 1], torch.cat(logits), has.sum(0)
    total = joined.new_zeros(len(label), joined.shape[1]).index_add(0, rows, joined)
    some = count > 0
    fused = cross_entropy(total[some] / count[some, None], label[some], reduction="sum")
    return fused.add(cross_entropy(joined, label[rows], reduction="sum"), alpha=weight)


def _round_trip(vector: Array) -> Array:
    """Copy the weights and take their difference, as training would."""
    loaded = vector.copy()
    loaded -= vector
    return loaded
