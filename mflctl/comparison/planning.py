"""Lays a study out as runs, each checked before the first begins."""

import functools
import hashlib
import itertools
import json
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from deploy.experiment import Experiment
from mfl_base.errors import InputError
from mfl_base.plugins import code_files, spec_of
from mfl_base.settings import tidy_key
from mflctl.comparison.axes import check_size, distinct, split
from mflctl.comparison.results import Planned
from mflctl.experiment_file import load_experiment
from workloads.datasets import catalog
from workloads.task import make_task

BASELINES = ("random-feasible", "random")
"""What the experiment's policy meets if neither policies nor settings to vary are named."""
_OWN_FLAG = {"policy": "--policies", "policy.name": "--policies", "seed": "--seeds"}


class Step(NamedTuple):
    planned: Planned
    experiment: Experiment


def lay_out(
    file: Path | None,
    settings: Mapping[str, Any],
    policies: Sequence[str | type] | None,
    seeds: int | Iterable[int],
    vary: Mapping[str, Sequence[Any]],
    deployed: bool,
) -> list[Step]:
    """Return the runs in the order of the table: by variant, then policy, then seed."""
    variants = _variants(vary)
    base = load_experiment(file, {**settings, **variants[0]})
    if policies is None:
        policies = list(dict.fromkeys([base.policy.name, *(() if vary else BASELINES)]))
    named = split(policies) if isinstance(policies, str) else map(spec_of, policies)
    names = distinct("policy", [name if ":" in name else name.strip().lower() for name in named])
    if isinstance(seeds, int):
        check_size(seeds)
        seeds = range(base.seed, base.seed + seeds)
    numbers = distinct("seed", [int(seed) for seed in seeds])
    check_size(len(variants) * len(names) * len(numbers))
    for seed in (min(numbers), max(numbers)):
        load_experiment(None, {"seed": seed})
    rest = {key: value for key, value in settings.items() if not _names_policy(key, value)}
    digest, steps = functools.cache(_digest), []
    for variant, policy in itertools.product(variants, names):
        experiment = load_experiment(file, {**rest, **variant, "policy.name": policy})
        fingerprint = _fingerprint(experiment, deployed, digest)
        for seed in numbers:
            planned = Planned(
                folder="", policy=policy, seed=seed, variant=variant, fingerprint=fingerprint
            )
            planned = planned.model_copy(update={"folder": f"{_slug(planned.label)}_seed{seed}"})
            steps.append(Step(planned, experiment.model_copy(update={"seed": seed})))
    return steps


def _names_policy(key: str, value: Any) -> bool:
    return tidy_key(key) in ("policy", "policy.name") and isinstance(value, str | type)


def _variants(vary: Mapping[str, Sequence[Any]]) -> list[dict[str, Any]]:
    axes = []
    for key, values in vary.items():
        if flag := _OWN_FLAG.get(tidy_key(key)):
            raise InputError(f"'{key}' is an axis of every comparison: give it as {flag}.")
        if isinstance(values, str) or not isinstance(values, Iterable):
            raise InputError(f"Give a list of values for '{key}' to take, not {values!r}.")
        axes.append(distinct(f"value of {key}", [_plain(value) for value in values]))
    check_size(math.prod(map(len, axes)))
    return [dict(zip(vary, values, strict=True)) for values in itertools.product(*axes)]


def _plain(value: Any) -> Any:
    """Make NumPy's numbers, paths and infinity fit for strict JSON."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    return json.loads(json.dumps(value, default=str))


def _slug(label: str) -> str:
    """A folder's name, with a hash wherever letters had to go, so that no two labels share one."""
    label = label.replace(", ", "_")
    kept = re.sub(r"[^a-z0-9_.=-]+", "-", label.lower())[-80:].lstrip(".-")
    return (
        kept if kept == label else f"{kept}-{hashlib.sha256(ascii(label).encode()).hexdigest()[:6]}"
    )


def _fingerprint(experiment: Experiment, deployed: bool, digest: Callable[[Path], str]) -> str:
    """Hash all that shapes a run's results but its seed, with the user's code and data."""
    task = experiment.task.name
    make_task(experiment.task)
    data = catalog.prepared_file(task) if task in catalog.NAMES else task
    files = map(Path, [data, experiment.radio.trace or "", *experiment.devices.profiles])
    hashes = [digest(file) for file in files if file.is_absolute() and file.is_file()]
    for spec in (task, experiment.policy.name, experiment.aggregator.name):
        hashes += sorted(hashlib.sha256(code).hexdigest() for code in code_files(spec).values())
    settings = experiment.model_dump(mode="json", exclude={"seed", "tensorboard", "broker"})
    described = json.dumps([settings, hashes, deployed], sort_keys=True)
    return hashlib.sha256(described.encode()).hexdigest()[:16]


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
