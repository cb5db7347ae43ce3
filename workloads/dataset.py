"""A whole data set as a task gives it, and the checks that it must pass."""

import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mfl_base.errors import InputError
from workloads.settings import FUSED

Array = NDArray[Any]

MAX_CLASSES = 10_000
MAX_MODALITIES = 16
_TRUTH = dict.fromkeys(("1", "true", "yes", "test"), True) | dict.fromkeys(
    ("0", "false", "no", "train", ""), False
)


@dataclass(frozen=True)
class Dataset:
    """Arrays with one row per sample. A sample lacks a modality where that row is all NaN."""

    inputs: Mapping[str, ArrayLike]
    label: ArrayLike
    """Text or whole numbers."""
    subject: ArrayLike | None = None
    """Whose sample it is, so that whole people can be held out."""
    is_test: ArrayLike | None = None
    class_names: Sequence[str] | None = None
    """The names of the labels 0, 1, 2, ..."""


@dataclass(frozen=True)
class Checked:
    """A data set with classes and people as indices, and without samples that hold nothing."""

    inputs: dict[str, Array]
    label: Array
    class_names: tuple[str, ...]
    person: Array | None
    is_test: Array | None


def present(values: Array) -> NDArray[np.bool_]:
    """Say which samples have this modality."""
    if values.dtype.kind != "f" or not len(values):
        return np.ones(len(values), bool)
    rows = values.reshape(len(values), -1)
    has: NDArray[np.bool_] = ~np.isnan(rows[:, 0])
    has[~has] = ~np.isnan(rows[~has]).all(axis=1)
    return has


def checked(dataset: Dataset, source: str) -> Checked:
    try:
        return _checked(dataset)
    except InputError as error:
        raise InputError(f"{source}: {error}") from None


def _checked(dataset: Dataset) -> Checked:
    if not isinstance(dataset, Dataset):
        raise InputError(f"load() must return an mflctl.Dataset, not {type(dataset).__name__}.")
    label = _column("label", dataset.label, None)
    samples = len(label)
    if not samples:
        raise InputError("there are no samples.")
    if not 1 <= len(dataset.inputs) <= MAX_MODALITIES:
        raise InputError(
            f"there are {len(dataset.inputs)} modalities; give between 1 and {MAX_MODALITIES}."
        )
    inputs = {name: _modality(name, values, samples) for name, values in dataset.inputs.items()}
    label, class_names = _classes(label, dataset.class_names)
    person = is_test = None
    if dataset.subject is not None:
        person = _indexed("subject", _column("subject", dataset.subject, samples))[0]
    if dataset.is_test is not None:
        is_test = _flags(_column("is_test", dataset.is_test, samples))
    usable = np.any([present(values) for values in inputs.values()], axis=0)
    keep = slice(None) if usable.all() else usable
    return Checked(
        {name: values[keep] for name, values in inputs.items()},
        label[keep],
        class_names,
        None if person is None else person[keep],
        None if is_test is None else is_test[keep],
    )


def _array(name: str, given: ArrayLike, samples: int | None) -> Array:
    try:
        values = np.asarray(given)
    except ValueError:
        raise InputError(f"the samples of '{name}' differ in shape; pad or cut them.") from None
    if not values.ndim:
        raise InputError(f"'{name}' is a single value; every array needs one row per sample.")
    if samples is not None and len(values) != samples:
        raise InputError(
            f"'{name}' has {len(values)} rows and 'label' has {samples}; "
            "every array needs one row per sample."
        )
    return values


def _column(name: str, given: ArrayLike, samples: int | None) -> Array:
    values = _array(name, given, samples)
    if values.size != len(values):
        raise InputError(
            f"'{name}' has the shape {values.shape}; give one value per sample "
            "(for one-hot rows, their argmax)."
        )
    values = values.reshape(-1)
    if values.dtype.kind == "O":
        values = np.array(["" if one is None or one != one else one for one in values])
    if values.dtype.kind == "S":
        values = np.strings.decode(values, "utf-8", "replace")
    return values if values.dtype.kind in "biuf" else np.strings.strip(values.astype(str))


