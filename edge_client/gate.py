"""Where a client that started at full speed waits to be throttled from outside.

Its supervisor sends one order a line on standard input, and reads one JSON value a line from
`REPLY_DESCRIPTOR`: first the round time to match (or null) with the most memory that training
took, then a round time for each `MEASURE`. `GO` comes with the share of a core, if there is one.
The input closes when the supervisor dies, and the client then ends too.
"""

import json
import os
import re
import statistics
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

if TYPE_CHECKING:
    from protocol.tensors import Weights
    from workloads.learner import Learner
    from workloads.shard import Shard

MEASURE, GO = "measure", "go"
REPLY_DESCRIPTOR = 4
_WINDOW_S = 1.0
_LONGEST_ROUND_S = 2.0
_FEWEST_SAMPLES = 256
_OVERDRAFT_S = 0.004
"""The kernel may let a quota be overrun by a scheduler tick, and takes that back later."""


def round_timer(
    learner: "Learner", shard: "Shard", weights: "Weights", target_s: float | None
) -> Callable[[], float]:
    """Return a function that times a round's training; a long one is scaled up from a part."""
    from edge_client.profiler import train_on

    held = {modality: weights[modality] for modality in shard.modalities}
    affordable = shard.samples * _LONGEST_ROUND_S / target_s if target_s else 0

    def round_s() -> float:
        started_s = time.perf_counter()
        samples = train_on(learner, shard, held, max(round(affordable), _FEWEST_SAMPLES))
        whole = shard.samples * learner.training.epochs
        return (time.perf_counter() - started_s) * whole / samples

    return round_s


def hold(measure: Callable[[], float], target_s: float | None) -> float | None:
    """Return this client's share of a core, if any, once the supervisor has set it."""
    measure()  # the first step loads code, which would take long under a quota
    _reply([target_s, _peak_mb()])
    while (order := sys.stdin.readline().strip()) == MEASURE:
        _reply(_typical_s(measure))
    word, _, cores = order.partition(" ")
    if word != GO:
        _end_with_input()
    threading.Thread(target=_end_with_input, daemon=True).start()
    return float(cores) if cores else None


def _typical_s(measure: Callable[[], float]) -> float:
    """Rest between rounds, as in a run: a rested container starts with a period's quota in hand."""
    until_s, times_s = time.monotonic() + _WINDOW_S, list[float]()
    while time.monotonic() < until_s or len(times_s) < 3:
        wall_s, cpu_s = time.monotonic(), time.process_time()
        times_s.append(measure())
        slowdown = (time.monotonic() - wall_s) / max(time.process_time() - cpu_s, _OVERDRAFT_S)
        time.sleep(_OVERDRAFT_S * slowdown)
    return statistics.median(times_s)


def _peak_mb() -> float:
    """The peak resident memory, less the libraries' pages, which all containers share."""
    status = Path("/proc/self/status").read_text()
    kib = {name: int(size) for name, size in re.findall(r"(\w+):\s+(\d+) kB", status)}
    return (kib["VmHWM"] - kib["RssFile"]) / 1024


def _reply(value: object) -> None:
    os.write(REPLY_DESCRIPTOR, f"{json.dumps(value)}\n".encode())


def _end_with_input() -> NoReturn:
    while os.read(0, 4096):
        pass
    os._exit(1)
