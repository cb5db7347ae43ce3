"""Where the time of a round goes, and how well it was predicted."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection

from mflctl.display.facts import clock, is_virtual
from mflctl.display.text import percent
from mflctl.report.columns import Floats, Grants, Indices
from mflctl.report.marks import (
    MOST_NAMED,
    MOST_VECTOR_MARKS,
    Plot,
    name_rows,
    rows_height_in,
    stack,
)
from mflctl.report.style import (
    COLOURS,
    PAGE_IN,
    figure_of,
    fill_style,
    in_units,
    legend_above,
    new_axes,
)
from mflctl.runs import Run

_PHASES = ("download", "compute", "uplink")
_MISSES = {"late": "x", "lost": "o", "rejected": "s"}
_DEADLINE = {"color": "#b00020", "linestyle": "--", "linewidth": 1.0, "label": "deadline"}
_ROUNDS_IN_TIMELINE = 5
_MOST_POINTS = 5000


def round_times(run: Run, grants: Grants) -> Plot:
    by_latency = np.lexsort((np.nan_to_num(grants["latency_s"], nan=-1), grants.round_at))
    last_of_round = np.diff(grants.round_at[by_latency], append=-1) != 0
    slowest = np.zeros(len(grants))
    slowest[by_latency[last_of_round]] = 1
    # A late client may work on after the round has closed; only the round itself is drawn.
    rest_s, layers = grants.rounds["round_s"], {}
    for phase in _PHASES:
        spent_s = np.minimum(grants.by_round(slowest * grants[f"{phase}_s"]), rest_s)
        layers[phase], rest_s = grants.binned(spent_s), rest_s - spent_s
    axes = new_axes(PAGE_IN, 2.0)
    stack(axes, grants.bin_edges(), layers | {"rest of the round": grants.binned(rest_s)})
    if np.isfinite(deadline_s := grants.binned(grants.rounds["deadline_s"])).any():
        axes.stairs(deadline_s, grants.bin_edges(), baseline=None, **_DEADLINE)
    axes.set(xlabel="Round", ylabel=f"Time, {clock(run.summary)}", ylim=(0, None))
    in_units(axes.yaxis, "s")
    legend_above(axes)
    caption = "Every round, split into the phases of its slowest client and the time left over."
    return Plot("round-times", figure_of(axes), caption + grants.binning_note())


def timeline(run: Run, grants: Grants, first_round: int | None) -> Plot | None:
    """Draw each client's work from `first_round` on, or in the last rounds."""
    crowded = len(grants.names) > MOST_NAMED
    count = 1 if crowded else _ROUNDS_IN_TIMELINE
    numbers = grants.rounds["round"]
    first = numbers[-count:][0] if first_round is None else first_round
    in_view = (numbers >= first) & (numbers < first + count)
    shown = np.flatnonzero(in_view[grants.round_at])
    if not len(shown):
        return None
    names, row = grants.names, grants.client_at[shown] + 1
    if crowded:
        shown = shown[np.argsort(grants["latency_s"][shown], kind="stable")]
        names = [grants.names[client] for client in grants.client_at[shown]]
        row = np.arange(len(shown)) + 1
    starts_s = grants.rounds["elapsed_s"] - grants.rounds["round_s"]
    starts_s = starts_s - starts_s[in_view][0]
    axes = new_axes(PAGE_IN, rows_height_in(len(names)))
    _draw_work(axes, grants, shown, row, starts_s[grants.round_at[shown]])
    deadlines_s = (starts_s + grants.rounds["deadline_s"])[in_view]
    if np.isfinite(deadlines_s).any():
        axes.vlines(deadlines_s, 0, len(names) + 1, **_DEADLINE)
    axes.vlines(starts_s[in_view], 0, len(names) + 1, color="#777777", linewidth=0.5)
    axes.secondary_xaxis("top").set_xticks(
        starts_s[in_view], [f" round {number:.0f}" for number in numbers[in_view]], ha="left"
    )
    name_rows(axes, names, "quickest first")
    axes.set(xlabel=f"Time since round {first:.0f} began, {clock(run.summary)}", xlim=(0, None))
    axes.grid(visible=False)
    in_units(axes.xaxis, "s")
    legend_above(axes)
    caption = f"What each client did from round {first:.0f} on. Choose another with --round."
    return Plot("timeline", figure_of(axes), caption)


