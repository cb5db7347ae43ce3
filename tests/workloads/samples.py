"""Small data sets and tasks, and plain FedAvg, for the tests of this package."""

import numpy as np

from workloads.learner import Learner
from workloads.prepare import prepare
from workloads.settings import DataSettings, TaskSettings, TrainingSettings

ODD_TASK = """
import numpy as np
import torch
from torch import nn
from workloads.dataset import Dataset
from workloads.task import Task

class Network(nn.Module):
    def __init__(self, classes):
        super().__init__()
        self.first, self.tied = nn.Linear(4, 4), nn.Linear(4, 4)
        self.tied.weight = self.first.weight
        self.frozen = nn.Linear(4, 8).requires_grad_(False)
        self.unused = nn.Parameter(torch.ones(3))
        self.rest = nn.Sequential(nn.BatchNorm1d(8), nn.Dropout(0.2), nn.LazyLinear(classes))
        self.register_buffer("seen", torch.zeros((), dtype=torch.int64))
        self.register_buffer("flags", torch.tensor([True, False]).expand(1, 2))
        self.register_buffer("floor", torch.tensor(-torch.inf))

    def forward(self, batch):
        if self.training:
            self.seen = self.seen + len(batch)
        batch = batch.reshape(len(batch), -1)
        return self.rest(self.frozen(self.tied(self.first(batch)).maximum(self.floor)))

class Odd(Task):
    raw = ("words",)

    def load(self):
        rng = np.random.default_rng(0)
        label = rng.integers(3, size=200)
        level = 100 + rng.normal(size=(200, 4)) + 2 * np.eye(4)[label]
        level[::5] = np.nan
        words = (label[:, None] + rng.integers(2, size=(200, 5))).astype(np.uint8)
        inputs = {"level.1": level, "words": words, "sound": rng.normal(size=(200, 6, 2))}
        return Dataset(inputs, np.array(["x", "y", "z"])[label])

    def submodel(self, modality, shape, classes):
        if modality == "words":
            return nn.Sequential(nn.Embedding(4, 3), nn.Flatten(), nn.Linear(15, classes))
        if modality == "sound":
            return super().submodel(modality, shape, classes)
        return Network(classes)
"""


def odd_task(folder, **settings):
    """A user's task with buffers, tied and frozen weights, dropout, tokens and gaps."""
    (folder / "odd.py").write_text(ODD_TASK)
    return TaskSettings(name=f"{folder / 'odd.py'}:Odd", **settings)


def arrays(samples=120, people=6):
    rng = np.random.default_rng(0)
    label = np.arange(samples) // people % 3
    return {
        "a": np.c_[np.arange(samples), rng.normal(size=samples) + 3 * label].astype(np.float32),
        "b": rng.normal(label[:, None, None], 1, (samples, 20, 2)).astype(np.float32),
        "label": label,
        "subject": np.arange(samples) % people,
    }


def from_arrays(folder, given, clients=4, seed=0, **data):
    np.savez(folder / "data.npz", **given)
    return prepare(TaskSettings(name=str(folder / "data.npz")), DataSettings(**data), clients, seed)


def federate(prepared, rounds, seed=0, **training):
    """Train half of the clients in each round; return the learner and the weights."""
    learner = Learner(prepared.blueprint, TrainingSettings(**training))
    weights, rng = learner.initial_weights(seed), np.random.default_rng(seed)
    for _ in range(rounds):
        chosen = rng.permutation(prepared.shards)[: (len(prepared.shards) + 1) // 2]
        updates = [
            (learner.train({m: weights[m] for m in shard.modalities}, shard, rng), shard.samples)
            for shard in chosen
        ]
        for name in weights:
            if own := [(update[name], samples) for update, samples in updates if name in update]:
                differences, samples = zip(*own, strict=True)
                step = np.average(differences, axis=0, weights=samples).astype(np.float32)
                weights[name] = weights[name] + step
    return learner, weights
