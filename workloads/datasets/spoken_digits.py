"""The Free Spoken Digit Dataset, each recording paired with an MNIST image of its digit."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from mfl_base.errors import InputError
from workloads.datasets.audio import mfcc
from workloads.datasets.downloads import fetch, mismatch
from workloads.datasets.sources import Arrays, Found, find

ADDRESS = (
    "https://github.com/Jakobovski/free-spoken-digit-dataset/archive/"
    "26eb9aaf76e81b692f806f9140c2d2777410d7a1.tar.gz"
)
CONTENT_SHA256 = "785339f71d0b6135255dedb18ad7d4ffd064c47f58940c1489407a0e278b5322"
"""Of the recordings in order of digit, speaker and take; the archive's own bytes may change."""
FRAMES = 24
TEST_TAKES = 5


def download(folder: Path, mnist: Arrays) -> Arrays:
    archive = fetch(ADDRESS, folder / "recordings.tar.gz")
    recordings = _recordings([archive], "recordings/")
    content = b"".join(found.content for found in recordings.values())
    if hashlib.sha256(content).hexdigest() != CONTENT_SHA256:
        raise mismatch(archive)
    return _paired(recordings, mnist)


def read(sources: Sequence[Path], mnist: Arrays) -> Arrays:
    return _paired(_recordings(sources), mnist)


def _recordings(sources: Sequence[Path], folder: str = "") -> dict[tuple[int, str, int], Found]:
    files = find(sources, folder + r"(\d)_([a-z]+)_(\d+)\.wav", "recordings (such as 7_theo_0.wav)")
    named = {(int(wav.name[1]), wav.name[2].lower(), int(wav.name[3])): wav for wav in files}
    return dict(sorted(named.items()))


def _paired(recordings: dict[tuple[int, str, int], Found], mnist: Arrays) -> Arrays:
    """Training recordings get training images and test ones test images; none is used twice."""
    label, speaker, take = map(np.array, zip(*recordings, strict=True))
    is_test = take < TEST_TAKES
    partner = np.zeros(len(label), int)
    for digit, side in set(zip(label, is_test, strict=True)):
        rows = np.flatnonzero((label == digit) & (is_test == side))
        images = np.flatnonzero((mnist["label"] == digit) & (mnist["is_test"] == side))
        if len(images) < len(rows):
            raise InputError(f"This MNIST has too few images of {digit}. Prepare the whole set.")
        partner[rows] = images[np.arange(len(rows)) * len(images) // len(rows)]
    return {
        "audio": np.stack([mfcc(wav, FRAMES, rate_hz=8000) for wav in recordings.values()]),
        "image": mnist["image"][partner],
        "label": label,
        "subject": np.unique(speaker, return_inverse=True)[1],
        "is_test": is_test,
        "class_names": mnist["class_names"],
    }