def _modality(name: str, given: ArrayLike, samples: int) -> Array:
    if not isinstance(name, str) or not name.isprintable() or not 1 <= len(name) <= 64:
        raise InputError(f"the modality {name!r} needs a name of 1 to 64 printable characters.")
    if name.lower() == FUSED:
        raise InputError(f"'{name}' stands for all modalities together; rename that modality.")
    values = _array(name, given, samples)
    if values.dtype.kind not in "biuf" or not values.size:
        raise InputError(
            f"'{name}' holds no real numbers (its type is {values.dtype}, its shape "
            f"{values.shape}). Turn it into numbers, or leave it out."
        )
    if values.dtype.kind == "f":
        if values.itemsize > 4:
            with np.errstate(over="ignore"):
                values = values.astype(np.float32)
        if np.isinf(values).any():
            raise InputError(
                f"'{name}' is infinite or above 3e38 in sample "
                f"{np.argwhere(np.isinf(values))[0, 0] + 1}. Write NaN for what is unknown."
            )
    values = values.astype(values.dtype.newbyteorder("="), copy=False)
    return values[:, None] if values.ndim == 1 else values


def _plain(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().rstrip(".").split())


def _indexed(name: str, values: Array) -> tuple[Array, list[str]]:
    """Return each value's index among the distinct ones, and those as text."""
    blank = values == "" if values.dtype.kind == "U" else ~np.isfinite(values)
    if blank.any():
        raise InputError(f"sample {blank.argmax() + 1} has no {name}. Fill it in, or remove it.")
    distinct, index = np.unique(values, return_inverse=True)
    if values.dtype.kind == "U":  # An accent may be saved with its letter or after it.
        composed = [unicodedata.normalize("NFC", one) for one in distinct.tolist()]
        distinct, merged = np.unique(composed, return_inverse=True)
        index = merged[index]
    names = [
        str(one).removesuffix(".0") if isinstance(one, float) else str(one)
        for one in distinct.tolist()
    ]
    spelling: dict[str, str] = {}
    for one in names:
        if (other := spelling.setdefault(_plain(one), one)) != one:
            raise InputError(
                f"the {name}s '{other}' and '{one}' differ only in letter case or typing. "
                "Spell them alike if they are the same, or else rename one."
            )
    return index.astype(np.int64), names


def _classes(label: Array, given: Sequence[str] | None) -> tuple[Array, tuple[str, ...]]:
    index, found = _indexed("label", label)
    if label.dtype.kind == "f" and (label % 1).any():
        raise InputError(
            f"the label {label[(label % 1).argmax()]:g} is not a whole number. "
            "Labels are classes: give text or whole numbers."
        )
    if len(found) > MAX_CLASSES:
        raise InputError(f"there are {len(found):,} classes; the limit is {MAX_CLASSES:,}.")
    if given is None:
        return index, tuple(found)
    names = tuple(_column("class_names", given, None).astype(str).tolist())
    if label.dtype.kind == "U":
        return class_indices(found, names)[index], names
    if label.min() < 0 or label.max() >= len(names):
        raise InputError(
            f"the labels run from {found[0]} to {found[-1]}, but the {len(names)} class_names "
            f"name 0 to {len(names) - 1}. Number the labels from 0."
        )
    return label.astype(np.int64), names


def class_indices(found: Sequence[str], class_names: Sequence[str]) -> Array:
    position = {_plain(name): index for index, name in enumerate(class_names)}
    for name in found:
        if _plain(name) not in position:
            raise InputError(
                f"the label '{name}' is not one of the classes {', '.join(class_names[:20])}."
            )
    return np.array([position[_plain(name)] for name in found], np.int64)


def _flags(values: Array) -> Array:
    distinct, index = np.unique(values, return_inverse=True)
    words = [str(one).lower().removesuffix(".0") for one in distinct.tolist()]
    for word in words:
        if word not in _TRUTH:
            raise InputError(f"is_test holds '{word}'; write 1 or 0 (or true or false).")
    return np.array([_TRUTH[word] for word in words])[index]
