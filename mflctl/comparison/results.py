"""A comparison's folder, opened for reading. Its runs may still be going."""

import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Any

from pydantic import BaseModel, ConfigDict

from bs_server import records
from mfl_base.errors import InputError
from mfl_base.files import read_json
from mfl_base.settings import validated
from mflctl.comparison.statistics import estimate, paired_difference
from mflctl.runs import Run, load_run

PLAN = "comparison.json"
FORMAT_VERSION = 1
TARGET_SHARE = 0.9
"""Of the best policy's final accuracy: the target where the user names none."""
TO_TARGET = ("time_to_target_s", "energy_to_target_j")

Row = dict[str, Any]


class Planned(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    folder: str
    """Relative to the comparison's."""
    policy: str
    seed: int
    variant: dict[str, Any]
    fingerprint: str = ""
    """Of the run's settings and of the files that they name."""

    @property
    def variant_label(self) -> str:
        return ", ".join(f"{key}={value}" for key, value in self.variant.items())

    @property
    def label(self) -> str:
        return ", ".join(filter(None, [self.policy, self.variant_label]))


class Plan(BaseModel):
    model_config = ConfigDict(defer_build=True)

    format_version: int = FORMAT_VERSION
    target_accuracy: float | None = None
    runs: list[Planned]


@dataclass(frozen=True, repr=False, eq=False)
class Comparison:
    """The runs of a study and their statistics. `pandas.DataFrame` takes both tables."""

    folder: Path
    plan: Plan
    started: dict[str, Run]
    """By `Planned.folder`."""

    @property
    def runs(self) -> list[Run]:
        """Those that have started."""
        return list(self.started.values())

    @cached_property
    def groups(self) -> dict[str, list[Run]]:
        """The started runs of each policy and variant, by a label such as `jcsba, policy.v=1`."""
        groups: dict[str, list[Run]] = {planned.label: [] for planned in self.plan.runs}
        for planned in self.plan.runs:
            if run := self.started.get(planned.folder):
                groups[planned.label].append(run)
        return groups

    @cached_property
    def modalities(self) -> list[str]:
        """`fused`, then every modality of any run."""
        names = (name for run in self.runs for name in run.summary["accuracy"])
        return list(dict.fromkeys(["fused", *names]))

    @property
    def metrics(self) -> list[str]:
        accuracies = (f"accuracy_{name}" for name in self.modalities)
        return [*accuracies, "energy_j", "time_s", "arrived_share", *TO_TARGET]

    @cached_property
    def run_table(self) -> list[Row]:
        """A row per planned run. Only a completed run has figures."""
        rows = []
        for planned in self.plan.runs:
            run = self.started.get(planned.folder)
            status = run.summary["status"] if run else "waiting"
            target = self._targets[self._place(planned)[0]]
            row: Row = {"policy": planned.policy, **planned.variant, "seed": planned.seed}
            row |= {"folder": planned.folder, "status": status, "target_accuracy": target}
            row |= dict.fromkeys(["energy_source", *self.metrics])
            rows.append(row | (_figures(run, target) if run and status == "completed" else {}))
        return rows

    @cached_property
    def table(self) -> list[Row]:
        """A row per variant and policy.

        Each of `metrics` has its mean over completed runs, `_ci` (half its 95% interval), and
        `_diff` and `_diff_ci`, paired by seed, against the variant's first policy or, in a study
        of one policy, against the first variant. Figures to the target are over the
        `reached_target` runs, their differences over `target_pairs` seeds.
        """
        table = []
        for rivals in self._contests(self.run_table).values():
            reference = next(iter(rivals.values()))
            table += [self._summarised(cell, reference) for cell in rivals.values()]
        return table

    @property
    def differences(self) -> list[Row]:
        """The rows of `table` that are compared with another."""
        if self.is_sweep:
            return self.table[1:]
        return [row for row in self.table if row["policy"] != row["against"]]

    @cached_property
    def is_sweep(self) -> bool:
        """With one policy, the variants are compared with each other."""
        return len({planned.policy for planned in self.plan.runs}) == 1

    def __repr__(self) -> str:
        from mflctl.comparison.wording import lines

        return "\n".join(lines(self))

    def _place(self, planned: Planned) -> tuple[str, str]:
        """Name a run's contest, in which rivals share a reference and a target, and its rival."""
        return ("", planned.label) if self.is_sweep else (planned.variant_label, planned.policy)

    def _contests(self, rows: list[Any]) -> dict[str, dict[str, list[tuple[Planned, Any]]]]:
        contests: dict[str, dict[str, list[tuple[Planned, Any]]]] = {}
        for planned, row in zip(self.plan.runs, rows, strict=True):
            contest, rival = self._place(planned)
            contests.setdefault(contest, {}).setdefault(rival, []).append((planned, row))
        return contests

    @cached_property
    def _targets(self) -> dict[str, float | None]:
        finals = [_final_accuracy(self.started.get(planned.folder)) for planned in self.plan.runs]
        targets = {}
        for contest, rivals in self._contests(finals).items():
            known = [[final for _, final in cell if final] for cell in rivals.values()]
            best = max((fmean(values) for values in known if values), default=0)
            automatic = math.floor(100 * TARGET_SHARE * best) / 100
            targets[contest] = self.plan.target_accuracy or automatic or None
        return targets

    def _summarised(
        self, cell: list[tuple[Planned, Row]], reference: list[tuple[Planned, Row]]
    ) -> Row:
        planned, first = cell[0]
        done = [row for _, row in cell if row["status"] == "completed"]
        sources = {row["energy_source"] for row in done}
        reached = _by_seed(cell, TO_TARGET[0]).keys()
        row: Row = {
            "policy": planned.policy,
            **planned.variant,
            "against": self._place(reference[0][0])[1],
            "planned": len(cell),
            "completed": len(done),
            "energy_source": "mixed" if len(sources) > 1 else next(iter(sources), None),
            "target_accuracy": first["target_accuracy"],
            "reached_target": len(reached),
            "target_pairs": len(reached & _by_seed(reference, TO_TARGET[0]).keys()),
        }
        for metric in self.metrics:
            values = _by_seed(cell, metric)
            others = {} if cell is reference else _by_seed(reference, metric)
            row[metric], row[f"{metric}_ci"] = estimate(list(values.values()))
            row[f"{metric}_diff"], row[f"{metric}_diff_ci"] = paired_difference(values, others)
        return row


def load_comparison(folder: str | Path) -> Comparison:
    """Open the folder of a comparison. Call it again to see runs that have ended since."""
    folder = Path(folder).expanduser().absolute()
    plan = read_plan(folder)
    files = (records.MANIFEST, records.SUMMARY, records.EXPERIMENT)
    started = {
        planned.folder: load_run(folder / planned.folder)
        for planned in plan.runs
        if all((folder / planned.folder / name).is_file() for name in files)
    }
    return Comparison(folder, plan, started)


def read_plan(folder: Path) -> Plan:
    if not (folder / PLAN).is_file():
        raise InputError(f"{folder} is not a comparison: it has no {PLAN}.")
    plan = validated(Plan, read_json(folder / PLAN), str(folder / PLAN))
    if plan.format_version > FORMAT_VERSION:
        raise InputError(f"{folder} was written by a later mflctl. Upgrade mflctl.")
    for planned in plan.runs:
        if folder.resolve() not in (folder / planned.folder).resolve().parents:
            raise InputError(f"{folder / PLAN} names a run outside its folder: {planned.folder}.")
    return plan


def _by_seed(cell: list[tuple[Planned, Row]], metric: str) -> dict[int, float]:
    return {planned.seed: row[metric] for planned, row in cell if row[metric] is not None}


def _final_accuracy(run: Run | None) -> float | None:
    return (
        run.summary["accuracy"].get("fused")
        if run and run.summary["status"] == "completed"
        else None
    )


def _figures(run: Run, target: float | None) -> Row:
    summary = run.summary
    scheduled = sum(row["scheduled"] for row in run.rounds)
    arrived = sum(row["arrived"] for row in run.rounds)
    figures: Row = {f"accuracy_{name}": value for name, value in summary["accuracy"].items()}
    figures |= {
        "energy_source": summary["energy_source"],
        "energy_j": summary["energy_j"],
        "time_s": summary["elapsed_s"],
        "arrived_share": arrived / scheduled if scheduled else None,
    }
    if first := next(
        (row for row in run.rounds if target and (row["accuracy"] or 0) >= target), None
    ):
        figures["time_to_target_s"] = first["elapsed_s"]
        if summary["energy_j"] is not None:
            figures["energy_to_target_j"] = first["total_energy_j"]
    return figures
