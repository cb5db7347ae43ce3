"""MNIST, from its four IDX files, gzipped or not."""

import hashlib
import math
import struct
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from mfl_base.errors import InputError
from workloads.datasets.downloads import fetch, mismatch
from workloads.datasets.sources import Arrays, Found, find

ADDRESS = "https://ossci-datasets.s3.amazonaws.com/mnist"
CONTENT_MD5 = {
    "train-images-idx3-ubyte": "6bbc9ace898e44ae57da46a324031adb",
    "train-labels-idx1-ubyte": "a25bea736e30d166cdddb491f175f624",
    "t10k-images-idx3-ubyte": "2646ac647ad5339dbf082846283269ea",
    "t10k-labels-idx1-ubyte": "27ae3e4e09519cfbb04c329615203637",
}
"""Of the unzipped bytes, since mirrors zip them differently."""
_FILE = r"((?:train|t10k)-(?:images|labels))[-.]idx[13]-ubyte(?:\.gz)?"


def download(folder: Path) -> Arrays:
    for name, md5 in CONTENT_MD5.items():
        file = fetch(f"{ADDRESS}/{name}.gz", folder / f"{name}.gz")
        if hashlib.md5(next(find([file], _FILE, name)).content).hexdigest() != md5:
            raise mismatch(file)
    return read([folder])


def read(sources: Sequence[Path]) -> Arrays:
    parts = {
        found.name[1].lower(): _idx(found)
        for found in find(sources, _FILE, "MNIST files (such as train-images-idx3-ubyte.gz)")
    }
    if missing := [name for name in CONTENT_MD5 if name.partition("-idx")[0] not in parts]:
        raise InputError(f"MNIST has four files, and this copy lacks {', '.join(missing)}.")
    images = [parts["train-images"], parts["t10k-images"]]
    labels = [parts["train-labels"], parts["t10k-labels"]]
    for image, label in zip(images, labels, strict=True):
        if image.shape != (*label.shape, 28, 28) or label.max(initial=0) > 9:
            raise InputError("These are not MNIST's files: each 28 x 28 image needs one digit.")
    return {
        "image": np.concatenate(images)[:, None],
        "label": np.concatenate(labels).astype(np.int64),
        "is_test": np.repeat([False, True], [len(label) for label in labels]),
        "class_names": np.array(list("0123456789")),
    }


def _idx(found: Found) -> NDArray[np.uint8]:
    content = found.content
    if content[:4] in (b"\0\0\x08\x01", b"\0\0\x08\x03") and len(content) > 4 + 4 * content[3]:
        shape = struct.unpack_from(f">{content[3]}I", content, 4)
        values = np.frombuffer(content, np.uint8, offset=4 + 4 * len(shape))
        if len(values) == math.prod(shape):
            return values.reshape(shape)
    raise InputError(f"{found.place} is not a whole IDX file. Download it again.")
