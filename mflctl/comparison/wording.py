"""A comparison's statistics as tables of text."""

import math
from collections.abc import Sequence

from mfl_base.units import with_prefix
from mflctl.comparison.results import TARGET_SHARE, TO_TARGET, Comparison
from mflctl.display.facts import clock
from mflctl.display.text import aligned, percent, printable

_TITLES = {
    "energy_j": "energy",
    "time_s": "time",
    "arrived_share": "uploads in time (%)",
    "time_to_target_s": "time to target",
    "energy_to_target_j": "energy to target",
}
_UNITS = {"energy_j": "J", "time_s": "s", "time_to_target_s": "s", "energy_to_target_j": "J"}


def title(metric: str) -> str:
    return _TITLES.get(metric) or f"{metric.removeprefix('accuracy_')} (%)"


def plus_minus(
    mean: float | None, half: float | None, signed: bool = False, places: int | None = None
) -> str:
    """Write a mean and half its interval to the same place: three figures, unless told."""
    if mean is None:
        return "-"
    if places is None:
        places = max(2 - math.floor(math.log10(max(abs(mean), half or 0) or 100)), 0)
    spread = "" if half is None else f" ± {half:.{places}f}"
    return f"{mean:{'+' if signed and mean else '-'}z.{places}f}{spread}"


def worded(metric: str, mean: float | None, half: float | None, signed: bool = False) -> str:
    """Write seconds and joules under an SI prefix, and fractions as percentage points."""
    if mean is None:
        return "-"
    if metric not in _UNITS:
        return plus_minus(100 * mean, half and 100 * half, signed, places=1)
    largest = max(abs(mean), half or 0) or 1
    shown, unit = with_prefix(largest, _UNITS[metric]).split()
    scale = 10.0 ** round(math.log10(float(shown) / largest))
    return f"{plus_minus(scale * mean, half and scale * half, signed)} {unit}"


def means(
    comparison: Comparison, metrics: Sequence[str], difference: bool = False
) -> list[list[str]]:
    """Return a header, and a row for each policy and variant."""
    varied = list(comparison.plan.runs[0].variant)
    to_target = TO_TARGET[0] in metrics
    counts = ["seeds"] if difference else ["target", "reached"]
    suffix = "_diff" if difference else ""
    rows = [["policy", *varied, *map(title, metrics), *(counts if to_target else [])]]
    for row in comparison.differences if difference else comparison.table:
        texts = [str(row[key]) for key in ("policy", *varied)]
        texts += [
            worded(metric, row[metric + suffix], row[f"{metric}{suffix}_ci"], difference)
            for metric in metrics
        ]
        if to_target and difference:
            texts.append(str(row["target_pairs"]))
        elif to_target and row["target_accuracy"] is None:
            texts += ["-", "-"]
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
    if comparison.plan.target_accuracy is None and any(row["target_accuracy"] for row in table):
        best = "variant" if comparison.is_sweep and len(table) > 1 else "policy"
        said.append(f"The target is {TARGET_SHARE:.0%} of the best {best}'s final accuracy.")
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
    sections = {"Means of final accuracy and of cost": False}
    if comparison.differences:
        against = printable(comparison.table[0]["against"])
        sections[f"Differences from {against}, paired by seed"] = True
    text = []
    for heading, difference in sections.items():
        text.append(heading)
        for metrics in (accuracies + costs[:2], costs[2:]):
            text += [*as_lines(means(comparison, metrics, difference)), ""]
    return text + notes(comparison)


def as_lines(rows: Sequence[Sequence[str]]) -> list[str]:
    """Lay a table out with names to the left and figures to the right."""
    names = name_columns(rows[0])
    return aligned(rows, "<" * names + ">" * (len(rows[0]) - names))


def name_columns(header: Sequence[str]) -> int:
    """Count the columns that say what a row is about: those up to the policy, or the first."""
    return header.index("policy") + 1 if "policy" in header else 1
