"""Where the time of a round goes, and how well it was predicted."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure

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
    Style,
    figure_of,
    fill_style,
    in_units,
    legend_above,
    new_axes,
)
from mflctl.runs import Run

_PHASES = ("download", "compute", "uplink")
_MISSES = {"late": "x", "lost": "o", "rejected": "s"}
_DEADLINE: Style = {"color": "#b00020", "linestyle": "--", "linewidth": 1.0, "label": "deadline"}
_ROUNDS_IN_TIMELINE = 3
_ROUNDING_S = 1e-9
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
    """Draw each client's work in a few rounds from `first_round` on, or in the last ones."""
    crowded = len(grants.names) > MOST_NAMED
    count = 1 if crowded else _ROUNDS_IN_TIMELINE
    start = max(len(run.rounds) - count, 0) if first_round is None else first_round - 1
    in_view = range(len(run.rounds))[start : start + count]
    if not np.isin(grants.round_at, in_view).any():
        return None
    names = grants.names
    figure = Figure(figsize=(PAGE_IN, 0.2 + rows_height_in(len(names))), layout="constrained")
    panels = figure.subplots(1, len(in_view), sharex=True, sharey=True, squeeze=False)[0]
    for axes, index in zip(panels, in_view, strict=True):
        shown = np.flatnonzero(grants.round_at == index)
        row = grants.client_at[shown] + 1
        if crowded:
            shown = shown[np.argsort(grants["latency_s"][shown], kind="stable")]
            names = [grants.names[client] for client in grants.client_at[shown]]
            row = np.arange(len(shown)) + 1
        _draw_work(axes, grants, shown, row, run.rounds[index]["round_s"])
        if (deadline_s := run.rounds[index]["deadline_s"]) is not None:
            axes.axvline(deadline_s, **_DEADLINE)
        axes.set_title(f"Round {run.rounds[index]['round']}")
        axes.grid(visible=False)
    name_rows(panels[0], names, "quickest first")
    longest_s = np.fmax(grants.rounds["round_s"], grants.rounds["deadline_s"])[in_view].max()
    panels[0].set_xlim(0, 1.06 * longest_s or 1)
    in_units(panels[0].xaxis, "s", most_ticks=max(8 // len(in_view), 3))
    figure.supxlabel(f"Time since the round began, {clock(run.summary)}", size="medium")
    legend_above(panels[0])
    return Plot("timeline", figure, "What each client did. Choose the rounds with --round.")


def _draw_work(axes: Axes, grants: Grants, shown: Indices, row: Indices, round_s: float) -> None:
    many = len(shown) > 2 * MOST_NAMED
    half, end_s = 0.5 if many else 0.36, np.zeros(len(shown))
    spans_s = {phase: np.nan_to_num(grants[f"{phase}_s"][shown]) for phase in _PHASES}
    other_s = grants["latency_s"][shown] - sum(spans_s.values())
    spans_s["other"] = np.where(other_s > _ROUNDING_S, other_s, 0)
    for index, (phase, span_s) in enumerate(spans_s.items()):
        begin_s, end_s = end_s, end_s + span_s
        x = np.array([begin_s, end_s, end_s, begin_s])
        y = np.array([row - half, row - half, row + half, row + half])
        if len(boxes := np.array([x, y]).T[end_s > begin_s]):
            bars = PolyCollection(list(boxes), label=phase, **fill_style(index))
            bars.set(linewidth=0 if many else 0.4, antialiased=not many)
            axes.add_collection(bars).set_rasterized(many)
    given_up_s = np.fmin(grants["latency_s"][shown], round_s)
    for outcome, marker in _MISSES.items():
        if (missed := grants.outcome[shown] == outcome).any():
            style: Style = {
                "color": "black",
                "markerfacecolor": "white",
                "markersize": 3 if many else 5,
            }
            axes.plot(given_up_s[missed], row[missed], marker, label=outcome, **style)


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
    dots: Style = {"markersize": 1.5 if many else 3, "markeredgewidth": 0, "rasterized": many}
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
