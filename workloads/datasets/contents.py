"""Tells what an .npz holds, without loading its arrays."""

import zipfile
from pathlib import Path
from typing import TypedDict

from numpy.lib import format as npy

from mfl_base.errors import InputError

_NOT_MODALITIES = ("label", "subject", "is_test", "class_names")


class Contents(TypedDict):
    samples: int
    modalities: dict[str, list[int]]
    """The shape of one sample of each."""


def contents(file: Path) -> Contents:
    shapes = {}
    try:
        with zipfile.ZipFile(file) as archive:
            for name in archive.namelist():
                with archive.open(name) as array:
                    npy.read_magic(array)
                    shapes[name.removesuffix(".npy")] = npy.read_array_header_1_0(array)[0]
    except (zipfile.BadZipFile, ValueError):
        raise InputError(f"{file} is damaged. Prepare it again from its source.") from None
    return {
        "samples": shapes["label"][0],
        "modalities": {
            name: list(shape[1:]) for name, shape in shapes.items() if name not in _NOT_MODALITIES
        },
    }
