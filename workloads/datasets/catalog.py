"""The data sets that `mflctl data` prepares, and where the prepared files are kept."""

from dataclasses import dataclass
from pathlib import Path

from mfl_base.errors import InputError, unknown
from mfl_base.files import user_folder


@dataclass(frozen=True)
class Entry:
    about: str
    samples: int
    """In the whole release."""
    credit: str
    apply_at: str | None = None
    """None for a set that anyone may download."""


SETS = {
    "crema-d": Entry(
        "acted emotions: speech and a video frame",
        7442,
        "Cao et al., IEEE Transactions on Affective Computing, 2014. Open Database License 1.0.",
    ),
    "iemocap": Entry(
        "emotions in dialogue: speech and its words",
        7532,
        "Busso et al., Language Resources and Evaluation, 2008. Licensed by USC SAIL.",
        apply_at="https://sail.usc.edu/iemocap",
    ),
    "mnist": Entry("handwritten digits", 70000, "LeCun, Cortes and Burges, from NIST's databases."),
    "hapt": Entry(
        "activities: a phone's accelerometer and gyroscope",
        10411,
        "Reyes-Ortiz et al., Neurocomputing, 2015. Not for commercial use.",
    ),
    "spoken-digits": Entry(
        "spoken digits, each paired with an MNIST image",
        3000,
        "Free Spoken Digit Dataset (Zohar Jackson and its speakers, CC BY-SA 4.0) and MNIST.",
    ),
}
NAMES: tuple[str, ...] = tuple(SETS)


def known_name(typed: str) -> str:
    name = typed.strip().lower().replace("_", "-")
    if name not in SETS:
        raise InputError(unknown("data set", typed, NAMES))
    return name


def cache_file(name: str) -> Path:
    """Return where a set is kept once prepared."""
    return user_folder("cache") / "data" / f"{known_name(name)}.npz"


def prepared_file(name: str) -> Path:
    """Return a set's .npz: `label`, `is_test`, `class_names`, modalities, `subject` if known."""
    name = known_name(name)
    if not cache_file(name).is_file():
        raise InputError(f"The data set '{name}' is not prepared yet. {how_to_prepare(name)}")
    return cache_file(name)


def how_to_prepare(name: str) -> str:
    if address := SETS[name].apply_at:
        return f"It is licensed: apply at {address}, then run `mflctl data {name} YOUR_COPY`."
    return f"Run `mflctl data {name}` to download it, or `mflctl data {name} YOUR_COPY`."
