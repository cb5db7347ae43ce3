"""Marks that several plots share."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mflctl.display.text import shortened
from mflctl.report.columns import Floats
from mflctl.report.style import fill_style, in_whole_numbers

MOST_NAMED = 30
MOST_VECTOR_MARKS = 600
"""More marks than this are drawn as an image, to keep files small; text stays text."""


class Plot(NamedTuple):
    name: str
    figure: Figure
    caption: str


def stack(axes: Axes, edges: Floats, layers: Mapping[str, Floats], first_fill: int = 0) -> None:
    """Pile up layers of steps. An empty layer is left out, and the others keep their fills."""
    top = np.zeros(len(edges) - 1)
    for index, (name, values) in enumerate(layers.items(), first_fill):
        if np.nansum(values) > 0:
            below, top = top, top + np.nan_to_num(values)
            low, high = np.append(below, below[-1]), np.append(top, top[-1])
            axes.fill_between(edges, low, high, step="post", label=name, **fill_style(index))
    axes.set_xlim(edges[0], edges[-1])
    axes.grid(axis="x", visible=False)
    in_whole_numbers(axes.xaxis)


def rows_height_in(count: int, most_named: int = MOST_NAMED) -> float:
    return 0.8 + 0.15 * count if count <= most_named else 3.0


def name_rows(axes: Axes, names: Sequence[str], order: str | None = None) -> None:
    """Label rows 1, 2, ... from the top: by name or, for many clients, by their `order`."""
    axes.set_ylim(len(names) + 0.5, 0.5)
    axes.grid(axis="y", visible=False)
    if order is None or len(names) <= MOST_NAMED:
        axes.set_yticks(range(1, len(names) + 1), [shortened(name, 48) for name in names])
    else:
        axes.set_ylabel(f"Clients, {order}")
