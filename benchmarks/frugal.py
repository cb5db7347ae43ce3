"""Rerun the study of docs/frugal.md, part by part.

    python benchmarks/frugal.py study --tasks smartwatch spoken-digits hapt --plot frugal.png

  tuning      twelve trials each of JCSBA's and frugal's settings, on seeds from 100
  study       frugal against the tuned JCSBA
  untuned     against JCSBA as it comes
  scheduling  against JCSBA with frugal's compression and aggregator
  ablation    frugal without each of its levers, against frugal
  limits      other fleets, radios and lengths of run
  docker      both policies deployed, in wall-clock time; wants an idle machine

Runs are paired by seed. Accuracies are differences in points after the last round, and energies
and times are geometric means of ratios, each with its 95% interval. A seed's target is the
reference's final fused accuracy less one point. Simulated runs are kept in --out, and none is run
twice; empty it after a change to the code.
"""

import argparse
import hashlib
import json
import math
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from harness import print_table
from matplotlib.figure import Figure

import mflctl
from bs_server.aggregation import Annealed
from bs_server.policies.frugal import Frugal
from bs_server.policies.offers import Menu
from bs_server.uplink import Floats
from mfl_base.files import write_whole
from mflctl.comparison.statistics import estimate
from mflctl.report import style

Settings = Mapping[str, Any]
FRUGAL: Settings = {"policy.name": "frugal"}
JCSBA: Settings = {"policy.name": "jcsba"}
TUNED: Settings = {**JCSBA, "training.learning_rate": 0.4}
"""The winner of `tuning`."""
ALIKE: Settings = {**JCSBA, **Frugal.defaults}
PARTITIONS = {"even": {"data.partition": "even"}, "skewed": {"data.partition": "dirichlet"}}
PI: Settings = {"devices.profiles": ["pi4"]}
FIRST_TUNING_SEED = 100
TRIALS = [
    {**JCSBA, "training.learning_rate": rate, "policy.v": v}
    for rate in (0.1, 0.2, 0.4, 0.8)
    for v in (0.1, 1, 10)
] + [
    {**FRUGAL, "aggregator.momentum": momentum, "aggregator.half_life_rounds": rounds}
    for momentum in (0.6, 0.75, 0.85, 0.92)
    for rounds in (4, 8, 16)
]
ABLATIONS: Mapping[str, Settings] = {
    "No quantising": {"radio.bits_per_weight": 32},
    "4 bits": {"radio.bits_per_weight": 4},
    "No momentum": {"aggregator.name": "fedavg"},
    "Constant momentum": {"aggregator.name": "momentum"},
    "Full clock": {"devices.min_clock": 1},
    "Full power": {"policy.name": "__main__:FullPower"},
    "All the work": {"policy.name": "__main__:AllWork"},
    "All modalities": {"policy.name": "__main__:AllModalities"},
    "No credit for waiting": {"policy.name": "__main__:Ageless"},
    "The whole deadline": {"policy.name": "__main__:Unhurried", "policy.time_share": 1},
    "Remembering absent clients": {"aggregator.name": "__main__:Remembering"},
}
LIMITS: Mapping[str, Settings] = {
    "Fixed clock": {"devices.min_clock": 1},
    "Raspberry Pi 4": PI,
    "One person a client": {"data.partition": "person", "clients": 8},
    "50 clients": {"clients": 50},
    "Learning rate 0.4 for both": {"training.learning_rate": 0.4},
    "100 rounds": {"rounds": 100},
    "The greedy paper's rate law": {"radio.rate_law": "noise-power"},
    "A slow downlink": {"radio.downlink_bps": "100 Mbit/s"},
}
COLUMNS = ["Fused", "Worst modality", "Energy", "Time"]
TO_TARGET = ["Reached", "Energy to target", "Time to target"]


class AllWork(Frugal):
    menu = Menu(work=(1.0,))


class AllModalities(Frugal):
    menu = Menu(splits_modalities=False)


class Unhurried(Frugal):
    menu = Menu(lengths=(1.0,))


class FullPower(Frugal):
    menu = Menu(powers=(1.0,))

    def decide(self, view: mflctl.View, *rest: Any) -> mflctl.Decision:  # type: ignore[override]
        decision = super().decide(view, *rest)
        return replace(decision, grants=[replace(each, power_w=None) for each in decision.grants])


class Ageless(Frugal):
    def decide(self, view: mflctl.View, *rest: Any) -> mflctl.Decision:  # type: ignore[override]
        return super().decide(replace(view, age=np.ones_like(view.age)), *rest)


