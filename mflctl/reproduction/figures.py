"""The papers' kinds of figure: curves over rounds, and final results against V."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullLocator

from mflctl.comparison.results import Comparison
from mflctl.report.curves import Curve, plot_mean_curves
from mflctl.report.style import COLUMN_IN, in_whole_numbers, label, legend_above, line_style
from mflctl.runs import Run


def over_rounds(
    groups: Mapping[str, Sequence[Run]], panels: Mapping[str, Callable[[Run], Curve]]
) -> Figure:
    """Draw a panel for each quantity, with a mean and its 95% band for each group of runs."""
    figure = _grid(len(panels))
    for axes, (quantity, curve) in zip(figure.axes, panels.items(), strict=True):
        plot_mean_curves(axes, {name: [*map(curve, runs)] for name, runs in groups.items()})
        axes.set(xlabel="Round", ylabel=label(quantity))
        if quantity.endswith("(%)"):
            low, high = axes.get_ylim()
            axes.set_ylim(max(low, 0), min(high, 101))
        in_whole_numbers(axes.xaxis)
    legend_above(figure.axes[0])
    return figure


def recorded(key: str, scale: float = 1.0) -> Callable[[Run], Curve]:
    """Return a reader of one field of the rounds, in those that have it."""

    def curve(run: Run) -> Curve:
        points = [(row["round"], dict(row)[key]) for row in run.rounds]
        x, y = np.array([point for point in points if point[1] is not None], float).reshape(-1, 2).T
        return x, scale * y

    return curve


def against_v(sweep: Comparison) -> Figure:
    figure = _grid(2)
    accuracy, energy = figure.axes
    v = [row["policy.v"] for row in sweep.table]
    series = [(accuracy, name, f"accuracy_{name}", 100) for name in sweep.modalities]
    for index, (axes, name, metric, scale) in enumerate([*series, (energy, "", "energy_j", 1)]):
        mean, half = (
            scale * np.array([row[key] for row in sweep.table], float)
            for key in (metric, f"{metric}_ci")
        )
        axes.errorbar(v, mean, half, label=label(name), capsize=2, **line_style(index))
    for axes, quantity in ((accuracy, "Final accuracy (%)"), (energy, "Energy, modelled (J)")):
        axes.set(xscale="log", xlabel="V", ylabel=quantity, xticks=v)
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        axes.xaxis.set_minor_locator(NullLocator())
    legend_above(accuracy)
    return figure


def _grid(panels: int) -> Figure:
    columns = min(panels, 2)
    rows = -(-panels // columns)
    figure = Figure(figsize=(COLUMN_IN * columns, 2.4 * rows + 0.2), layout="constrained")
    for place in range(1, panels + 1):
        figure.add_subplot(rows, columns, place)
    return figure
