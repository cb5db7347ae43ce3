"""A comparison's statistics as tables of text."""

import math
from collections.abc import Sequence

from mfl_base.units import with_prefix
from mflctl.comparison.results import TARGET_SHARE, TO_TARGET, Comparison, Row
from mflctl.display.facts import clock
from mflctl.display.text import aligned, percent, printable

_TITLES = {
    "energy_j": "energy",
    "time_s": "time",
    "arrived_share": "uploads in time (%)",
    "time_to_target_s": "time to target",
    "energy_to_target_j": "energy to target",
}


def cell(row: Row, metric: str, difference: bool = False) -> str:
    """Write `mean ± half the interval` to the same place; fractions as percentage points."""
    key = f"{metric}_diff" if difference else metric
    mean, half = row[key], row[f"{key}_ci"]
    if mean is None:
        return "-"
    scale, places, unit = 100.0, 1, ""
    if metric.endswith(("_s", "_j")) and not metric.startswith("accuracy_"):
        largest = max(abs(mean), half or 0) or 1
        shown, unit = with_prefix(largest, {"s": "s", "j": "J"}[metric[-1]]).split()
        scale = 10.0 ** round(math.log10(float(shown) / largest))
        places, unit = max(2 - math.floor(math.log10(float(shown))), 0), f" {unit}"
    spread = "" if half is None else f" ± {half * scale:.{places}f}"
    return f"{mean * scale:{'+' if difference else '-'}z.{places}f}{spread}{unit}"


def means(
    comparison: Comparison, metrics: Sequence[str], difference: bool = False
) -> list[list[str]]:
    """Return a header, and a row for each policy and variant."""
    varied = list(comparison.plan.runs[0].variant)
    to_target = TO_TARGET[0] in metrics
    counts = ["seeds"] if difference else ["target", "reached"]
    titles = (_TITLES.get(name) or f"{name.removeprefix('accuracy_')} (%)" for name in metrics)
    rows = [["policy", *varied, *titles, *(counts if to_target else [])]]
    for row in comparison.table:
        if difference and row["policy"] == row["against"]:
            continue
        texts = [str(row[key]) for key in ("policy", *varied)]
        texts += [cell(row, metric, difference) for metric in metrics]
        if to_target and difference:
            texts.append(str(row["target_pairs"]))
        elif to_target:
            texts += [
                percent(row["target_accuracy"]),
                f"{row['reached_target']} of {row['completed']}",
            ]
        rows.append(texts)
    return [[printable(text) for text in row] for row in rows]


def notes(comparison: Comparison) -> list[str]:
    """Return what a reader needs to know to trust the tables."""
    table = comparison.table
    seeds = {planned.seed for planned in comparison.plan.runs}
    said = [
        f"Means over {len(seeds)} seeds ± 95% intervals (Student's t)."
        if len(seeds) > 1
        else "One seed, so there are no intervals."
    ]
    if sources := sorted({row["energy_source"] for row in table} - {None}):
        clocks = sorted({clock(run.summary) for run in comparison.runs})
        said.append(f"Time is {' or '.join(clocks)}; energy is {' or '.join(sources)}.")
    if comparison.plan.target_accuracy is None:
        said.append(f"The target is {TARGET_SHARE:.0%} of the best policy's final accuracy.")
    if any(row["reached_target"] < row["completed"] for row in table if row["target_accuracy"]):
        said.append(
            "Figures to the target cover only runs that reached it, which flatters a policy."
        )
    if saturated := sum(
        bool((trust := run.summary["trust"]) and trust["saturated"]) for run in comparison.runs
    ):
        said.append(
            f"The host was saturated in {saturated} of the runs, which lengthens their times."
        )
    if unfinished := [row for row in comparison.run_table if row["status"] != "completed"]:
        shown = ", ".join(f"{row['folder']} ({row['status']})" for row in unfinished[:3])
        said.append(
            f"{len(unfinished)} of {len(comparison.run_table)} runs are not complete and are in no "
            f"mean: {shown}{', ...' if len(unfinished) > 3 else '.'}"
        )
    return said


def lines(comparison: Comparison) -> list[str]:
    accuracies = [metric for metric in comparison.metrics if metric.startswith("accuracy_")]
    costs = [metric for metric in comparison.metrics if metric not in accuracies]
    sections = {"Means": False}
    if len({row["policy"] for row in comparison.table}) > 1:
        against = printable(comparison.table[0]["against"])
        sections[f"Differences from {against}, paired by seed"] = True
    text = []
    for title, difference in sections.items():
        text.append(title)
        for metrics in (accuracies + costs[:2], costs[2:]):
            text += [*as_lines(means(comparison, metrics, difference)), ""]
    return text + notes(comparison)


def as_lines(rows: Sequence[Sequence[str]]) -> list[str]:
    return aligned(rows, "<" + ">" * (len(rows[0]) - 1))
