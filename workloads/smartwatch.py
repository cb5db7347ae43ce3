"""The default data: ten people doing seven shoulder exercises with a smartwatch, at 50 Hz.

Source: Burns et al., "Shoulder physiotherapy exercise recognition: machine learning the inertial
signals from a smartwatch", Physiological Measurement 39(7), 2018, as shipped in seglearn (BSD).
"""

import hashlib
import io
from importlib.metadata import PackageNotFoundError, distribution

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from mfl_base.errors import InputError
from workloads.dataset import Dataset

SHA256 = "eb122f23cdf06ef6bd6c6c5312958ec5cf9d038e2e6d457b8081662c75a42537"
WINDOW, STEP = 128, 64
_TO_OTHER_WRIST = np.array([-1, 1, 1, 1, -1, -1], np.float32)
"""Both arms were recorded. A mirror turns acceleration along x, and rotation about y and z."""
_FIX = "Run: pip install --force-reinstall --no-deps seglearn==1.2.5"


def read_smartwatch() -> Dataset:
    try:
        content = distribution("seglearn").locate_file("seglearn/data/watch_dataset.npy")
        pickled = content.read_bytes()  # type: ignore[attr-defined,unused-ignore]
    except (PackageNotFoundError, OSError):
        raise InputError(f"The smartwatch data is not installed. {_FIX}") from None
    if hashlib.sha256(pickled).hexdigest() != SHA256:
        raise InputError(f"{content} is not the expected file, so it was not opened. {_FIX}")
    data = np.load(io.BytesIO(pickled), allow_pickle=True).item()
    windows = [
        sliding_window_view(series, WINDOW, axis=0)[::STEP].swapaxes(1, 2) for series in data["X"]
    ]
    counts = [len(each) for each in windows]
    signals = np.concatenate(windows, dtype=np.float32)
    signals[np.repeat(data["side"], counts) == 0] *= _TO_OTHER_WRIST
    return Dataset(
        {"acc": signals[..., :3].copy(), "gyro": signals[..., 3:].copy()},
        label=np.repeat(data["y"], counts),
        subject=np.repeat(data["subject"], counts),
        class_names=data["y_labels"],
    )
