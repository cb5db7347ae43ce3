"""Reads or downloads a data set and keeps it in the cache."""

import io
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mfl_base.errors import InputError, RunError
from mfl_base.files import write_whole
from workloads.datasets import catalog, crema_d, hapt, iemocap, mnist, spoken_digits
from workloads.datasets.sources import Arrays, NothingFound
from workloads.datasets.video import require_decoder


def prepare(
    name: str, sources: Sequence[Path], say: Callable[[str], None], **iemocap_options: Any
) -> Path:
    """Write the set's .npz from `sources` or, with none, from a download."""
    arrays = _read(name, sources, say, iemocap_options) if sources else _download(name, say)
    if arrays["is_test"].all() or not arrays["is_test"].any():
        say("This part of the set lies on one side of its test split, so a run draws its own.")
        del arrays["is_test"]
    packed = io.BytesIO()
    np.savez(packed, allow_pickle=False, **arrays)
    file = catalog.cache_file(name)
    file.parent.mkdir(parents=True, exist_ok=True)
    write_whole(file, packed.getvalue())
    return file


def _read(
    name: str, sources: Sequence[Path], say: Callable[[str], None], iemocap_options: dict[str, Any]
) -> Arrays:
    readers: dict[str, Callable[[], Arrays]] = {
        "crema-d": lambda: crema_d.read(sources, say),
        "iemocap": lambda: iemocap.read(sources, say, **iemocap_options),
        "mnist": lambda: mnist.read(sources),
        "hapt": lambda: hapt.read(sources),
        "spoken-digits": lambda: spoken_digits.read(sources, _images(sources, say)),
    }
    return readers[name]()


def _download(name: str, say: Callable[[str], None]) -> Arrays:
    folder = catalog.cache_file(name).with_suffix(".download")
    downloaders: dict[str, Callable[[], Arrays]] = {
        "crema-d": lambda: crema_d.download(folder, say),
        "mnist": lambda: mnist.download(folder),
        "hapt": lambda: hapt.download(folder),
        "spoken-digits": lambda: spoken_digits.download(folder, _images([], say)),
    }
    if name not in downloaders:
        raise InputError(f"'{name}' cannot be downloaded. {catalog.how_to_prepare(name)}")
    if name == "crema-d":
        require_decoder()
    say(f"Downloading {name}.")
    try:
        arrays = downloaders[name]()
    except InputError as error:
        shutil.rmtree(folder, ignore_errors=True)
        raise RunError(f"The download cannot be used: {error}") from None
    shutil.rmtree(folder)
    return arrays


def _images(sources: Sequence[Path], say: Callable[[str], None]) -> Arrays:
    """MNIST from the cache or the sources. Only a set that is itself downloaded downloads it."""
    if not catalog.cache_file("mnist").is_file():
        if not sources:
            prepare("mnist", [], say)
        else:
            try:
                return mnist.read(sources)
            except NothingFound:
                hint = catalog.how_to_prepare("mnist")
                raise InputError(f"The recordings are paired with MNIST's images. {hint}") from None
    with np.load(catalog.cache_file("mnist")) as file:
        return dict(file)