def _draw_work(axes: Axes, grants: Grants, shown: Indices, row: Indices, start_s: Floats) -> None:
    many = len(shown) > 2 * MOST_NAMED and row.max() > MOST_NAMED
    half, end_s = 0.5 if many else 0.36, start_s
    for index, phase in enumerate(_PHASES):
        begin_s, end_s = end_s, end_s + np.nan_to_num(grants[f"{phase}_s"][shown])
        x = np.array([begin_s, end_s, end_s, begin_s])
        y = np.array([row - half, row - half, row + half, row + half])
        if len(boxes := np.array([x, y]).T[end_s > begin_s]):
            bars = PolyCollection(list(boxes), label=phase, **fill_style(index))
            bars.set(linewidth=0 if many else 0.4, antialiased=not many, rasterized=many)
            axes.add_collection(bars)
    given_up_s = start_s + np.fmin(
        grants["latency_s"][shown], grants.rounds["round_s"][grants.round_at[shown]]
    )
    for outcome, marker in _MISSES.items():
        if (missed := grants.outcome[shown] == outcome).any():
            style = {"color": "black", "markerfacecolor": "white", "markersize": 3 if many else 5}
            axes.plot(given_up_s[missed], row[missed], marker, label=outcome, **style)
    axes.autoscale_view()


def latency_prediction(run: Run, grants: Grants) -> Plot | None:
    found = "Simulated" if is_virtual(run.summary) else "Measured"
    predicted_s, latency_s = grants["predicted_s"], grants["latency_s"]
    labels = ("Predicted latency", f"{found} latency")
    return _agreement("latency-prediction", grants, predicted_s, latency_s, labels, "s")


def achieved_rate(run: Run, grants: Grants) -> Plot | None:
    if is_virtual(run.summary):
        return None
    achieved_bps = grants["bits"] / np.where(grants["uplink_s"] > 0, grants["uplink_s"], np.nan)
    labels = ("Granted rate", "Achieved rate")
    return _agreement("achieved-rate", grants, grants["rate_bps"], achieved_bps, labels, "bit/s")


def _agreement(
    name: str, grants: Grants, x: Floats, y: Floats, labels: tuple[str, str], unit: str
) -> Plot | None:
    known = np.flatnonzero((x > 0) & (y > 0) & (grants.outcome == "ok"))
    if not len(known):
        return None
    error = float(np.median(np.abs(y - x)[known] / y[known]))
    shown = np.random.default_rng(0).permutation(known)[:_MOST_POINTS]
    top = 1.06 * max(x[shown].max(), y[shown].max())
    axes = new_axes(height_in=2.7)
    many = len(shown) > MOST_VECTOR_MARKS
    dots = {"markersize": 1.5 if many else 3, "markeredgewidth": 0, "rasterized": many}
    axes.plot(x[shown], y[shown], "o", color=COLOURS[0], alpha=0.55, **dots)
    axes.plot([0, top], [0, top], color="black", linewidth=0.6, label="equal")
    axes.fill_between(
        [0, top], [0, 0.9 * top], [0, 1.1 * top], color="#dddddd", linewidth=0, label="within 10%"
    )
    axes.set(xlabel=labels[0], ylabel=labels[1], xlim=(0, top), ylim=(0, top))
    for axis in (axes.xaxis, axes.yaxis):
        in_units(axis, unit, most_ticks=4)
    legend_above(axes)
    sample = f" A random {len(shown):,} are drawn." if len(shown) < len(known) else ""
    caption = (
        f"{labels[1]} against {labels[0].lower()}, for the {len(known):,} uploads that arrived "
        f"in time. The median difference is {percent(error)}.{sample}"
    )
    return Plot(name, figure_of(axes), caption)
