"""What the page of a single run holds."""

import shlex
from collections.abc import Mapping
from functools import partial
from typing import Any

from bs_server import records
from mfl_base.files import read_text
from mfl_base.units import with_prefix
from mflctl.display.facts import energy_j, facts, is_virtual
from mflctl.display.text import counted, percent
from mflctl.report import energy_plots, radio_plots, time_plots
from mflctl.report.columns import Grants
from mflctl.report.curves import AGAINST, accuracy_curve, curves_figure
from mflctl.report.marks import Plot
from mflctl.report.page import Page
from mflctl.report.tables import Column, Table, save_table
from mflctl.runs import Run

_NOTES_IN_VIEW = 5

joules = partial(with_prefix, unit="J")
seconds = partial(with_prefix, unit="s")


def describe_run(page: Page, run: Run, timeline_round: int | None) -> None:
    topics = facts(run.summary)
    if run.summary["status"] == "running":
        page.notice(
            f"This run had not ended: the plots show {counted(len(run.rounds), 'round')}, and the "
            "totals may lag a little. Run mflctl report again to bring the page up to date."
        )
    elif run.summary["status"] != "completed":
        page.notice(f"This run {'was ' * (run.summary['status'] != 'failed')}{topics['Run'][0]}")
    if "\n" in (reason := run.summary["reason"] or ""):
        page.code(reason)
    for warning in topics.pop("Warning", []):
        page.notice(warning)
    notes = run.summary["notes"]
    page.definitions(topics | {"Notes": notes[:_NOTES_IN_VIEW]})
    if more := notes[_NOTES_IN_VIEW:]:
        with page.folded(counted(len(more), "more note")):
            page.code("\n".join(more))
    if run.rounds:
        page.plots("Accuracy", *_accuracy_plots(run))
        plot_rounds(page, run, timeline_round)
        save_table(_rounds_table(run), page.files, "rounds")
    else:
        page.paragraph("No round has finished, so there is little to plot.")
        page.plots("Radio", radio_plots.cell_map(run, Grants(run)))
    if run.summary["per_client"]:
        page.heading("Clients")
        page.table("clients", _clients_table(run), "Each client's uploads and energy.")
    page.heading("How to repeat this run")
    page.code(repeat_command(run))
    page.paragraph(
        "With the same versions and data, this gives the same model."
        if is_virtual(run.summary)
        else "The settings and channel draws repeat. Measured times differ a little, and with "
        "them the schedule and the model."
    )
    page.definitions({"Started": [run.manifest["started"]], **provenance(run)})
    with page.folded(records.EXPERIMENT):
        page.code(read_text(run.folder / records.EXPERIMENT))


def repeat_command(run: Run) -> str:
    experiment = str(run.folder / records.EXPERIMENT)
    if is_virtual(run.summary):
        return shlex.join(["mflctl", "simulate", experiment])
    return shlex.join(["mflctl", "deploy", experiment, "--backend", run.summary["backend"]])


def provenance(run: Run) -> dict[str, list[str]]:
    def listed(values: Mapping[str, Any]) -> list[str]:
        return [f"{name} {value}" for name, value in values.items() if value is not None]

    return {
        "Versions": [", ".join(listed(run.manifest["versions"]))],
        "Hardware": [", ".join(listed(run.manifest["hardware"]))],
        "Data (SHA-256)": listed(run.manifest["data"]),
    }


def plot_rounds(page: Page, run: Run, timeline_round: int | None) -> None:
    grants = Grants(run)
    page.plots(
        "Timeline",
        time_plots.round_times(run, grants),
        time_plots.timeline(run, grants, timeline_round),
    )
    page.plots(
        "Radio",
        radio_plots.cell_map(run, grants),
        radio_plots.band_split(run, grants),
        radio_plots.grants_by_client(grants),
    )
    page.plots(
        "Energy",
        energy_plots.energy_by_client(run),
        energy_plots.fleet_power(run, grants),
        energy_plots.power_traces(run),
    )
    page.plots(
        "Predicted against " + ("simulated" if is_virtual(run.summary) else "measured"),
        time_plots.latency_prediction(run, grants),
        time_plots.achieved_rate(run, grants),
    )


def _accuracy_plots(run: Run) -> list[Plot]:
    if all(row["accuracy"] is None for row in run.rounds):
        return []
    modalities = run.manifest["modalities"] if len(run.manifest["modalities"]) > 1 else []
    series = {"fused": None} | {f"{name} alone": name for name in modalities}
    plots = []
    for against, name in AGAINST.items():
        curves = {key: [accuracy_curve(run, against, modality)] for key, modality in series.items()}
        figure = curves_figure(curves, against, [run])
        plots.append(Plot(f"accuracy-{name}", figure, f"Test accuracy against {name}."))
    return plots


def _clients_table(run: Run) -> Table:
    columns = [
        Column("client", "Client"),
        Column("modalities", "Modalities"),
        Column("samples", "Samples", str),
        Column("ok", "OK", str),
        Column("late", "Late", str),
        Column("lost", "Lost", str),
        Column("rejected", "Rejected", str),
        Column("compute_j", "Computing", joules),
        Column("radio_j", "Radio", joules),
        Column("idle_j", "Idle", joules),
        Column("energy_j", "Total", joules),
        Column("energy_source", "Source"),
        Column("energy_covers", "Covers"),
    ]
    rows = [
        {**client, "modalities": "+".join(client["modalities"]), "energy_j": energy_j(client)}
        for client in run.summary["per_client"]
    ]
    return Table(columns, rows)


def _rounds_table(run: Run) -> Table:
    columns = [
        Column("round", "Round", str),
        Column("scheduled", "Scheduled", str),
        Column("arrived", "Arrived", str),
        Column("accuracy", "Accuracy", percent),
        Column("loss", "Loss", "{:.3g}".format),
        Column("round_s", "Time", seconds),
        Column("elapsed_s", "Time so far", seconds),
        Column("energy_j", "Energy", joules),
        Column("total_energy_j", "Energy so far", joules),
    ]
    return Table(columns, run.rounds)