class Remembering(Annealed):
    """Averages every client's latest update, whether or not it came in this round."""

    def aggregate(
        self, weights: mflctl.Vector, updates: Sequence[mflctl.Update], memory: mflctl.Memory
    ) -> tuple[mflctl.Vector, mflctl.Memory]:
        latest = {key: array for key, array in memory.items() if key[0].isdigit()}
        latest |= {f"{u.client} {u.samples}": u.difference().copy() for u in updates}
        work = sum(update.work for update in updates) / len(updates)
        everyone = [
            mflctl.Update(int(client), int(samples), latest[key].copy, work)
            for key in latest
            for client, samples in [key.split()]
        ]
        weights, memory = super().aggregate(weights, everyone, memory)
        return weights, {**memory, **latest}


@dataclass(frozen=True)
class Curve:
    """A run, round by round."""

    accuracy: Floats
    """[rounds, fused and each modality], in percent."""
    cost: Floats
    """[rounds, joules and seconds], so far."""

    @classmethod
    def of(cls, rows: Sequence[Mapping[str, Any]]) -> "Curve":
        accuracy = [[row["accuracy"], *row["accuracy_by_modality"].values()] for row in rows]
        cost = [[row["total_energy_j"], row["elapsed_s"]] for row in rows]
        return cls(100 * np.array(accuracy), np.array(cost))

    def cost_to(self, percent: float) -> Floats | None:
        reached = np.flatnonzero(self.accuracy[:, 0] >= percent - 1e-9)
        return self.cost[reached[0]] if len(reached) else None


@dataclass(frozen=True)
class Study:
    out: Path
    tasks: Sequence[str]
    seeds: int

    def cases(self) -> Iterable[tuple[str, Settings]]:
        for task in self.tasks:
            for name, partition in PARTITIONS.items():
                yield f"{Path(task).stem}, {name}", {"task.name": task, **partition}

    def curves(self, settings: Settings, first_seed: int = 0) -> list[Curve]:
        return [self._curve({**settings, "seed": first_seed + i}) for i in range(self.seeds)]

    def pooled(self, settings: Settings, partition: str = "skewed") -> list[Curve]:
        cases = ({"task.name": task, **PARTITIONS[partition], **settings} for task in self.tasks)
        return [curve for case in cases for curve in self.curves(case)]

    def _curve(self, settings: Settings) -> Curve:
        key = hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:16]
        path = self.out / f"{key}.json"
        if not path.exists():
            with tempfile.TemporaryDirectory() as folder:
                run = mflctl.simulate(settings=settings, out=Path(folder, "run"), progress=False)
                write_whole(path, json.dumps({"settings": settings, "rounds": run.rounds}))
        return Curve.of(json.loads(path.read_text())["rounds"])


def points(differences: Floats) -> str:
    mean, half = estimate(differences.tolist())
    return f"{mean:+z.1f}" + ("" if half is None else f" ± {half:.1f}")


def ratio(ratios: Sequence[float]) -> str:
    mean, half = estimate([math.log(each) for each in ratios])
    if mean is None:
        return "–"
    span = "" if half is None else f" ({math.exp(mean - half):.2f}–{math.exp(mean + half):.2f})"
    return f"{math.exp(mean):.2f}{span}"


def at_the_end(curves: Sequence[Curve], references: Sequence[Curve]) -> list[str]:
    """Fill `COLUMNS`. The worst modality is the one with the lowest mean difference."""
    pairs = list(zip(curves, references, strict=True))
    gains = np.array([one.accuracy[-1] - other.accuracy[-1] for one, other in pairs])
    worst = 1 + gains[:, 1:].mean(axis=0).argmin()
    shares = np.array([one.cost[-1] / other.cost[-1] for one, other in pairs])
    means = np.exp(np.log(shares).mean(axis=0))
    return [points(gains[:, 0]), points(gains[:, worst]), *(f"{each:.2f}" for each in means)]


def to_target(curves: Sequence[Curve], references: Sequence[Curve]) -> list[str]:
    """Fill `TO_TARGET`: each policy's cost until it first reached the target."""
    shares = []
    for one, other in zip(curves, references, strict=True):
        target = other.accuracy[-1, 0] - 1
        if (cost := one.cost_to(target)) is not None:
            shares.append(cost / other.cost_to(target))
    return [f"{len(shares)}/{len(curves)}", *(ratio([each[i] for each in shares]) for i in (0, 1))]


def versus(title: str, rows: Iterable[tuple[str, Sequence[Curve], Sequence[Curve]]]) -> None:
    def cells(label: str, curves: Sequence[Curve], references: Sequence[Curve]) -> list[str]:
        final = np.mean([curve.accuracy[-1, 0] for curve in references])
        both = curves, references
        return [label, f"{final:.1f}%", *at_the_end(*both), *to_target(*both)]

    print_table(title, ["", "Reference", *COLUMNS, *TO_TARGET], [cells(*row) for row in rows])


def against(study: Study, title: str, reference: Settings) -> None:
    rows = (
        (label, study.curves({**case, **FRUGAL}), study.curves({**case, **reference}))
        for label, case in study.cases()
    )
    versus(f"frugal against {title}", rows)


