"""Carries a comparison out: simulated runs side by side, deployed ones in turn."""

import signal
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from bs_server.policies.seam import Policy
from bs_server.recording.summary_file import read_summary
from bs_server.settings import StopSettings
from deploy.devices import host_cores
from mfl_base.errors import InputError, RunError
from mfl_base.settings import tidy_key, validated
from mflctl.comparison import folder as folders
from mflctl.comparison import workers
from mflctl.comparison.job import Job, Outcome, attempt
from mflctl.comparison.planning import Step, lay_out
from mflctl.comparison.results import Comparison, Plan, load_comparison
from mflctl.display.text import percent, printable
from mflctl.running import PathLike
from mflctl.runs import load_run
from workloads.task import Task

TABLE = "comparison.csv"
RUN_TABLE = "runs.csv"
_CALIBRATED = (("radio", "deadline_s"), ("radio", "bandwidth_hz"), ("energy", "budget_j"))
_NO_BEARING_ON_CALIBRATION = ("policy", "aggregator", "stop", "rounds")


class RunsFailed(RunError):
    """Some runs failed. The others were done, and `comparison` has their statistics."""

    def __init__(self, comparison: Comparison, errors: Mapping[str, str]) -> None:
        name, error = next(iter(errors.items()))
        super().__init__(
            f"{len(errors)} of {len(comparison.plan.runs)} runs failed; with the same --out they "
            f"are tried again. The first was {name}: {error}"
        )
        self.comparison = comparison


def stop_on_signals() -> None:
    """For a command: end in order on Ctrl-C or `kill`, even if a shell started it ignoring them."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)


def compare(
    experiment: PathLike | None = None,
    *,
    policies: Sequence[str | type[Policy]] | None = None,
    seeds: int | Iterable[int] = 5,
    vary: Mapping[str, Sequence[Any]] | None = None,
    clients: int | None = None,
    rounds: int | None = None,
    task: PathLike | type[Task] | None = None,
    out: PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    target_accuracy: float | str | None = None,
    deploy: bool = False,
    backend: str | None = None,
    inventory: PathLike | None = None,
    jobs: int | None = None,
    progress: bool = True,
) -> Comparison:
    """Run every policy with every seed and every combination of the values in `vary`.

    `seeds` is a count, or the seeds themselves. Differences are taken from the first policy. With
    the `out` of an earlier call, only what is missing is run. `backend` or `inventory` implies
    `deploy`. Raises `InputError` for bad input, and `RunError` at the end if any run failed.
    """
    deploy = deploy or backend is not None or inventory is not None
    if jobs is not None and (jobs < 1 or (deploy and jobs > 1)):
        raise InputError("--jobs must be at least 1; deployed runs go one at a time.")
    flags = {"clients": clients, "rounds": rounds, "task": task}
    flags |= {"deploy.backend": backend, "deploy.inventory": inventory}
    given = {**(settings or {}), **{key: flag for key, flag in flags.items() if flag is not None}}
    file = None if experiment is None else Path(experiment)
    steps = lay_out(file, given, policies, seeds, vary or {}, deploy)
    target = validated(StopSettings, {"accuracy": target_accuracy}, "--target").accuracy
    stops = {step.experiment.stop.accuracy for step in steps}
    plan = Plan(
        target_accuracy=target or (stops.pop() if len(stops) == 1 else None),
        runs=[step.planned for step in steps],
    )
    with folders.claimed(None if out is None else Path(out).expanduser(), plan) as folder:
        tally = _Tally(folder, steps, progress)
        try:
            if deploy:
                _deploy_in_turn(tally)
            else:
                _simulate(tally, jobs or host_cores())
        except KeyboardInterrupt:
            tally.say(f"Interrupted. The same command with --out {folder} goes on from here.")
            raise
        comparison = load_comparison(folder)
        folders.write_rows(folder / TABLE, comparison.table)
        folders.write_rows(folder / RUN_TABLE, comparison.run_table)
    if tally.errors:
        raise RunsFailed(comparison, tally.errors)
    return comparison


class _Tally:
    """What is left to do, and how the runs so far have ended."""

    def __init__(self, folder: Path, steps: list[Step], progress: bool) -> None:
        self.folder, self.steps, self.progress = folder, steps, progress
        left = [step for step in steps if folders.status(self.place(step)) != "completed"]
        # Seed by seed, so that a part of the study is balanced and drift meets all policies alike.
        self.left = sorted(left, key=lambda step: step.planned.seed)
        self.count = len(steps) - len(left)
        self.errors: dict[str, str] = {}
        self.say(f"Runs to do: {len(left)} of {len(steps)}, in {folder}")

    def place(self, step: Step) -> Path:
        return self.folder / step.planned.folder

    def job(self, step: Step) -> Job:
        return Job(
            name=f"{step.planned.label}, seed {step.planned.seed}",
            folder=str(self.place(step)),
            settings=step.experiment.model_dump(mode="json", exclude_unset=True),
        )

    def say(self, line: str) -> None:
        if self.progress:
            print(printable(line), file=sys.stderr, flush=True)

    def ended(self, job: Job, outcome: Outcome) -> None:
        if outcome.is_bad_input:
            raise InputError(f"{job.name}: {outcome.error}")
        self.count += 1
        if outcome.error is None:
            result = percent(read_summary(Path(job.folder))["accuracy"].get("fused"))
        else:
            self.errors[job.name], result = outcome.error, "failed"
        self.say(f"[{self.count}/{len(self.steps)}] {job.name}: {result}")


def _simulate(tally: _Tally, cores: int) -> None:
    jobs = [tally.job(step) for step in tally.left]
    # A class from the caller's script or notebook exists in this process alone.
    is_local = any(
        section.name.startswith("__main__:")
        for _, each in tally.left
        for section in (each.policy, each.task, each.aggregator)
    )
    if is_local or min(cores, len(jobs)) <= 1:
        for job in jobs:
            tally.ended(job, attempt(job))
    else:
        log = tally.folder / workers.LOG
        workers.run_side_by_side(jobs, min(cores, len(jobs)), log, tally.ended)


def _deploy_in_turn(tally: _Tally) -> None:
    for step in tally.left:
        job = tally.job(step).model_copy(update={"deployed": True, "progress": tally.progress})
        begun = [other for other in tally.steps if folders.status(tally.place(other))]
        if begun and step.experiment.deploy.backend == "auto":
            backend = load_run(tally.place(begun[0])).manifest["backend"]
            job.settings.setdefault("deploy", {})["backend"] = backend
        alike = (other for other in begun if _fleet(other) == _fleet(step))
        runs = (load_run(tally.place(other)) for other in alike)
        if first := next((run for run in runs if run.rounds), None):
            for section, key in _CALIBRATED:
                table = job.settings.setdefault(section, {})
                table[key] = table.get(key) or first.experiment[section].get(key)
        tally.say(f"Deploying {job.name}")
        tally.ended(job, attempt(job))


def _fleet(step: Step) -> dict[str, Any]:
    """Runs that agree in this share one calibration."""
    return {
        key: value
        for key, value in step.planned.variant.items()
        if tidy_key(key).partition(".")[0] not in _NO_BEARING_ON_CALIBRATION
    }
