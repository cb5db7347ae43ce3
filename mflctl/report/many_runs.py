"""What the page of a comparison holds."""

import shlex
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mflctl.comparison import wording
from mflctl.comparison.results import Comparison
from mflctl.display.text import percent
from mflctl.report.curves import AGAINST, accuracy_figure
from mflctl.report.energy_plots import ENERGY_FILL, bars, energy_parts_j
from mflctl.report.grouping import differing_settings
from mflctl.report.marks import Plot
from mflctl.report.one_run import joules, plot_rounds, provenance, repeat_command, seconds
from mflctl.report.page import Page
from mflctl.report.style import COLOURS, figure_of, in_units, legend_above
from mflctl.report.tables import Column, Table
from mflctl.runs import Run

Groups = Mapping[str, Sequence[Run]]


def describe_comparison(page: Page, comparison: Comparison, timeline_round: int | None) -> None:
    waiting = sum(row["status"] in ("waiting", "running") for row in comparison.run_table)
    if waiting:
        page.notice(
            f"{waiting} of {len(comparison.run_table)} runs had not ended. "
            "Run mflctl report again to bring the page up to date."
        )
    page.definitions(
        {
            key.capitalize(): [", ".join(values)]
            for key in ("task", "clients", "rounds", "backend")
            if (values := dict.fromkeys(str(run.summary[key]) for run in comparison.runs))
        }
    )
    _means(page, comparison)
    _accuracy(page, comparison)
    done = {name: runs for name, own in comparison.groups.items() if (runs := _completed(own))}
    if done:
        page.plots("Energy and uploads", _energy(done), _outcomes(done))
    page.heading("Runs")
    page.table("runs", _runs_table(comparison), "Only completed runs have figures.")
    if run := next((run for run in comparison.runs if run.rounds), None):
        page.heading(f"One run in detail: {run.folder.name}")
        page.paragraph(
            "Its plots, from here to the end, are of this run alone. Any run has a page of its own:"
        )
        page.code(shlex.join(["mflctl", "report", str(run.folder)]))
        plot_rounds(page, run, timeline_round)
    if comparison.runs:
        page.heading("How to repeat these runs")
        with page.folded("One command for each run"):
            page.code("\n".join(map(repeat_command, comparison.runs)))
        origins = [provenance(run) for run in comparison.runs]
        page.definitions(
            {
                term: list(dict.fromkeys(line for origin in origins for line in origin[term]))
                for term in origins[0]
            }
        )


def _completed(runs: Sequence[Run]) -> list[Run]:
    return [run for run in runs if run.summary["status"] == "completed"]


def _means(page: Page, comparison: Comparison) -> None:
    known = [key for key in comparison.metrics if any(row[key] for row in comparison.table)]
    accuracies = [key for key in known if key.startswith("accuracy_")]
    costs = [key for key in known if key not in accuracies]
    against = " or ".join(dict.fromkeys(row["against"] for row in comparison.table))
    for difference in (False, True):
        for name, metrics in {"accuracy": accuracies, "costs": costs}.items():
            if metrics and (table := _means_table(comparison, metrics, difference)).rows:
                paired = f" minus that of {against}, paired by seed" * difference
                caption = f"{'Final accuracy' if metrics is accuracies else 'Cost'}{paired}."
                page.table(f"{name}{'-differences' * difference}", table, caption)
    notes = wording.notes(comparison)
    if len({len(runs) for runs in comparison.groups.values()}) > 1:
        notes.append("The rows rest on different numbers of runs.")
    if differing := differing_settings(comparison.runs):
        notes.append(f"Beside policy and seed, the runs differ in {', '.join(differing)}.")
    page.paragraph(" ".join(notes))


def _means_table(comparison: Comparison, metrics: Sequence[str], difference: bool) -> Table:
    header, *texts = wording.means(comparison, metrics, difference)
    exact = comparison.differences if difference else comparison.table
    labels = ["policy", *comparison.plan.runs[0].variant]
    columns = [
        Column(f"text {index}", title, None if index < len(labels) else str)
        for index, title in enumerate(header)
    ]
    rows = [
        row | {column.key: cell for column, cell in zip(columns, cells, strict=True)}
        for row, cells in zip(exact, texts, strict=True)
    ]
    figures = [metric + "_diff" * difference + part for metric in metrics for part in ("", "_ci")]
    counts = ["completed", "energy_source", "target_accuracy", "reached_target"]
    return Table(columns, rows, [*labels, *figures, *counts])


def _accuracy(page: Page, comparison: Comparison) -> None:
    """Plot all groups together or, where they are too many to tell apart, variant by variant."""
    policies = {planned.policy for planned in comparison.plan.runs}
    split = len(comparison.groups) > len(COLOURS) and len(policies) > 1
    panels: dict[str, dict[str, Sequence[Run]]] = {}
    for planned in comparison.plan.runs:
        own = comparison.groups[planned.label]
        runs = _completed(own) or own
        if any(run.summary["accuracy"].get("fused") is not None for run in runs):
            name = planned.policy if split else planned.label
            panel = panels.setdefault(planned.variant_label if split else "", {})
            panel[name if _completed(own) else f"{name} (unfinished)"] = runs
    for number, (variant, groups) in enumerate(panels.items(), 1):
        bands = " Means and 95% intervals, as far as all of a group's runs went."
        bands *= any(len(runs) > 1 for runs in groups.values())
        plots = [
            Plot(
                f"accuracy-{name}" + f"-{number}" * (len(panels) > 1),
                accuracy_figure(groups, against),
                f"Fused test accuracy against {name}.{bands}",
            )
            for against, name in AGAINST.items()
        ]
        page.plots(f"Accuracy, {variant}" if variant else "Accuracy", *plots)


def _energy(groups: Groups) -> Plot | None:
    totals = [energy_parts_j(_clients(runs)) for runs in groups.values()]
    counts = np.array([len(runs) for runs in groups.values()])
    means_j = {part: np.array([own[part].sum() for own in totals]) / counts for part in totals[0]}
    if not any(values.any() for values in means_j.values()):
        return None
    axes = bars(list(groups), means_j, ENERGY_FILL)
    axes.set_xlabel("Energy of a run")
    in_units(axes.xaxis, "J")
    legend_above(axes)
    return Plot("energy", figure_of(axes), "Mean energy of a completed run, over all clients.")


def _outcomes(groups: Groups) -> Plot:
    means = {
        outcome: np.array(
            [sum(row[outcome] for row in _clients(runs)) / len(runs) for runs in groups.values()]
        )
        for outcome in ("ok", "late", "lost", "rejected")
    }
    axes = bars(list(groups), means)
    axes.set_xlabel("Uploads in a run")
    legend_above(axes)
    return Plot("uploads", figure_of(axes), "Mean number of grants, by what became of the upload.")


def _clients(runs: Sequence[Run]) -> list[Any]:
    return [client for run in runs for client in run.summary["per_client"]]


def _runs_table(comparison: Comparison) -> Table:
    columns = [
        Column("policy", "Policy"),
        *(Column(key, key) for key in comparison.plan.runs[0].variant),
        Column("seed", "Seed", str),
        Column("status", "Status"),
        Column("accuracy_fused", "Accuracy", percent),
        Column("time_s", "Time", seconds),
        Column("energy_j", "Energy", joules),
        Column("energy_source", "Source"),
        Column("arrived_share", "In time", percent),
        Column("folder", "Folder"),
    ]
    return Table(columns, comparison.run_table)
