"""Simulates runs side by side.

A fresh process imports torch once and forks a worker for each core, so nothing of the caller is
imported again or forked: a notebook works, and so does a script with no `__main__` guard.
"""

import contextlib
import json
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from deploy import children
from mfl_base.files import write_whole
from mflctl.comparison.job import Job, Outcome, attempt

LOG = "workers.log"
_GRACE_S = 10
_POLL_S = 0.05


def run_side_by_side(
    jobs: Sequence[Job], workers: int, log: Path, ended: Callable[[Job, Outcome], None]
) -> None:
    """Call `ended` as each job ends. However this returns, no worker is left."""
    with tempfile.TemporaryDirectory(prefix="mflctl-") as name:
        desk = Path(name)
        order = {"path": sys.path, "workers": workers, "jobs": [job.model_dump() for job in jobs]}
        (desk / "order.json").write_text(json.dumps(order))
        leader = children.spawn(desk, "workers", [sys.executable, "-P", "-m", __name__, name], log)
        waiting = dict(enumerate(jobs))
        try:
            while waiting:
                is_over = leader.poll() is not None
                for file in sorted(desk.glob("[0-9]*.outcome")):
                    ended(
                        waiting.pop(int(file.stem)), Outcome.model_validate_json(file.read_text())
                    )
                    file.unlink()
                if is_over:
                    break
                time.sleep(_POLL_S)
        finally:
            _stop(leader, desk, _GRACE_S if waiting else 0)
            if not log.stat().st_size:
                log.unlink()
        for job in waiting.values():
            cause = "Its worker died. If memory ran out, lower --jobs."
            ended(job, Outcome(error=cause + (f" See {log}." if log.exists() else "")))


def _stop(leader: "subprocess.Popen[bytes]", desk: Path, grace_s: float) -> None:
    """Runs in progress get a moment to write their checkpoints."""
    try:
        with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
            if grace_s and leader.poll() is None:
                os.killpg(leader.pid, signal.SIGTERM)
                leader.wait(grace_s)
    finally:
        children.stop(desk)


def _work(desk: Path, jobs: Sequence[Job]) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt):
        for index, job in enumerate(jobs):
            try:
                (desk / f"{index}.claimed").mkdir()
            except FileExistsError:
                continue
            write_whole(desk / f"{index}.outcome", attempt(job).model_dump_json())


def _lead(desk: Path) -> None:
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")
    order = json.loads((desk / "order.json").read_text())
    sys.path += [place for place in order["path"] if place not in sys.path]
    jobs = [Job.model_validate(job) for job in order["jobs"]]
    import deploy.simulated  # noqa: F401 - with torch, once for all workers

    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    fork = multiprocessing.get_context("fork")
    workers = [fork.Process(target=_work, args=(desk, jobs)) for _ in range(order["workers"])]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    os._exit(0)


if __name__ == "__main__":
    _lead(Path(sys.argv[1]))
