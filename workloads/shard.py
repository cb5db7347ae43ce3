"""The samples that one client holds, or the test samples."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from mfl_base.errors import InputError
from mfl_base.files import write_whole
from workloads.dataset import Array, present


@dataclass(frozen=True, eq=False)
class Shard:
    inputs: dict[str, Array]
    """As in the data set: not normalised, and NaN where unknown."""
    label: Array

    @property
    def samples(self) -> int:
        return len(self.label)

    @property
    def modalities(self) -> tuple[str, ...]:
        return tuple(self.inputs)

    @cached_property
    def present(self) -> dict[str, Array]:
        return {name: present(values) for name, values in self.inputs.items()}

    def save(self, path: Path) -> None:
        arrays = {str(index): values for index, values in enumerate(self.inputs.values())}
        arrays = {key: np.ascontiguousarray(values) for key, values in arrays.items()}
        names = {"modalities": json.dumps(self.modalities)}
        write_whole(path, save({**arrays, "label": np.ascontiguousarray(self.label)}, names))

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            with safe_open(path, "numpy") as file:
                names = json.loads(file.metadata()["modalities"])
                inputs = {name: file.get_tensor(str(index)) for index, name in enumerate(names)}
                return cls(inputs, file.get_tensor("label"))
        except (OSError, SafetensorError, TypeError, KeyError) as error:
            raise InputError(f"Cannot read the shard {path}: {error}.") from None
