"""The global model, and what is remembered of the updates that made it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bs_server.aggregation import Memory, Update, aggregator_class, weighted_mean
from bs_server.rounds.gradients import Gradients
from bs_server.settings import Study
from mfl_base.errors import RunError
from protocol.tensors import Layout, Vector, Weights

Arrays = dict[str, NDArray[Any]]


class GlobalModel:
    """Its arrays are replaced, never changed, so other threads may keep reading old ones."""

    def __init__(
        self, study: Study, layouts: Mapping[str, Layout], first: Weights, *, uses_gradients: bool
    ) -> None:
        self._study, self._layouts = study, layouts
        self._aggregator = aggregator_class(study.aggregator.name)(study.aggregator)
        self._memory: dict[str, Memory] = {modality: {} for modality in layouts}
        self.weights = dict(first)
        self.versions = dict.fromkeys(layouts, 0)
        trainable = [first[modality][: layout.parameters] for modality, layout in layouts.items()]
        self.gradients = Gradients(trainable, study.clients, study.seed, wanted=uses_gradients)

    def absorb(self, round_index: int, updates: Mapping[str, Sequence[Update]]) -> None:
        """Aggregate each submodel that has updates. The others stay bit for bit as they are."""
        rate = self._study.training.learning_rate
        for column, (modality, layout) in enumerate(self._layouts.items()):
            if not (arrived := updates.get(modality)):
                continue
            given, cut = self.weights[modality], layout.parameters
            trained = _sliced(arrived, slice(cut)) if layout.buffers else arrived
            self.gradients.observe(column, round_index, given[:cut], trained, rate)
            weights, self._memory[modality] = self._aggregator.aggregate(
                given[:cut], trained, self._memory[modality]
            )
            weights = np.ascontiguousarray(weights, np.float32)
            if weights.shape != (cut,) or not np.isfinite(weights.dot(weights)):
                raise RunError(
                    f"The aggregator {self._study.aggregator.name} must return {cut} finite "
                    f"weights for '{modality}', but did not in round {round_index}. "
                    "If training diverged, lower the learning rate."
                )
            if layout.buffers:
                buffers = given[cut:] + weighted_mean(_sliced(arrived, slice(cut, None)))
                weights = np.concatenate([weights, buffers])
            weights.flags.writeable = False
            self.weights[modality], self.versions[modality] = weights, round_index

    def snapshot(self) -> Arrays:
        arrays = {f"gradients/{key}": array for key, array in self.gradients.arrays.items()}
        for column, modality in enumerate(self._layouts):
            arrays[f"weights/{column}"] = self.weights[modality]
            arrays |= {f"memory/{column}/{key}": a for key, a in self._memory[modality].items()}
        return arrays

    def restore(self, arrays: Arrays) -> None:
        self.weights = weights_in(arrays, self._layouts)
        self.gradients.arrays = _under("gradients/", arrays)
        for column, modality in enumerate(self._layouts):
            self._memory[modality] = _under(f"memory/{column}/", arrays)


def weights_in(snapshot: Arrays, layouts: Mapping[str, Layout]) -> Weights:
    return {modality: snapshot[f"weights/{column}"] for column, modality in enumerate(layouts)}


def _under(prefix: str, arrays: Arrays) -> Arrays:
    return {key.removeprefix(prefix): a for key, a in arrays.items() if key.startswith(prefix)}


def _sliced(updates: Sequence[Update], part: slice) -> list[Update]:
    def piece(update: Update) -> Vector:
        return update.difference()[part]

    return [replace(update, difference=partial(piece, update)) for update in updates]
