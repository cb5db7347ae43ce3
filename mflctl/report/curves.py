"""Accuracy against rounds, seconds or joules: for each group of runs, a mean and its interval."""

from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mflctl.comparison.statistics import estimate
from mflctl.display.facts import clock
from mflctl.report.columns import Floats
from mflctl.report.style import (
    figure_of,
    in_units,
    in_whole_numbers,
    label,
    legend_above,
    line_style,
    new_axes,
)
from mflctl.runs import Run

Curve = tuple[Floats, Floats]
"""Rising x, and y."""
Against = Literal["round", "elapsed_s", "total_energy_j"]
AGAINST: dict[Against, str] = {
    "round": "rounds",
    "elapsed_s": "seconds",
    "total_energy_j": "joules",
}

_MOST_POINTS = 500
_MARKERS_ON_A_CURVE = 7


def accuracy_curve(run: Run, against: Against, modality: str | None = None) -> Curve:
    """Return the percentages of the rounds that were evaluated: fused, or of one modality."""
    points = [
        (row[against], 100 * value)
        for row in run.rounds
        if (
            value := row["accuracy"]
            if modality is None
            else (row["accuracy_by_modality"] or {}).get(modality)
        )
        is not None
    ]
    x, y = np.array(points, dtype=float).reshape(-1, 2).T
    return x, y


def mean_curve(curves: Sequence[Curve]) -> tuple[Floats, Floats, Floats | None]:
    """Return x, the mean, and half the width of its 95% Student's t interval.

    A run counts with the last value it had reached at x, and x spans only what all runs cover,
    so that the mean is always of the same runs.
    """
    x = np.unique(np.concatenate([x for x, _ in curves]))
    x = x[(x >= max(x[0] for x, _ in curves)) & (x <= min(x[-1] for x, _ in curves))]
    if len(x) > _MOST_POINTS:
        x = x[np.linspace(0, len(x) - 1, _MOST_POINTS).round().astype(int)]
    values = np.array([y[np.searchsorted(own_x, x, side="right") - 1] for own_x, y in curves])
    if len(curves) == 1:
        return x, values[0], None
    mean, half = np.array([estimate(at_x) for at_x in values.T.tolist()]).reshape(-1, 2).T
    return x, mean, half


def plot_mean_curves(axes: Axes, groups: Mapping[str, Sequence[Curve]]) -> None:
    """Draw a labelled line for each group, with a band where it has several curves."""
    for index, (name, given) in enumerate(groups.items()):
        if curves := [curve for curve in given if len(curve[0])]:
            x, mean, half = mean_curve(curves)
            style = line_style(index)
            every = max(len(x) // _MARKERS_ON_A_CURVE, 1)
            marked = (index * every // len(groups), every)
            axes.plot(x, mean, label=label(name), markevery=marked, **style)
            if half is not None:
                band = {"color": style["color"], "alpha": 0.14, "linewidth": 0}
                axes.fill_between(x, mean - half, mean + half, **band)


def accuracy_figure(groups: Mapping[str, Sequence[Run]], against: Against) -> Figure:
    """Plot the fused accuracy of each group of runs."""
    curves = {name: [accuracy_curve(run, against) for run in runs] for name, runs in groups.items()}
    return curves_figure(curves, against, [run for runs in groups.values() for run in runs])


def curves_figure(
    curves: Mapping[str, Sequence[Curve]], against: Against, runs: Sequence[Run]
) -> Figure:
    axes = new_axes()
    plot_mean_curves(axes, curves)
    clocks = " or ".join(sorted({clock(run.summary) for run in runs}))
    sources = {run.summary["energy_source"] for run in runs}
    source = "modelled" if sources == {"modelled"} else "measured and modelled"
    x_label = {
        "round": "Round",
        "elapsed_s": f"Time, {clocks}",
        "total_energy_j": f"Energy, {source}",
    }[against]
    low, high = axes.get_ylim()
    axes.set(xlabel=x_label, ylabel="Test accuracy (%)", ylim=(max(low, 0), min(high, 101)))
    axes.set_xlim(left=0)
    if against == "round":
        in_whole_numbers(axes.xaxis)
    else:
        in_units(axes.xaxis, "s" if against == "elapsed_s" else "J", most_ticks=5)
    legend_above(axes)
    return figure_of(axes)
