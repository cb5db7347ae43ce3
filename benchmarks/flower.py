"""Measures Flower from outside, in namespaces where it has only loopback and outlives nothing.

Flower is given its shards ready-made, while mflctl's launch includes reading and dealing the data.
"""

import itertools
import json
import os
import signal
import statistics
from pathlib import Path

import psutil
from harness import HERE, Figures, Job, family, mean_pss_mb, peak_mb, scratch, time_rounds

from workloads.prepare import prepare
from workloads.settings import DataSettings, TaskSettings

_ISOLATED = [
    *["unshare", "--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"],
    *["sh", "-c", 'PATH="$PATH:/usr/sbin:/sbin" ip link set lo up && exec "$@"', "sh"],
]
_SETTINGS = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
    "FLWR_LOG_LEVEL": "ERROR",
    "FLWR_SUPEREXEC_TASK_POLL_INTERVAL": "0.5",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on Linux too: take loopback, and seek no route
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
}
_POLL_S = {"grpc": None, "superlink": 0.2, "simulation": 0.01}


def _write_study(folder: Path, mode: str, clients: int, weights: int | None) -> None:
    study = {"clients": clients, "weights": weights, "poll_s": _POLL_S[mode]}
    study["modalities"] = ["payload"]
    if not weights:
        prepared = prepare(TaskSettings(), DataSettings(), clients, seed=0)
        for name, shard in [*enumerate(prepared.shards), ("test", prepared.test)]:
            shard.save(folder / f"{name}.shard")
        study["blueprint"] = prepared.blueprint.model_dump(mode="json")
        study["modalities"] = prepared.blueprint.modalities
    (folder / "study.json").write_text(json.dumps(study))
    # Without this file in HOME, Ray asks cloud metadata services where it is, statistics on or off.
    (folder / "ray_bootstrap_config.yaml").write_text("{}")


def _sides(job: Job, mode: str) -> tuple[list[psutil.Process], list[psutil.Process]]:
    """Return the server's processes and the clients', which under simulation are Ray's."""
    everyone = family(job.process)
    if len(everyone) < 2:
        raise job.failure("ended")
    _, first, *others = everyone
    if mode != "superlink":
        return [first], others
    nodes = [each for each in first.children() if each.name().startswith("flower-supern")]
    fleet = [member for node in nodes for member in family(node)]
    return [each for each in others if each not in fleet], fleet


def measure(
    python: Path, mode: str, clients: int, weights: int | None, rounds: int, timeout_s: float
) -> Figures:
    """Time `rounds` after the first, and read memory during later ones."""
    python = python.absolute()
    with scratch() as folder:
        _write_study(folder, mode, clients, weights)
        env = _SETTINGS | dict.fromkeys(("BENCH_STUDY", "HOME", "RAY_TMPDIR"), str(folder))
        env |= {
            "FLWR_HOME": str(folder / "flwr"),
            "PATH": f"{python.parent}:{os.environ['PATH']}",
            "PYTHONPATH": str(HERE.parent),
        }
        argv = [*_ISOLATED, python, HERE / "flower_modes.py", mode, clients]
        with Job(argv, folder, timeout_s, env, stop=signal.SIGKILL) as job:
            figures = time_rounds(job, folder / "rounds.jsonl", rounds)
            figures["station_mb"] = peak_mb(_sides(job, mode)[0])
            fleet_mb = mean_pss_mb(lambda: _sides(job, mode)[1], figures["wall_ms"] / 1e3)
        lines = (folder / "rounds.jsonl").read_text().splitlines()[: rounds + 1]
    rows = [json.loads(line) for line in lines]
    gaps_s = [after["closed_s"] - before["closed_s"] for before, after in itertools.pairwise(rows)]
    figures["round_ms"] = 1e3 * statistics.median(gaps_s)
    figures["client_mb"] = fleet_mb / clients
    figures["study_s"] = rows[-1]["closed_s"] - job.started_s
    return figures | ({} if weights else {"accuracy": 100 * rows[-1]["accuracy"]})
