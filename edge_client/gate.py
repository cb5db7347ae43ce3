"""Where a client that started at full speed waits to be throttled from outside.

Its supervisor sends one order a line on standard input, and reads one JSON value a line from
`REPLY_DESCRIPTOR`: first the round time to match (or null) with the most memory that training
took, then a round time for each `MEASURE`. The input closes when the supervisor dies, and the
client then ends too.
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
from typing import NoReturn

MEASURE, GO = "measure", "go"
REPLY_DESCRIPTOR = 4
_WINDOW_S = 0.5
"""Many scheduler ticks and quota periods, since the kernel enforces a quota only on average."""


def hold(measure: Callable[[], float], target_s: float | None) -> None:
    """Return once the supervisor has set this client's quota."""
    measure()  # the first step loads code, which would take long under a quota
    _reply([target_s, _peak_mb()])
    while (order := sys.stdin.readline().strip()) == MEASURE:
        _reply(_mean_s(measure))
    if order != GO:
        _end_with_input()
    threading.Thread(target=_end_with_input, daemon=True).start()


def _mean_s(measure: Callable[[], float]) -> float:
    until_s, times_s = time.monotonic() + _WINDOW_S, [measure()]
    while time.monotonic() < until_s:
        times_s.append(measure())
    return statistics.fmean(times_s)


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
