"""Starting and resuming runs: the functions behind both the commands and the Python API."""

import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bs_server import records
from deploy.backend import clear_away, lasting_backend
from deploy.experiment import Experiment
from deploy.site import Site
from mfl_base.errors import InputError, RunError
from mflctl import run_folder
from mflctl.experiment_file import load_experiment
from mflctl.runs import Run, load_run
from mflctl.supervisor import SIMULATED, Supervisor, choose_backend, plan_launch

if TYPE_CHECKING:
    from bs_server.policies.seam import Policy
    from workloads.task import Task

PathLike = str | os.PathLike[str]


def simulate(
    experiment: PathLike | None = None,
    *,
    clients: int | None = None,
    rounds: int | None = None,
    policy: "str | type[Policy] | None" = None,
    task: "PathLike | type[Task] | None" = None,
    seed: int | None = None,
    out: PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    progress: bool = True,
) -> Run:
    """Run an experiment in virtual time, in this process.

    `settings` takes any setting by its dotted name, as in `{"radio.deadline_s": "20 ms"}`.
    Raises `InputError` for bad input and `RunError` if the run fails.
    """
    flags = {"clients": clients, "rounds": rounds, "policy": policy, "task": task, "seed": seed}
    return _succeeded(start(experiment, flags, settings, out, virtual=True, show=progress))


def deploy(
    experiment: PathLike | None = None,
    *,
    clients: int | None = None,
    rounds: int | None = None,
    policy: "str | type[Policy] | None" = None,
    task: "PathLike | type[Task] | None" = None,
    seed: int | None = None,
    out: PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    backend: str | None = None,
    inventory: PathLike | None = None,
    progress: bool = True,
) -> Run:
    """Run an experiment in wall-clock time, over MQTT. The rest is as for `simulate`."""
    flags = {"clients": clients, "rounds": rounds, "policy": policy, "task": task, "seed": seed}
    flags |= {"deploy.backend": backend, "deploy.inventory": inventory}
    return _succeeded(start(experiment, flags, settings, out, virtual=False, show=progress))


def resume(folder: PathLike, *, rounds: int | None = None, progress: bool = True) -> Run:
    """Go on with a run from its checkpoint, up to its own number of rounds or to `rounds`."""
    return _succeeded(go_on(Path(folder), rounds, show=progress))


def start(
    file: PathLike | None,
    flags: Mapping[str, Any],
    settings: Mapping[str, Any] | None,
    out: PathLike | None,
    *,
    virtual: bool,
    show: bool,
    started_s: float | None = None,
) -> Run:
    """Carry a new run out, and return it however it ended. Flags that are None are not given."""
    started_s = time.monotonic() if started_s is None else started_s
    experiment = _experiment(file, flags, settings)
    if experiment.tensorboard:
        from mflctl.display.scalars import check_tensorboard

        check_tensorboard()
    with run_folder.claimed(None if out is None else Path(out).expanduser(), experiment) as folder:
        backend = SIMULATED if virtual else choose_backend(experiment, show=show)
        Supervisor(experiment, folder, backend, started_s, show=show).run()
    return load_run(folder)


def preview(
    file: PathLike | None, flags: Mapping[str, Any], settings: Mapping[str, Any] | None
) -> str:
    """Return what a new run would create, and create nothing."""
    experiment = _experiment(file, flags, settings)
    site = Site("preview", Path(), experiment.deploy.backend)
    backend = lasting_backend(site)
    if backend is None:
        raise InputError("--dry-run prints a cluster's manifests. Add --backend kubernetes.")
    return backend.preview(plan_launch(site, experiment, backend))


def go_on(folder: Path, rounds: int | None, *, show: bool) -> Run:
    started_s, run = time.monotonic(), load_run(folder)
    folder = run.folder.resolve()
    for site in Site.all(folder):
        if site.supervised:
            raise InputError(f"{folder} is still running. `mflctl down` stops it.")
        lasting = lasting_backend(site)
        is_there = lasting is not None and lasting.fetch()
        run = load_run(folder)
        _rounds_done(run, rounds)
        unchanged = rounds in (None, run.experiment["rounds"])
        if is_there and unchanged and run.summary["status"] in ("running", "completed"):
            experiment = load_experiment(folder / records.EXPERIMENT)
            Supervisor(experiment, folder, site.backend, started_s, show=show).run(site)
            return load_run(folder)
        clear_away(site)
        run = load_run(folder)
    done = _rounds_done(run, rounds)
    if run.summary["status"] == "completed" and (rounds or done) == done:
        return run
    backend = run.manifest["backend"]
    changes: dict[str, Any] = {} if rounds is None else {"rounds": rounds}
    changes |= {} if backend == SIMULATED else {"deploy.backend": backend}
    experiment = load_experiment(folder / records.EXPERIMENT, changes)
    if backend != SIMULATED:
        choose_backend(experiment, show=show)
    (folder / records.LOGS).mkdir(exist_ok=True)
    Supervisor(experiment, folder, backend, started_s, show=show).run()
    return load_run(folder)


def _experiment(
    file: PathLike | None, flags: Mapping[str, Any], settings: Mapping[str, Any] | None
) -> Experiment:
    given = {**(settings or {}), **{key: flag for key, flag in flags.items() if flag is not None}}
    return load_experiment(None if file is None else Path(file), given)


def _rounds_done(run: Run, wanted: int | None) -> int:
    done = len(run.rounds)
    if wanted is not None and wanted < done:
        raise InputError(f"This run has done {done} rounds already; --rounds cannot be fewer.")
    return done


def _succeeded(run: Run) -> Run:
    if run.summary["status"] == "interrupted":
        raise KeyboardInterrupt
    if run.summary["status"] != "completed":
        raise RunError(f"{run.summary['reason']}\nWhat was recorded is in {run.folder}.")
    return run
