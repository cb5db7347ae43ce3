"""Where the clients stand, and how the band was shared among them."""

from collections import Counter
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Circle, Rectangle
from numpy.typing import NDArray

from mflctl.display.text import shortened
from mflctl.report.columns import Grants, bins
from mflctl.report.marks import (
    MOST_NAMED,
    MOST_VECTOR_MARKS,
    Plot,
    name_rows,
    rows_height_in,
    stack,
)
from mflctl.report.style import (
    PAGE_IN,
    Style,
    figure_of,
    in_units,
    in_whole_numbers,
    label,
    legend_above,
    new_axes,
)
from mflctl.runs import Run

_SHAPES = "os^DvP"
_MOST_ROWS = 100


def cell_map(run: Run, grants: Grants) -> Plot | None:
    fleet = run.manifest["fleet"]
    placed = np.array([index for index, entry in enumerate(fleet) if entry["position_m"]])
    if not len(placed):
        return None
    x_m, y_m = np.array([fleet[index]["position_m"] for index in placed]).T
    arrivals = np.bincount(grants.client_at[grants.outcome == "ok"], minlength=len(fleet))
    heard = 100 * arrivals[placed] / max(len(grants.rounds), 1)
    holdings = ["+".join(fleet[index]["modalities"] or ["own data"]) for index in placed]
    common = dict(Counter(holdings).most_common(len(_SHAPES) - 1))
    kinds = np.array([held if held in common else "other" for held in holdings])
    axes = new_axes(height_in=2.9)
    outline: Style = {
        "linestyle": "",
        "color": "black",
        "markerfacecolor": "white",
        "markersize": 5,
    }
    handles = axes.plot(0, 0, "*", color="#b00020", markersize=9, label="base station", zorder=3)
    for kind, shape in zip(np.unique(kinds), _SHAPES, strict=False):
        own = kinds == kind
        dots = axes.scatter(
            x_m[own],
            y_m[own],
            s=min(max(3000 / len(placed), 6), 36),
            c=heard[own],
            marker=shape,
            cmap="Blues",
            vmin=0,
            vmax=max(heard.max(), 1),
            edgecolors="black",
            linewidths=0.4 if len(placed) <= MOST_VECTOR_MARKS else 0.15,
            rasterized=len(placed) > MOST_VECTOR_MARKS,
        )
        handles.append(Line2D([], [], marker=shape, label=label(str(kind)), **outline))
    if len(placed) <= MOST_NAMED // 2:
        _name_points(axes, x_m + 1j * y_m, [fleet[index]["client"] for index in placed])
    radio = run.experiment.get("radio", {})
    if radius_m := radio.get("cell_radius_m"):
        square = Rectangle((-radius_m, -radius_m), 2 * radius_m, 2 * radius_m)
        edge = square if radio.get("cell_shape") == "square" else Circle((0, 0), radius_m)
        axes.add_patch(edge).set(fill=False, edgecolor="black", linestyle=":", linewidth=0.7)
    reach_m = 1.12 * max(np.abs([x_m, y_m]).max(), radius_m or 1)
    axes.set(xlim=(-reach_m, reach_m), ylim=(-reach_m, reach_m), aspect="equal")
    axes.set(xlabel="x (m)", ylabel="y (m)")
    figure_of(axes).colorbar(dots, label="Rounds with an update (%)", shrink=0.8)
    legend_above(axes, handles)
    caption = "The cell at the start. A client's shape shows the modalities it holds."
    return Plot("cell-map", figure_of(axes), caption)


def _name_points(axes: Axes, points: NDArray[Any], names: list[str]) -> None:
    """Write each name on the side that faces away from its nearest neighbour."""
    for point, name in zip(points, names, strict=True):
        away = point - np.append(points[points != point], 0)
        angle = np.angle(away[np.argmin(abs(away))])
        axes.annotate(
            shortened(name.removeprefix("client-"), 12),
            (point.real, point.imag),
            (5 * np.cos(angle), 8 * np.sin(angle)),
            textcoords="offset points",
            size=6,
            ha=("right", "center", "left")[round(np.cos(angle)) + 1],
            va="center",
        )


