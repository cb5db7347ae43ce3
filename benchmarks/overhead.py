"""Measure what a round, a launch and a client cost in mflctl and in Flower, taking turns.

    python benchmarks/overhead.py --flower-python FLOWER_ENV/bin/python

A case is CLIENTSxWEIGHTS, which moves weights and trains nothing, or CLIENTSxtrain, the default
task with the same shards, local steps and evaluation of every round in both systems.

Launch runs from starting the command until the first round is on disk. Of the rounds that follow,
"round" is the median: rounds.jsonl's round_s for mflctl, and from close to close for Flower. "Wall
per round" is their mean by the harness's own clock, so it includes what mflctl records and
evaluates beside the rounds. Memory is read during later rounds. A client's is the fleet's PSS over
the clients, with mflctl's shared parent or Ray's processes; a peak is the kernel's peak RSS,
summed over SuperLink's processes. Docker's engine and shims are not counted.
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path

import floor
import flower
import ours
import psutil
from harness import CORES, Figures, flags, interleaved, print_table, ratios, spread

SYSTEMS = {
    "grpc": "Flower, gRPC",
    "mosquitto": "mflctl, Mosquitto",
    "default": "mflctl, all defaults",
    "floor": "Mosquitto alone",
    "amqtt": "mflctl, amqtt",
    "docker": "mflctl, Docker",
    "simulation": "Flower, simulation",
    "superlink": "Flower, SuperLink",
}
CASES = [f"{clients}x{size}" for clients in (10, 50) for size in (35000, 10**6, 12 * 10**6)]
ROWS = {
    "round_ms": ("Round, ms", "0.5"),
    "wall_ms": ("Wall per round, ms", "0.5"),
    "launch_s": ("Launch, s", "0.33"),
    "client_mb": ("Memory per client, MB", "0.25"),
    "station_mb": ("Station's peak, MB", ""),
    "broker_mb": ("Broker's peak, MB", ""),
    "accuracy": ("Accuracy, %", ""),
}
_OUR_FLAGS = {
    "mosquitto": ours.MOSQUITTO,
    "amqtt": ["--backend", "process", "--set", "broker.kind=amqtt"],
    "docker": ["--backend", "docker"],
}
_NEEDS = {"grpc": (240, 7), "superlink": (450, 7), "simulation": (0, 5), "docker": (180, 4)}
"""Roughly, for each client over all processes: MB without a model, and copies of the model."""


def _obstacle(system: str, clients: int, weights: int | None) -> str | None:
    base_mb, copies = _NEEDS.get(system, (30, 4))
    need_gb = clients * (base_mb + copies * 4e-6 * (weights or 0)) / 1e3
    free_gb = psutil.virtual_memory().available / 1e9
    if need_gb > 0.85 * free_gb:
        return f"it would need about {need_gb:.0f} GB, and {free_gb:.0f} GB are available"
    return None


def _rounds(system: str, clients: int, weights: int | None) -> int:
    if system == "superlink":  # it starts a process for every client in every round
        return 2
    return min(max(200_000_000 // (clients * (weights or 500_000)), 3), 100)


def _measure(
    system: str, clients: int, weights: int | None, options: argparse.Namespace
) -> Callable[[], Figures]:
    rounds = options.rounds or _rounds(system, clients, weights)
    case = clients, weights, rounds, options.timeout_s
    if system == "default":
        return partial(_all_defaults, clients, options.timeout_s)
    if system in _OUR_FLAGS:
        return partial(ours.measure, [*_OUR_FLAGS[system], *ours.EVERYONE], *case)
    if system == "floor":
        return partial(floor.measure, *case)
    return partial(flower.measure, options.flower_python, system, *case)


def _all_defaults(clients: int, timeout_s: float) -> Figures:
    """Its rounds last as long as the emulated radio and devices say, so they are left out."""
    figures = ours.measure_deployed(["--backend", "process"], clients, 3, timeout_s)
    return {key: figures[key] for key in ("launch_s", "client_mb", "station_mb", "broker_mb")}


def run_case(case: str, options: argparse.Namespace) -> None:
    count, size = case.split("x")
    clients, weights = int(count), None if size == "train" else int(float(size))
    apt = [each for each in options.systems if each != ("default" if weights else "floor")]
    skipped = {each: why for each in apt if (why := _obstacle(each, clients, weights))}
    measures = {
        each: _measure(each, clients, weights, options) for each in apt if each not in skipped
    }
    results = interleaved(measures, options.repeats)
    title = f"{clients} clients, " + (f"{weights:,} weights" if weights else "the default task")
    columns = {SYSTEMS[system]: runs for system, runs in results.items()}
    for system, over in [("mosquitto", "grpc"), ("default", "grpc"), ("mosquitto", "floor")]:
        if system in results and over in results:
            columns[f"{SYSTEMS[system]} / {SYSTEMS[over]}"] = ratios(results[system], results[over])
    rows = (
        [heading, *(spread(runs, key) for runs in columns.values()), target]
        for key, (heading, target) in ROWS.items()
        if key != "accuracy" or not weights
    )
    print_table(f"{title}, {CORES} cores", ["", *columns, "Target over gRPC"], rows)
    for system, why in skipped.items():
        print(f"\nSkipped {SYSTEMS[system]}: {why}.", flush=True)


if __name__ == "__main__":
    parser = flags(__doc__, repeats=3)
    parser.add_argument("--flower-python", type=Path, help="the Python that has Flower")
    parser.add_argument("--cases", nargs="+", default=[*CASES, "10xtrain"])
    parser.add_argument("--systems", nargs="+", choices=SYSTEMS, default=list(SYSTEMS))
    parser.add_argument("--rounds", type=int, help="timed rounds; unset, 3 to 100 by size")
    chosen = parser.parse_args()
    if not chosen.flower_python and {"grpc", "superlink", "simulation"} & set(chosen.systems):
        parser.error("give --flower-python, or --systems without Flower's")
    for each_case in chosen.cases:
        run_case(each_case, chosen)
