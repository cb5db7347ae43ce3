"""Uniform quantisation in blocks, each with its own step."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

PRECISIONS = (2, 4, 8)
BLOCK = 256

# With few levels it pays to clip outliers, which error feedback sends later. These steps, in units
# of a block's root mean square, lie near the least squared error for heavy-tailed values.
_STEP_PER_RMS = {2: 1.1, 4: 0.5, 8: 1.0}


def sizes(count: int, bits: int) -> tuple[int, int]:
    """Return how many steps and how many bytes of codes `count` values take."""
    blocks = -(-count // BLOCK)
    return blocks, blocks * BLOCK * bits // 8


def quantise(
    values: NDArray[np.float32], bits: int
) -> tuple[NDArray[np.float32], NDArray[np.uint8]]:
    """Round each value to the nearest of 2**bits levels that lie evenly around zero."""
    top = 2**bits - 1
    blocks = np.zeros((sizes(len(values), bits)[0], BLOCK), np.float32)
    blocks.reshape(-1)[: len(values)] = values
    with np.errstate(all="ignore"):  # a diverged update yields steps that the receiver rejects
        rms = np.sqrt(np.einsum("ij,ij->i", blocks, blocks) / BLOCK)
        steps = np.minimum(np.abs(blocks).max(axis=1) * (2 / top), rms * _STEP_PER_RMS[bits])
        blocks /= np.where(steps > 0, steps, 1)[:, None]
        levels = np.clip(blocks + (top + 1) / 2, 0, top).astype(np.uint8).reshape(8 // bits, -1)
    codes = np.bitwise_or.reduce(levels << _shifts(bits), axis=0)
    return steps.astype(np.float32), codes


def restore(steps: NDArray[Any], codes: NDArray[Any], bits: int) -> NDArray[np.float32]:
    """Return the values, padded to whole blocks."""
    top = 2**bits - 1
    values = ((codes >> _shifts(bits)) & top).astype(np.float32).reshape(-1, BLOCK)
    values -= top / 2
    values *= steps[:, None]
    return np.asarray(values.reshape(-1))


def _shifts(bits: int) -> NDArray[np.uint8]:
    return np.arange(0, 8, bits, dtype=np.uint8)[:, None]
