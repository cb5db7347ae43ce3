"""How fast this device trains, or how fast a profile says that another one would."""

import statistics
import time
from collections.abc import Callable
from pathlib import PurePath

import numpy as np

from mfl_base.errors import InputError
from protocol.device import Profile
from protocol.tensors import Weights
from workloads.blueprint import Blueprint
from workloads.learner import Learner
from workloads.shard import Shard

_MOST_SAMPLES = 512


def task_label(blueprint: Blueprint) -> str:
    """Name the task as a profile does: the same on every machine, and apart for other models."""
    task = blueprint.task
    variant = f"{task.params} weights" if task.is_payload else task.model
    return PurePath(task.name).name + ("" if variant == "auto" else f" ({variant})")


def train_on(learner: Learner, shard: Shard, weights: Weights, samples: int) -> int:
    """Train on about so many samples and throw the result away. Returns how many it was."""
    samples = min(samples, shard.samples)
    work = samples / (shard.samples * learner.training.epochs)
    learner.train(weights, shard, np.random.default_rng(0), work, lambda: False)
    return samples


def measure(
    learner: Learner,
    shard: Shard,
    weights: Weights,
    known: Profile,
    repeats: int = 1,
    clock_s: Callable[[], float] = time.perf_counter,
) -> Profile:
    """Return `known` with the speeds that this device shows.

    Modalities train a little faster together than apart, and together is usual. So they are timed
    together, and that time is shared out as their times alone are.
    """

    def sample_s(*modalities: str) -> float:
        started_s, held = clock_s(), {modality: weights[modality] for modality in modalities}
        samples = train_on(learner, shard, held, _MOST_SAMPLES)
        return max(clock_s() - started_s, 1e-9) / samples

    held = shard.modalities
    sample_s(*held)  # the first pass over each shape of batch is several times slower
    alone_s = {modality: sample_s(modality) if len(held) > 1 else 1.0 for modality in held}
    passes_s = [sample_s(*held) for _ in range(repeats)]
    scale = statistics.fmean(passes_s) / sum(alone_s.values())
    seconds = {modality: each_s * scale for modality, each_s in alone_s.items()}
    flops = learner.flops_per_sample()
    found = {
        "source": "measured",
        "task": task_label(learner.blueprint),
        "seconds_per_sample": seconds,
        "flops_per_s": max(sum(flops[modality] for modality in seconds), 1) / sum(seconds.values()),
        "spread": statistics.pstdev(passes_s) / statistics.fmean(passes_s),
        "min_clock": 1.0,
    }
    return known.model_copy(update=found)


def fitted(profile: Profile, learner: Learner) -> Profile:
    """Return `profile` with seconds per sample for every modality of the learner's task."""
    task, modalities = task_label(learner.blueprint), learner.blueprint.modalities
    seconds = dict(profile.seconds_per_sample) if profile.task in (None, task) else {}
    if lacking := [modality for modality in modalities if modality not in seconds]:
        if profile.flops_per_s is None:
            raise InputError(
                f"The profile '{profile.name}' says nothing of '{lacking[0]}' in the task {task}. "
                "Measure one with `mflctl profile --task`, or give it flops_per_s."
            )
        flops = learner.flops_per_sample()
        seconds |= {modality: flops[modality] / profile.flops_per_s for modality in lacking}
    return profile.model_copy(update={"task": task, "seconds_per_sample": seconds})
