"""The processes that a run starts on this machine, and making sure that none outlives it."""

import contextlib
import json
import os
import signal
import subprocess
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import psutil

from mfl_base.files import write_whole
from mfl_base.process import KEEP_FREED_MEMORY

# Standard input is a pipe that closes when the supervisor dies, however it dies. A subshell waits
# for that and ends the process group, while the program takes the shell's place.
_ON_A_LIFELINE = 'exec 3<&0; (read -r _ <&3; kill -TERM 0) & exec "$@" </dev/null 3<&-'
_MOST_RESTARTS_IN_A_ROW = 3
_SETTLED_S = 10.0
_started: dict[int, "subprocess.Popen[bytes]"] = {}


def spawn(
    state_folder: Path, role: str, argv: Sequence[str], log_path: Path
) -> "subprocess.Popen[bytes]":
    """Start `argv` in a session of its own, in place of any earlier process with that role."""
    stop(state_folder, role)
    with log_path.open("ab") as log:
        child = subprocess.Popen(
            ["/bin/sh", "-c", _ON_A_LIFELINE, "sh", *map(str, argv)],
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=subprocess.STDOUT,
            env=KEEP_FREED_MEMORY | os.environ,
            start_new_session=True,
        )
    _started[child.pid] = child
    write_whole(state_folder / f"{role}.child", json.dumps(identity(child.pid)))
    return child


class Restarts:
    """Whether a client that was killed gets another life: not if it keeps dying young."""

    def __init__(self) -> None:
        self._in_a_row, self._started_s = 0, time.monotonic()

    def allow_another(self) -> bool:
        now_s = time.monotonic()
        self._in_a_row = self._in_a_row + 1 if now_s - self._started_s < _SETTLED_S else 1
        self._started_s = now_s
        return self._in_a_row <= _MOST_RESTARTS_IN_A_ROW


def identity(pid: int) -> tuple[int, float]:
    """Tell a process from a later one with its number, even if the wall clock is set meanwhile."""
    booted_s = psutil.boot_time()
    return pid, psutil.Process(pid).create_time() - booted_s


def is_running(known: Sequence[float]) -> bool:
    try:
        pid, started_s = identity(int(known[0]))
        return abs(started_s - known[1]) < 2 and _is_live(psutil.Process(pid))
    except psutil.Error:
        return False


def stop(state_folder: Path, role: str = "*") -> None:
    """Kill the recorded processes and all that they forked. Safe to repeat."""
    for record in state_folder.glob(f"{role}.child"):
        known = json.loads(record.read_text())
        child = _started.pop(known[0], None)
        if child or is_running(known):
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(known[0], signal.SIGKILL)
            give_up_s = time.monotonic() + 10
            while any(_group(known[0])) and time.monotonic() < give_up_s:
                time.sleep(0.01)
        if child:
            child.communicate()
        record.unlink(missing_ok=True)


def _group(leader: int) -> Iterator[int]:
    for pid in psutil.pids():
        with contextlib.suppress(psutil.Error, OSError):
            if os.getpgid(pid) == leader and _is_live(psutil.Process(pid)):
                yield pid


def _is_live(process: psutil.Process) -> bool:
    return process.status() != psutil.STATUS_ZOMBIE
