"""Who spent the energy, and the power drawn over time."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bs_server.records import ClientTotals
from mflctl.display.facts import clock, energy_j
from mflctl.report.columns import MOST_BINS, Columns, Floats, Grants, bins
from mflctl.report.marks import MOST_NAMED, Plot, name_rows, rows_height_in, stack
from mflctl.report.style import (
    COLOURS,
    PAGE_IN,
    figure_of,
    fill_style,
    in_units,
    label,
    legend_above,
    line_style,
    new_axes,
)
from mflctl.runs import Run

ENERGY_FILL = -1
"""Starting here, modelled computing and the radio look as they do in the timeline."""
_MOST_TRACES = 10
_TRACES = {"power_w": "Power (W)", "cpu_load": "CPU load (%)", "temperature_c": "Temperature (°C)"}


def energy_parts_j(clients: Sequence[ClientTotals]) -> dict[str, Floats]:
    """Split each client's energy by what spent it, and by how it is known."""
    columns = Columns(clients)
    source = np.array([client["energy_source"] for client in clients], dtype=str)
    return {
        "computing, partly measured": columns["compute_j"] * (source == "mixed"),
        "computing, measured": columns["compute_j"] * (source == "measured"),
        "computing, modelled": columns["compute_j"] * (source == "modelled"),
        "radio, modelled": columns["radio_j"],
        "idle": np.nan_to_num(columns["idle_j"]),
    }


def bars(names: Sequence[str], layers: Mapping[str, Floats], first_fill: int = 0) -> Axes:
    """Draw a row of stacked bars for each name."""
    axes = new_axes(PAGE_IN, rows_height_in(len(names), most_named=len(names)))
    end = np.zeros(len(names))
    for index, (name, values) in enumerate(layers.items(), first_fill):
        if values.any():
            axes.barh(range(1, len(names) + 1), values, 0.72, end, label=name, **fill_style(index))
            end = end + values
    name_rows(axes, names)
    axes.set_xlim(0, 1.03 * end.max() or 1)
    return axes


def energy_by_client(run: Run) -> Plot | None:
    clients = run.summary["per_client"]
    if not any(map(energy_j, clients)):
        return None
    if len(clients) <= MOST_NAMED:
        axes = bars([client["client"] for client in clients], energy_parts_j(clients), ENERGY_FILL)
        axes.set_xlabel("Energy")
        in_units(axes.xaxis, "J")
    else:
        ranked = sorted(clients, key=energy_j, reverse=True)
        starts, sizes = bins(len(ranked))
        parts_j = {
            name: np.add.reduceat(values, starts) / sizes
            for name, values in energy_parts_j(ranked).items()
        }
        axes = new_axes(PAGE_IN, 2.2)
        stack(axes, np.append(starts, len(ranked)) + 0.5, parts_j, ENERGY_FILL)
        averaged = f" (means over {sizes[0]})" if sizes[0] > 1 else ""
        axes.set(xlabel=f"Clients, most energy first{averaged}", ylabel="Energy", ylim=(0, None))
        in_units(axes.yaxis, "J")
    legend_above(axes)
    caption = "Each client's energy over the run. Uploads that came too late are counted."
    return Plot("energy-by-client", figure_of(axes), caption)


def fleet_power(run: Run, grants: Grants) -> Plot | None:
    spent_j, lasted_s = (grants.binned(grants.rounds[key]) for key in ("energy_j", "round_s"))
    if not np.nansum(spent_j):
        return None
    ends_s = grants.rounds["elapsed_s"][grants.bin_starts + grants.bin_sizes - 1]
    axes = new_axes(PAGE_IN, 1.7)
    power_w = spent_j / np.where(lasted_s > 0, lasted_s, np.nan)
    axes.stairs(power_w, np.append(0, ends_s), baseline=None, color=COLOURS[0], linewidth=1.2)
    axes.set(xlabel=f"Time, {clock(run.summary)}", ylabel="Power, all clients")
    in_units(axes.xaxis, "s")
    axes.set(xlim=(0, None), ylim=(0, 1.1 * np.nanmax(power_w)))
    in_units(axes.yaxis, "W")
    source = "modelled" if run.summary["energy_source"] == "modelled" else "measured and modelled"
    caption = f"The fleet's mean power in each round ({source})." + grants.binning_note()
    return Plot("fleet-power", figure_of(axes), caption)


def power_traces(run: Run) -> Plot | None:
    samples = Columns(run.power)
    keys = [key for key in _TRACES if np.isfinite(samples[key]).any()]
    if not keys:
        return None
    names = sorted({row["client"] for row in run.power})
    client_at, time_s = samples.positions("client", names), samples["elapsed_s"]
    steps = int(min(max(len(samples) // len(names), 1), MOST_BINS))
    edges_s = np.histogram_bin_edges(time_s, steps)
    cell = client_at * steps + np.digitize(time_s, edges_s[1:-1])
    throttled = np.array([bool(row["throttled"]) for row in run.power])
    figure = Figure(figsize=(PAGE_IN, 0.5 + 1.3 * len(keys)), layout="constrained")
    panels = figure.subplots(len(keys), sharex=True, squeeze=False)[:, 0]
    for axes, key in zip(panels, keys, strict=True):
        values = samples[key] * (100 if key == "cpu_load" else 1)
        known = np.isfinite(values)
        counts = np.bincount(cell[known], minlength=len(names) * steps)
        sums = np.bincount(cell[known], values[known], len(names) * steps)
        means = (sums / np.where(counts, counts, np.nan)).reshape(len(names), steps)
        _draw_traces(axes, (edges_s[:-1] + edges_s[1:]) / 2, means, names)
        axes.set_ylabel(_TRACES[key])
        if key != "temperature_c":
            axes.set_ylim(0, 1.08 * np.nanmax(means) or 1)
    if throttled.any():
        at_s = edges_s[np.unique(cell[throttled] % steps)]
        edge = {"transform": panels[0].get_xaxis_transform(), "clip_on": False}
        panels[0].plot(at_s, np.ones(len(at_s)), "k|", label="throttled", **edge)
    panels[-1].set_xlabel(f"Time, {clock(run.summary)}")
    in_units(panels[-1].xaxis, "s")
    legend_above(panels[0])
    caption = (
        f"What the clients reported, as means over {edges_s[1] - edges_s[0]:.2g} s. "
        "Clients behind one meter each show all of its power."
    )
    return Plot("power-traces", figure, caption)


def _draw_traces(axes: Axes, time_s: Floats, values: Floats, names: Sequence[str]) -> None:
    reporting = np.flatnonzero(np.isfinite(values).any(axis=1)).tolist()
    if len(reporting) <= _MOST_TRACES:
        for index in reporting:
            known = np.isfinite(values[index])
            style = line_style(index)
            style.update(linewidth=0.8, markevery=max(int(known.sum()) // 8, 1))
            axes.plot(time_s[known], values[index, known], label=label(names[index]), **style)
        return
    known = np.isfinite(values).any(axis=0)
    low, median, high = np.nanpercentile(values[:, known], [0, 50, 100], axis=0)
    axes.plot(time_s[known], median, color=COLOURS[0], label="median client")
    axes.fill_between(time_s[known], low, high, color="#d5d5d5", label="lowest to highest")