def band_split(run: Run, grants: Grants) -> Plot | None:
    granted_hz = np.nan_to_num(grants["bandwidth_hz"])
    if not granted_hz.any():
        return None
    axes = new_axes(height_in=2.9)
    outcomes = ("ok", "late", "lost", "rejected")
    layers = {
        outcome: grants.binned(grants.by_round(granted_hz * (grants.outcome == outcome)))
        for outcome in outcomes
    }
    stack(axes, grants.bin_edges(), layers)
    caption = "The bandwidth granted in each round, by what became of the upload."
    if len(grants) <= MOST_VECTOR_MARKS and len(grants.rounds) <= 60:
        caption += " White lines part the grants."
        order = np.lexsort((grants.positions("outcome", outcomes), grants.round_at))
        round_hz = grants.by_round(granted_hz)
        earlier_hz = (np.cumsum(round_hz) - round_hz)[grants.round_at[order]]
        tops_hz, at = np.cumsum(granted_hz[order]) - earlier_hz, grants["round"][order]
        axes.hlines(tops_hz, at - 0.5, at + 0.5, color="white", linewidth=0.7)
        axes.vlines(grants.bin_edges(), 0, round_hz.max(), color="white", linewidth=0.4)
    if band_hz := run.summary["bandwidth_hz"]:
        axes.axhline(band_hz, color="black", linestyle="--", linewidth=0.8, label="band")
    top_hz = 1.05 * max(band_hz or 0, sum(layers.values(), np.zeros(1)).max())
    axes.set(xlabel="Round", ylabel="Granted bandwidth", ylim=(0, top_hz))
    in_units(axes.yaxis, "Hz")
    legend_above(axes)
    return Plot("band-split", figure_of(axes), caption + grants.binning_note())


def grants_by_client(grants: Grants) -> Plot | None:
    granted_hz = np.nan_to_num(grants["bandwidth_hz"])
    if not granted_hz.any():
        return None
    cells_hz = np.zeros((len(grants.names), len(grants.bin_starts)))
    np.add.at(cells_hz, (grants.client_at, grants.round_at // grants.rounds_in_bin), granted_hz)
    cells_hz /= grants.bin_sizes
    caption = "Who got the band; white is no grant." + grants.binning_note()
    if len(grants.names) > MOST_NAMED:
        cells_hz = cells_hz[np.argsort(-cells_hz.sum(axis=1), kind="stable")]
        starts, sizes = bins(len(cells_hz), _MOST_ROWS)
        cells_hz = np.add.reduceat(cells_hz, starts) / sizes[:, None]
        caption += f" Means over {sizes[0]} clients." if sizes[0] > 1 else ""
    axes = new_axes(PAGE_IN, rows_height_in(len(grants.names)))
    edges = grants.bin_edges()
    # One deep fade can take most of the band, and would leave every other grant pale.
    darkest_hz = np.percentile(cells_hz[cells_hz > 0], 98)
    image = axes.imshow(
        np.ma.masked_equal(cells_hz, 0),
        cmap="cividis_r",
        vmin=0,
        vmax=darkest_hz,
        aspect="auto",
        interpolation="none",
        extent=(edges[0], edges[-1], len(grants.names) + 0.5, 0.5),
    )
    bar = figure_of(axes).colorbar(image, label="Granted bandwidth", extend="max", pad=0.015)
    in_units(bar.ax.yaxis, "Hz")
    name_rows(axes, grants.names, "most band first")
    in_whole_numbers(axes.xaxis)
    axes.grid(visible=False)
    axes.set_xlabel("Round")
    return Plot("grants", figure_of(axes), caption)
