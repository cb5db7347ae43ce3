"""The parent of the base station and the clients. It ends with the station's exit status.

It imports torch and takes one training step, then forks, so that its children share those pages
and start at once. It never reads anyone's data. A client that gets killed is started again.
"""

import contextlib
import gc
import json
import os
import signal
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NoReturn

import numpy as np

from bs_server import records
from bs_server.plan import PLAN_FILE, Plan
from bs_server.service import run_station
from deploy import children
from deploy.process.orders import ORDERS_FILE, PIDS_FILE, Orders
from edge_client import profiler
from edge_client.startup import run_clients
from mfl_base.files import write_whole
from mfl_base.plugins import use_copied_code
from mfl_base.process import FAILED, leave, run_part
from protocol.tensors import Weights
from workloads.learner import Learner
from workloads.shard import Shard

STATION = "station"


def warm_up(station_bundle: Path) -> tuple[Learner, Weights] | None:
    use_copied_code(station_bundle)
    plan = Plan.model_validate_json((station_bundle / PLAN_FILE).read_bytes())
    blueprint, samples = plan.blueprint, 8
    inputs = {
        name: np.zeros(
            (samples, *shape), np.int64 if name in blueprint.whole_numbers else np.float32
        )
        for name, shape in blueprint.shapes.items()
    }
    try:
        learner = Learner(blueprint, plan.study.training)
        weights = learner.initial_weights(0)
        profiler.train_on(learner, Shard(inputs, np.zeros(samples, np.int64)), weights, samples)
    except Exception:
        return None  # The children meet the same error, and report it under their names.
    return learner, weights


class Host:
    def __init__(self, state_folder: Path, orders: Orders) -> None:
        self._state_folder, self._orders = state_folder, orders
        self._warm = warm_up(Path(orders["station"])) if orders["fork"] else None
        self._starters: dict[int, tuple[Callable[[], int], children.Restarts]] = {}
        """By process number: how to start it again, and whether to."""
        self._known: dict[str, tuple[int, float]] = {}

    def run(self) -> int:
        gc.freeze()
        gc.enable()
        bundle, folder = Path(self._orders["station"]), Path(self._orders["folder"])
        work = partial(run_station, bundle, folder, self._warm[0] if self._warm else None)
        station = self._start([STATION], work, ["bs_server", str(bundle), str(folder)])
        signal.signal(signal.SIGINT, lambda *_: os.kill(station, signal.SIGINT))
        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # the whole group gets it
        for group in self._orders["groups"]:
            start: Callable[[], int] = partial(self._start_clients, group)
            self._starters[start()] = start, children.Restarts()
        while True:
            with contextlib.suppress(OSError):  # a full disk is the station's to report
                write_whole(self._state_folder / PIDS_FILE, json.dumps(self._known))
            pid, status = os.wait()
            code = os.waitstatus_to_exitcode(status)
            if pid == station:
                return code if code >= 0 else 128 - code
            if pid in self._starters:
                start, restarts = self._starters.pop(pid)
                if code < 0 and code != -signal.SIGTERM and restarts.allow_another():
                    self._starters[start()] = start, restarts

    def _start_clients(self, group: list[str]) -> int:
        bundles = [Path(each) for each in group]
        work = partial(run_clients, bundles, self._warm)
        return self._start([bundle.name for bundle in bundles], work, ["edge_client", *group])

    def _start(self, names: list[str], work: Callable[[], int | None], argv: list[str]) -> int:
        name = names[0] if len(names) == 1 else f"{names[0]}-to-{names[-1]}"
        log_path = Path(self._orders["folder"], records.LOGS, f"{name}.log")
        log = os.open(log_path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
        if not self._orders["fork"]:
            outputs = [(os.POSIX_SPAWN_DUP2, log, 1), (os.POSIX_SPAWN_DUP2, log, 2)]
            command = [sys.executable, "-P", "-m", *argv]
            pid = os.posix_spawn(
                command[0], command, os.environ, file_actions=outputs, setsigdef=[signal.SIGTERM]
            )
        elif (pid := os.fork()) == 0:
            _be_child(log, work)
        os.close(log)
        self._known |= dict.fromkeys(names, children.identity(pid))
        return pid


def _be_child(log: int, work: Callable[[], int | None]) -> NoReturn:
    status = FAILED
    try:
        os.dup2(log, 1)
        os.dup2(log, 2)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        status = run_part(work)
    finally:
        leave(status)


def host(state_folder: Path) -> int:
    while not (state_folder / ORDERS_FILE).exists():
        time.sleep(0.002)
    return Host(state_folder, json.loads((state_folder / ORDERS_FILE).read_text())).run()
