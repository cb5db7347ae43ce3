"""Runs that were started one by one, arranged as a comparison."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from mflctl.comparison.results import Comparison, Plan, Planned
from mflctl.runs import Run

_TOLD_APART_ANYWAY = ("seed", "policy.name")


def as_comparison(runs: Sequence[Run]) -> Comparison:
    """Runs are averaged only if they differ in nothing but the seed."""
    settings = [_settings(run) for run in runs]
    policies = [run.summary["policy"] for run in runs]
    variants: list[dict[str, Any]] = [{} for _ in runs]
    for key in differing_settings(runs):
        # A policy's own settings may simply be its presets.
        within = policies if key.startswith("policy.") else [""] * len(runs)
        kinds = [(policy, str(variant)) for policy, variant in zip(within, variants, strict=True)]
        values = [own.get(key, "-") for own in settings]
        if len(set(zip(kinds, values, strict=True))) > len(set(kinds)):
            for variant, value in zip(variants, values, strict=True):
                variant[key] = value
    seen: Counter[str] = Counter()
    repeats = []
    for run, policy, variant in zip(runs, policies, variants, strict=True):
        seen[identity := str((policy, variant, run.summary["seed"]))] += 1
        repeats.append(seen[identity])
    planned = [
        Planned(
            folder=str(run.folder),
            policy=policy,
            seed=run.summary["seed"],
            variant=variant | ({"repeat": repeat} if max(repeats) > 1 else {}),
        )
        for run, policy, variant, repeat in zip(runs, policies, variants, repeats, strict=True)
    ]
    return Comparison(Path(), Plan(runs=planned), {str(run.folder): run for run in runs})


def with_short_names(comparison: Comparison) -> Comparison:
    """Call a user's policy by its class, as a figure should, unless two would share a name."""
    plan = comparison.plan
    short = {planned.policy: planned.policy.rpartition(":")[2] for planned in plan.runs}
    uses = Counter(short.values())
    runs = [
        each.model_copy(update={"policy": name}) if uses[name := short[each.policy]] == 1 else each
        for each in plan.runs
    ]
    return replace(comparison, plan=plan.model_copy(update={"runs": runs}))


def differing_settings(runs: Sequence[Run]) -> list[str]:
    settings = [_settings(run) for run in runs]
    keys = dict.fromkeys(key for own in settings for key in own if key not in _TOLD_APART_ANYWAY)
    return [key for key in keys if len({own.get(key) for own in settings}) > 1]


def _settings(run: Run) -> dict[str, str]:
    return {"backend": run.summary["backend"]} | _flat(run.experiment, "")


def _flat(table: Mapping[str, Any], prefix: str) -> dict[str, str]:
    flat: dict[str, str] = {}
    for key, value in table.items():
        if isinstance(value, dict):
            flat |= _flat(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = str(value).removesuffix(".0" * isinstance(value, float))
    return flat
