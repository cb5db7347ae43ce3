"""A round's computing: train, then encode the difference. It may run on any one thread."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from edge_client.plan import ClientPlan
from mfl_base.streams import stream
from protocol import tensors
from protocol.messages import Grant
from protocol.tensors import FULL_PRECISION, Weights
from workloads.shard import Shard

if TYPE_CHECKING:
    from workloads.learner import Learner


@dataclass
class Job:
    grant: Grant
    weights: Weights
    residuals: Weights
    """What quantising has so far kept from the base station."""
    cancelled: bool = False


@dataclass(frozen=True)
class Result:
    pieces: list[memoryview]
    residuals: Weights
    """They replace the job's once the update is accepted."""
    cpu_s: float = 0.0
    measured_j: float | None = None


@dataclass(frozen=True)
class Trainer:
    plan: ClientPlan
    learner: "Learner"
    shard: Shard
    above_idle_j: Callable[[], float | None] = lambda: None
    """A meter's running total, less idle power."""

    def run(self, job: Job) -> Result | None:
        """Return None if the job was cancelled meanwhile."""
        grant, before_j, started_s = job.grant, self.above_idle_j(), time.thread_time()
        rng = stream(self.plan.seed, "training", grant.round, self.plan.index)
        differences = self.learner.train(
            job.weights, self.shard, rng, grant.work, lambda: job.cancelled
        )
        if differences is None:
            return None
        pieces, residuals = [], {}
        for modality in grant.versions:
            layout, difference = self.learner.layouts[modality], differences[modality]
            if modality in job.residuals:
                difference += job.residuals[modality]
            blob = tensors.encode(difference, layout, grant.bits_per_weight)
            if grant.bits_per_weight < FULL_PRECISION:
                sent = tensors.read(memoryview(b"".join(blob)), layout, grant.bits_per_weight)
                residuals[modality] = difference - sent
            pieces += blob
        cpu_s, after_j = time.thread_time() - started_s, self.above_idle_j()
        measured_j = None if before_j is None or after_j is None else max(after_j - before_j, 0)
        return Result(pieces, residuals, cpu_s, measured_j)
