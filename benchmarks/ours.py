"""Runs mflctl's command as a user does, and measures it from outside."""

import statistics
from collections.abc import Sequence
from pathlib import Path

import psutil
from harness import (
    ENDLESS_ROUNDS,
    MFLCTL,
    Failed,
    Figures,
    Job,
    mean_pss_mb,
    peak_mb,
    scratch,
    time_rounds,
)

from bs_server import records
from deploy.backend import backend_class
from deploy.site import Site
from mflctl.runs import load_run

EVERYONE = ["--policy", "all", "--set", "radio.emulate=false"]
MOSQUITTO = ["--backend", "process", "--set", "broker.kind=mosquitto"]


def workload(weights: int | None) -> list[str]:
    """Give the flags for a payload or, with None, for the default task at full speed."""
    if weights:
        return ["--task", "payload", "--set", f"task.params={weights}"]
    return ["--set", "devices.throttle=false"]


def parts(run: Path) -> dict[str, list[psutil.Process]]:
    """Find the processes of a run that is going, by the names that `mflctl status` shows."""
    found = {}
    for site in Site.all(run):
        for name, state in backend_class(site.backend)(site).parts().items():
            kind, _, which = state.split(",")[0].partition(" ")
            if kind == "process":
                found[name] = [psutil.Process(int(which))]
            elif kind == "container":
                found[name] = _in_container(which)
        if site.backend == "process" and "station" in found:
            found["parent"] = found["station"][0].parents()[:1]
    return found


def _in_container(container: str) -> list[psutil.Process]:
    import docker

    with docker.from_env().api as api:
        top = api.top(container)
    return [psutil.Process(int(row[top["Titles"].index("PID")])) for row in top["Processes"]]


def measure(
    given: Sequence[str], clients: int, weights: int | None, rounds: int, timeout_s: float
) -> Figures:
    return measure_deployed([*given, *workload(weights)], clients, rounds, timeout_s)


def measure_deployed(given: Sequence[str], clients: int, rounds: int, timeout_s: float) -> Figures:
    """Time `rounds` after the first, read memory during later ones, then interrupt the run."""
    with scratch() as folder:
        out = folder / "run"
        size = ["--clients", clients, "--rounds", ENDLESS_ROUNDS]
        with Job([*MFLCTL, "deploy", *given, *size, "--out", out], folder, timeout_s) as job:
            figures = time_rounds(job, out / records.ROUNDS, rounds)
            found = parts(out)
            if "station" not in found:
                raise job.failure("the station ended")
            figures["station_mb"] = peak_mb(found.pop("station"))
            figures["broker_mb"] = peak_mb(found.pop("broker"))
            fleet = {process for group in found.values() for process in group}
            figures["client_mb"] = mean_pss_mb(lambda: fleet, figures["wall_ms"] / 1e3) / clients
            figures["processes"] = len(fleet) - ("parent" in found)
        run = load_run(out)
        timed = run.rounds[1 : rounds + 1]
        if "all" in given and any(row["arrived"] < clients for row in timed):
            raise Failed(f"only {min(row['arrived'] for row in timed)} updates came in a round")
        bits = sum(row["bits"] or 0 for row in run.clients if 1 < row["round"] <= rounds + 1)
        figures["moved_mb"] = 2 * bits / 8e6 / rounds
        figures["arrived"] = statistics.mean(row["arrived"] for row in timed)
        figures["round_ms"] = 1e3 * statistics.median(row["round_s"] for row in timed)
        if (accuracy := timed[-1]["accuracy"]) is not None:
            figures["accuracy"] = 100 * accuracy
        return figures