def tuning(study: Study) -> None:
    """Score each trial by all its accuracies, fused and by modality, in the last five rounds."""
    rows = []
    for trial in TRIALS:
        curves = [
            curve
            for index, (_, case) in enumerate(study.cases())
            for curve in study.curves({**case, **trial}, FIRST_TUNING_SEED + index * study.seeds)
        ]
        score = np.mean([curve.accuracy[-5:].mean() for curve in curves])
        energy_j = np.mean([curve.cost[-1, 0] for curve in curves])
        rows.append([*trial.values(), f"{score:.2f}%", f"{energy_j:.2f} J"])
    header = ["Policy", "Learning rate or momentum", "V or half-life", "Score", "Energy"]
    print_table("Tuning", header, rows)


def ablation(study: Study) -> None:
    for fleet, devices in (("nominal devices", {}), ("Raspberry Pi 4", PI)):
        whole = study.pooled({**FRUGAL, **devices})
        rows = [
            [label, *at_the_end(study.pooled({**FRUGAL, **devices, **change}), whole)]
            for label, change in ABLATIONS.items()
            if not (devices and "devices.min_clock" in change)
        ]
        print_table(f"Against the whole of frugal: skewed labels, {fleet}", ["", *COLUMNS], rows)


def limits(study: Study) -> None:
    def row(label: str, reference: Settings) -> tuple[str, list[Curve], list[Curve]]:
        frugal, other = (
            study.pooled({**arm, **LIMITS[label]}, "even") for arm in (FRUGAL, reference)
        )
        return label, frugal, other

    versus("frugal against JCSBA as it comes", [row(label, JCSBA) for label in LIMITS])
    without_clock = [row(label, ALIKE) for label in ("Fixed clock", "Raspberry Pi 4")]
    versus("frugal against JCSBA, compressed and annealed", without_clock)


def docker(study: Study) -> None:
    rows = []
    for task in study.tasks:
        with tempfile.TemporaryDirectory() as folder:
            names, out = ["jcsba", "frugal"], Path(folder, "study")
            done = mflctl.compare(
                policies=names, seeds=study.seeds, task=task, backend="docker", out=out
            )
            jcsba, frugal = (
                [Curve.of(run.rounds) for run in done.runs if run.summary["policy"] == name]
                for name in names
            )
            print(done)
        rows.append((Path(task).stem, frugal, jcsba))
    versus("frugal against JCSBA on Docker", rows)


def plot(study: Study, path: Path) -> None:
    """Draw mean accuracy against mean energy, round by round, for the first three tasks."""
    arms = {"frugal": FRUGAL, "JCSBA, tuned": TUNED, "JCSBA, 2 bits and annealed momentum": ALIKE}
    cases = list(study.cases())[:6]
    with style.paper_style():
        figure = Figure(figsize=(style.PAGE_IN, 3.7), layout="constrained")
        panels = figure.subplots(2, len(cases) // 2, squeeze=False).T.ravel()
        for axes, (title, case) in zip(panels, cases, strict=True):
            for index, (label, arm) in enumerate(arms.items()):
                curves = study.curves({**case, **arm})
                energy_j = np.mean([curve.cost[:, 0] for curve in curves], axis=0)
                accuracy = np.mean([curve.accuracy[:, 0] for curve in curves], axis=0)
                axes.plot(
                    energy_j, accuracy, label=label, markevery=[-1], **style.line_style(index)
                )
            axes.set_title(title)
            axes.set_xlim(left=0)
        figure.supxlabel("Energy spent by all clients (J)", size="medium")
        figure.supylabel("Fused test accuracy (%)", size="medium")
        style.legend_above(panels[0])
        figure.savefig(path, dpi=130)


def main() -> None:
    parts = {
        "tuning": tuning,
        "study": lambda study: against(study, "JCSBA, tuned", TUNED),
        "untuned": lambda study: against(study, "JCSBA as it comes", JCSBA),
        "scheduling": lambda study: against(study, "JCSBA, compressed and annealed", ALIKE),
        "ablation": ablation,
        "limits": limits,
        "docker": docker,
    }
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("part", choices=parts)
    parser.add_argument("--tasks", nargs="+", default=["smartwatch"], help="as for --task")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--out", type=Path, default=Path("runs/frugal-study"))
    parser.add_argument("--plot", type=Path, help="also draw accuracy against energy here")
    flags = parser.parse_args()
    if flags.seeds < 1:
        parser.error("--seeds must be at least 1")
    flags.out.mkdir(parents=True, exist_ok=True)
    study = Study(flags.out, flags.tasks, flags.seeds)
    parts[flags.part](study)
    if flags.plot:
        plot(study, flags.plot)


if __name__ == "__main__":
    main()
