"""UCI HAPT's raw signals, cut into half-overlapping windows of the six lasting activities."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mfl_base.errors import InputError
from workloads.datasets.downloads import fetch, mismatch
from workloads.datasets.sources import Arrays, Found, find

ADDRESS = (
    "https://archive.ics.uci.edu/static/public/341/"
    "smartphone+based+recognition+of+human+activities+and+postural+transitions.zip"
)
WINDOWS_SHA256 = "0a0a8969e05319cfd97439bfd9ebfed57e3389dc4da577fa2e5bb93622a740b9"
WINDOW, STEP = 128, 64
ACTIVITIES = ("walking", "upstairs", "downstairs", "sitting", "standing", "laying")
TEST_USERS = (2, 4, 9, 10, 12, 13, 18, 20, 24)
SENSORS = ("acc", "gyro")


def download(folder: Path) -> Arrays:
    archive = fetch(ADDRESS, folder / "hapt.zip")
    arrays = read([archive])
    if checksum(arrays) != WINDOWS_SHA256:
        raise mismatch(archive)
    return arrays


def checksum(arrays: Arrays) -> str:
    parts = (arrays[name].astype("<f2").tobytes() for name in (*SENSORS, "label", "subject"))
    return hashlib.sha256(b"".join(parts)).hexdigest()


def read(sources: Sequence[Path]) -> Arrays:
    segments, signals = None, {}
    pattern = r"labels\.txt|(acc|gyro)_exp(\d+)_user\d+\.txt"
    for found in find(sources, pattern, "HAPT signals (such as RawData/acc_exp01_user01.txt)"):
        if found.name[1]:
            signals[found.name[1].lower(), int(found.name[2])] = _table(found, 3, np.float16)
        else:
            segments = _table(found, 5, np.int64)
    if segments is None:
        raise InputError("This copy of HAPT lacks RawData/labels.txt. Put it beside the signals.")
    rows = []
    for experiment, user, activity, first, last in segments.tolist():
        pair = [signals[key] for name in SENSORS if (key := (name, experiment)) in signals]
        if not pair or not 1 <= activity <= len(ACTIVITIES):
            continue
        if len(pair) < len(SENSORS) or first < 1 or last > min(map(len, pair)):
            raise InputError(
                f"HAPT's experiment {experiment} is labelled from sample {first} to {last}, but "
                "its acc or gyro file is missing or shorter. Download the set again."
            )
        for start in range(first - 1, last - WINDOW + 1, STEP):
            rows.append((*(signal[start : start + WINDOW] for signal in pair), activity - 1, user))
    if not rows:
        raise InputError("This copy of HAPT has no signal file that labels.txt names.")
    columns = map(np.array, zip(*rows, strict=True))
    arrays = dict(zip((*SENSORS, "label", "subject"), columns, strict=True))
    return arrays | {
        "is_test": np.isin(arrays["subject"], TEST_USERS),
        "class_names": np.array(ACTIVITIES),
    }


def _table(found: Found, columns: int, kind: type) -> NDArray[Any]:
    form = f"Each line must be {columns} numbers with spaces between, as in the release."
    lines = found.lines()
    try:
        table = np.loadtxt(lines, kind, ndmin=2) if any(lines) else np.empty((0, 0))
    except ValueError as error:
        raise InputError(f"{found.place}: {str(error).split(';')[0].rstrip('.')}. {form}") from None
    if table.shape[1] != columns or not np.isfinite(table).all():
        raise InputError(f"{found.place}: {form}")
    return table
