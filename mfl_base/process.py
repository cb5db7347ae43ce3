"""What every process of a run does around its work: limits, logging and the exit status."""

import logging
import os
import resource
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NoReturn

from mfl_base.errors import InputError, RunError

DONE, FAILED, BAD_INPUT, INTERRUPTED = 0, 1, 2, 130
DISK_FULL = 3
"""The base station's way to say so, as there may be no room for words."""
DISK_FULL_REASON = "The disk is full. Make room, then go on with `mflctl resume`."


_LOG_FORMAT = "%(asctime)s %(levelname)s %(message)s"

KEEP_FREED_MEMORY = {
    "MALLOC_ARENA_MAX": "1",
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(2**29),
}
"""Environment under which glibc reuses the buffers of one round in the next.

By default it hands them back, and faulting them in again costs more than moving the model does.
"""


def use_one_blas_thread() -> None:
    """Call before importing numpy: idle BLAS threads spin on cores that clients need."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


@contextmanager
def logging_to(path: Path, package: str) -> Iterator[None]:
    """Send a package's log to a file for a while, in a process that is not ours to configure."""
    logger, handler = logging.getLogger(package), logging.FileHandler(path, encoding="utf-8")
    handler.setFormatter(logging.Formatter(_LOG_FORMAT))
    logger.setLevel(logging.INFO)
    logger.propagate = False
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        with suppress(OSError):  # a full disk
            handler.close()


def run_part(work: Callable[[], int | None]) -> int:
    """Run a client or a base station, and return its exit status."""
    logging.raiseExceptions = False
    logging.basicConfig(level=logging.INFO, format=_LOG_FORMAT)
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    if 0 < most_files <= 2**30:
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    sys.setswitchinterval(0.001)  # or the thread that computes holds up a message for 5 ms
    try:
        return work() or DONE
    except (InputError, RunError) as error:
        logging.error("%s", error)
        return BAD_INPUT if isinstance(error, InputError) else FAILED
    except KeyboardInterrupt:
        return INTERRUPTED
    except Exception:
        logging.exception("Unexpected error")
        return FAILED


def leave(status: int) -> NoReturn:
    """End at once: tearing torch down takes long, and a thread may still be inside it."""
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)
