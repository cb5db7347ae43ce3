"""ζ, δ and drift, estimated from each client's latest update that arrived.

While the fleet's updates are small they are kept whole. Otherwise each is folded into a sketch:
its values get fixed random signs and are summed into a few hundred bins or more. The sketch is
linear and keeps squared norms on average, to a relative error of about sqrt(2 / bins).
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bs_server.aggregation import Update
from bs_server.uplink import Floats
from mfl_base.streams import stream
from protocol.tensors import Vector

_FLOATS_PER_MODALITY = 2**19
_LEAST_BINS = 256


class Gradients:
    """`arrays` is all its state. They are replaced, never changed, so a copy is a snapshot."""

    def __init__(self, first: Sequence[Vector], clients: int, seed: int, *, wanted: bool) -> None:
        self._wanted = wanted
        self._bins = max(_FLOATS_PER_MODALITY // clients, _LEAST_BINS)
        self._signs: dict[int, NDArray[np.int8]] = {}
        self.arrays: dict[str, NDArray[Any]] = {
            "round": np.zeros((clients, len(first))),
            "drift": np.full((clients, len(first)), np.inf),
        }
        for column, weights in enumerate(first if wanted else ()):
            if len(weights) > self._bins:
                coins = stream(seed, "sketch", column).integers(0, 2, len(weights), dtype=np.int8)
                self._signs[column] = coins * np.int8(2) - np.int8(1)
            origin = self.arrays[f"origin/{column}"] = self._sketch(column, weights).copy()
            self.arrays[f"latest/{column}"] = np.zeros((clients, len(origin)), np.float32)

    def observe(
        self,
        column: int,
        round_index: int,
        given: Vector,
        updates: Sequence[Update],
        learning_rate: float,
    ) -> None:
        """Take in a round's updates to one submodel."""
        heard = self.arrays["round"] = self.arrays["round"].copy()
        heard[[update.client for update in updates], column] = round_index
        if not self._wanted:
            return
        latest = self.arrays[f"latest/{column}"] = self.arrays[f"latest/{column}"].copy()
        drift = self.arrays["drift"] = self.arrays["drift"].copy()
        travelled = self._sketch(column, given) - self.arrays[f"origin/{column}"]
        for update in updates:
            difference = self._sketch(column, update.difference())
            np.divide(difference, -learning_rate * update.work, out=latest[update.client])
            drift[update.client, column] = np.linalg.norm(travelled + difference)

    def estimate(self, samples: Floats, holds: NDArray[np.bool_]) -> tuple[Floats, Floats]:
        """Return ζ by modality, and δ by client and modality.

        A client not yet heard from gets the mean norm of the known gradients as its δ. The mean
        known δ would not do: it is 0 after one update, and nobody else would ever be asked.
        """
        zeta, delta = holds.any(axis=0).astype(float), holds.astype(float)
        for column in range(holds.shape[1] if self._wanted else 0):
            known = (self.arrays["round"][:, column] > 0) & holds[:, column]
            if known.any():
                latest = self.arrays[f"latest/{column}"][known]
                mean = (samples[known] / samples[known].sum()).astype(np.float32) @ latest
                zeta[column] = np.linalg.norm(mean)
                delta[:, column] *= _norms(latest).mean()
                latest -= mean
                delta[known, column] = _norms(latest)
        # Squares overflow float32 before a diverging model's weights do.
        return np.nan_to_num(zeta, posinf=1e19), np.nan_to_num(delta, posinf=1e19)

    def _sketch(self, column: int, vector: Vector) -> Vector:
        if column not in self._signs:
            return vector
        signs, bins = self._signs[column], self._bins
        whole = len(vector) // bins * bins
        rows = vector[:whole].reshape(-1, bins), signs[:whole].reshape(-1, bins)
        sketch: Vector = np.einsum("ij,ij->j", *rows)
        sketch[: len(vector) - whole] += vector[whole:] * signs[whole:]
        return sketch


def _norms(rows: Vector) -> Vector:
    return np.asarray(np.sqrt(np.einsum("ij,ij->i", rows, rows)))
