"""Submodels as safetensors, whole or quantised, and the checks on what arrives.

A submodel is one float32 vector: its trainable parameters, then its buffers. Both sides know each
submodel's layout, so a blob's header and size are known before it arrives. A good blob is read in
place; only a bad one is parsed, to say what is wrong with it.
"""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from protocol import quantisation

Vector = NDArray[np.float32]
Weights = dict[str, Vector]
"""By modality."""

FULL_PRECISION = 32
PRECISIONS = (*quantisation.PRECISIONS, FULL_PRECISION)
_LENGTH_BYTES = 8


class BadMessage(ValueError):
    """A peer sent something that breaks the protocol. The text is the reason."""


@dataclass(frozen=True)
class Layout:
    parameters: int
    buffers: int
    fingerprint: str
    """A hash of the names, shapes and types of the tensors in the vector."""

    @property
    def size(self) -> int:
        return self.parameters + self.buffers


@dataclass(frozen=True)
class _Format:
    header: bytes
    tensors: Mapping[str, tuple[type[np.generic], int, int]]
    """Type, first byte and end in the blob, in the blob's order."""
    size_bytes: int


@lru_cache(maxsize=256)
def _format(layout: Layout, bits_per_weight: int) -> _Format:
    blank: dict[str, NDArray[np.generic]]
    if bits_per_weight == FULL_PRECISION:
        blank = {"weights": np.zeros(layout.size, np.float32)}
    else:
        blocks, code_bytes = quantisation.sizes(layout.parameters, bits_per_weight)
        blank = {
            "steps": np.zeros(blocks, np.float32),
            "buffers": np.zeros(layout.buffers, np.float32),
            "codes": np.zeros(code_bytes, np.uint8),
        }
    blob = safetensors.numpy.save(blank)
    start = _LENGTH_BYTES + int.from_bytes(blob[:_LENGTH_BYTES], "little")
    entries = json.loads(blob[_LENGTH_BYTES:start])
    offsets = sorted((entry["data_offsets"], name) for name, entry in entries.items())
    tensors = {name: (blank[name].dtype.type, start + a, start + b) for (a, b), name in offsets}
    return _Format(blob[:start], tensors, len(blob))


def blob_bytes(layout: Layout, bits_per_weight: int = FULL_PRECISION) -> int:
    return _format(layout, bits_per_weight).size_bytes


def encode(
    vector: Vector, layout: Layout, bits_per_weight: int = FULL_PRECISION
) -> list[memoryview]:
    """Return the pieces of a blob. At full precision they share the vector's memory."""
    tensors: dict[str, NDArray[np.generic]] = {"weights": vector}
    if bits_per_weight != FULL_PRECISION:
        steps, codes = quantisation.quantise(vector[: layout.parameters], bits_per_weight)
        tensors = {"steps": steps, "codes": codes, "buffers": vector[layout.parameters :]}
    form = _format(layout, bits_per_weight)
    return [memoryview(form.header), *(tensors[name].view(np.uint8).data for name in form.tensors)]


def read(blob: memoryview, layout: Layout, bits_per_weight: int = FULL_PRECISION) -> Vector:
    """Return the read-only vector in a blob that `decode` has passed before."""
    tensors = {
        name: np.frombuffer(blob[start:end], dtype)
        for name, (dtype, start, end) in _format(layout, bits_per_weight).tensors.items()
    }
    if bits_per_weight == FULL_PRECISION:
        vector = tensors["weights"]
    else:
        values = quantisation.restore(tensors["steps"], tensors["codes"], bits_per_weight)
        vector = np.concatenate([values[: layout.parameters], tensors["buffers"]])
    vector.flags.writeable = False
    return vector


def decode(blob: memoryview, layout: Layout, bits_per_weight: int = FULL_PRECISION) -> Vector:
    """Check a blob's names, shapes, types and values, and return its vector."""
    form = _format(layout, bits_per_weight)
    if len(blob) != form.size_bytes or blob[: len(form.header)] != form.header:
        raise BadMessage(f"wrong tensors: got {_outline(blob)}, expected {_outline(form.header)}")
    with np.errstate(all="ignore"):
        vector = read(blob, layout, bits_per_weight)
        # One pass finds NaN, infinity, and values so large that averaging would overflow.
        if not math.isfinite(vector.dot(vector)):
            raise BadMessage("values are not finite")
    return vector


def _outline(blob: bytes | memoryview) -> str:
    length = min(int.from_bytes(blob[:_LENGTH_BYTES], "little"), 1024)
    try:
        entries = json.loads(bytes(blob[_LENGTH_BYTES : _LENGTH_BYTES + length]))
        return ", ".join(f"{name} {e['dtype']}{e['shape']}" for name, e in entries.items())[:200]
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        return "something that is not safetensors"
