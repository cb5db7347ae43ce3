"""Time `simulate` against Flower's simulation engine, and see where its time goes at scale.

    python benchmarks/simulation.py --flower-python FLOWER_ENV/bin/python

The study trains every client in every round on the default task, and evaluates every round. Both
may use all cores. mflctl is timed until its command has ended, Flower until its last round closes.

The breakdown times the whole command, in wall-clock seconds. Start-up ends when the station opens:
imports, reading and dealing the data, and building the clients. Training and evaluation are the
time inside Learner.train and Learner.evaluate, and solving is the sum of solve_s. The rest is
joining, messages, aggregation, records and checkpoints. Exit begins when the station has closed.
The policy `all` runs without the emulated radio, so that every client trains in every round.
"""

import json
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from harness import (
    CORES,
    MFLCTL,
    Figures,
    Job,
    flags,
    interleaved,
    print_results,
    ratios,
    scratch,
    timed_s,
)

_SPANS = "spans.json"
_BREAKDOWN = {
    "total_s": "Total, s",
    "start_s": "Start-up, s",
    "train_s": "Training, s",
    "evaluate_s": "Evaluation, s",
    "solve_s": "Solving, s",
    "rest_s": "Rest, s",
    "exit_s": "Exit, s",
    "outside": "All but training, % of total",
    "outside_open": "All but training, % while open",
    "rest_open": "Solving and rest, % while open",
    "arrived": "Updates a round",
}


def study(clients: int, rounds: int, timeout_s: float) -> Figures:
    from ours import EVERYONE

    from mflctl.runs import load_run

    with scratch() as folder:
        size = ["--clients", clients, "--rounds", rounds, "--out", "run"]
        took_s = timed_s([*MFLCTL, "simulate", *EVERYONE, *size], folder, timeout_s)
        summary = load_run(folder / "run").summary
    accuracy = 100 * summary["accuracy"]["fused"]
    return {"study_s": took_s, "launch_s": summary["launch_s"], "accuracy": accuracy}


def breakdown(policy: str, clients: int, rounds: int, timeout_s: float) -> Figures:
    from ours import EVERYONE

    from mflctl.runs import load_run

    size = ["--clients", clients, "--rounds", rounds, "--out", "run"]
    size += EVERYONE if policy == "all" else ["--policy", policy]
    argv = [sys.executable, Path(__file__).resolve(), "simulate", *size]
    with scratch() as folder, Job(argv, folder, timeout_s) as job:
        total_s = job.finish()
        spans, rows = json.loads((folder / _SPANS).read_text()), load_run(folder / "run").rounds
    spans["start_s"] = spans.pop("opened_s") - job.started_s
    spans["exit_s"] = job.started_s + total_s - spans.pop("closed_s")
    spans["solve_s"] = sum(row["solve_s"] for row in rows)
    rest_s = total_s - sum(spans.values())
    open_s = total_s - spans["start_s"] - spans["exit_s"]
    return spans | {
        "total_s": total_s,
        "rest_s": rest_s,
        "outside": 100 * (1 - spans["train_s"] / total_s),
        "outside_open": 100 * (1 - spans["train_s"] / open_s),
        "rest_open": 100 * (rest_s + spans["solve_s"]) / open_s,
        "arrived": sum(row["arrived"] for row in rows) / len(rows),
    }


def _command_with_timers() -> None:
    """Be the mflctl command, with a stopwatch around training and evaluation."""
    from mfl_base.process import use_one_blas_thread

    use_one_blas_thread()
    from bs_server.session import Session
    from mflctl.cli import main
    from workloads.learner import Learner

    spans = {"train_s": 0.0, "evaluate_s": 0.0}

    def timed(key: str, method: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            started_s = time.perf_counter()
            result = method(*arguments)
            spans[key] += time.perf_counter() - started_s
            return result

        return call

    def run(*arguments: Any, plain: Callable[..., int] = Session.run) -> int:
        spans.update(train_s=0.0, evaluate_s=0.0, opened_s=time.monotonic())
        status = plain(*arguments)
        Path(_SPANS).write_text(json.dumps(spans | {"closed_s": time.monotonic()}))
        return status

    Learner.train = timed("train_s", Learner.train)
    Learner.evaluate = timed("evaluate_s", Learner.evaluate)
    Session.run = run
    main()


def main() -> None:
    import flower

    parser = flags(__doc__, repeats=3)
    parser.add_argument("--flower-python", type=Path, help="without it, only the breakdown runs")
    parser.add_argument("--clients", type=int, default=100, help="in the study")
    parser.add_argument("--many", type=int, default=1000, help="clients in the breakdown")
    parser.add_argument("--rounds", type=int, default=40)
    parser.add_argument("--policies", nargs="*", default=["jcsba", "all"], help="in the breakdown")
    options = parser.parse_args()
    clients, rounds, timeout_s = options.clients, options.rounds, options.timeout_s
    if python := options.flower_python:
        case = "simulation", clients, None, rounds - 1, timeout_s
        measures = {
            "Flower": partial(flower.measure, python, *case),
            "mflctl": partial(study, clients, rounds, timeout_s),
        }
        results = interleaved(measures, options.repeats)
        results["Flower / mflctl (target 3 for the study)"] = ratios(*results.values())
        columns = {"study_s": "Study, s", "launch_s": "First round, s", "accuracy": "Accuracy, %"}
        print_results(f"{clients} clients, {rounds} rounds, {CORES} cores", results, columns)
    if options.policies:
        case = options.many, rounds, timeout_s
        measures = {policy: partial(breakdown, policy, *case) for policy in options.policies}
        title = f"{options.many:,} clients, {rounds} rounds (target: under 10% outside training)"
        print_results(title, interleaved(measures, options.repeats), _BREAKDOWN)


if __name__ == "__main__":
    (_command_with_timers if sys.argv[1:2] == ["simulate"] else main)()
