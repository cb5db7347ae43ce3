"""The seam for data and models: a task loads the samples and builds one submodel per modality."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from mfl_base.errors import InputError, unknown
from mfl_base.plugins import load_plugin
from workloads.dataset import Dataset
from workloads.settings import PAYLOAD, SMARTWATCH, TaskSettings

if TYPE_CHECKING:
    from torch import nn

DATA_SUFFIXES = (".npz", ".csv", ".tsv", ".txt")


class Task:
    """Write `load`, and `submodel` for your own networks. Clients call only `submodel`."""

    raw: ClassVar[tuple[str, ...]] = ()
    """Modalities that must not be normalised, such as token numbers."""

    def __init__(self, settings: TaskSettings) -> None:
        self.settings = settings

    def load(self) -> Dataset:
        """Return all samples."""
        if type(self) is not Task:
            raise InputError(
                f"{self.settings.name} has no load(). Add one that returns a Dataset, "
                f'or data that mflctl can read: return self.read("{SMARTWATCH}")'
            )
        return self.read(self.settings.name)

    def submodel(self, modality: str, shape: tuple[int, ...], classes: int) -> "nn.Module":
        """Build a network from a batch of samples of `shape` to `classes` logits for each."""
        from workloads.models import WornSensorEncoder, default_submodel
        from workloads.paper_models import paper_submodel

        if (papers := paper_submodel(self.settings.model, modality, shape, classes)) is not None:
            return papers
        worn = self.settings.name.lower() == SMARTWATCH
        return (WornSensorEncoder if worn else default_submodel)(shape, classes)

    def read(self, source: str | os.PathLike[str]) -> Dataset:
        """Read a .npz or .csv file, or a data set that mflctl knows by name."""
        name = os.fspath(source)
        if name.lower() == SMARTWATCH:
            from workloads.smartwatch import read_smartwatch

            return read_smartwatch()
        from workloads.datafiles import read_data_file

        if is_data_file(name):
            return read_data_file(Path(name).expanduser(), self.settings)
        from workloads.datasets.catalog import NAMES, prepared_file

        if name.lower() not in NAMES:
            complaint = unknown("data set", name, [SMARTWATCH, *NAMES])
            raise InputError(f"{complaint} Your own goes as a .npz or .csv file.")
        return read_data_file(prepared_file(name.lower()), self.settings)


def is_data_file(name: str) -> bool:
    return name.lower().endswith(DATA_SUFFIXES)


def make_task(settings: TaskSettings) -> Task:
    """Build the task that the settings name, without touching its data."""
    name = settings.name
    if name.lower() in (SMARTWATCH, PAYLOAD) or is_data_file(name):
        return Task(settings)
    if ":" not in name and Path(name).suffix not in ("", ".py"):
        raise InputError(f"mflctl cannot read {name}. Save the data as a .npz or .csv file.")
    from workloads.datasets.catalog import NAMES

    built_in = dict.fromkeys((SMARTWATCH, PAYLOAD, *NAMES), "workloads.task:Task")
    return load_plugin(name, Task, built_in)(settings)


def read_data(source: str | os.PathLike[str]) -> Dataset:
    """Read a .npz or .csv file, or a data set that mflctl knows by name, as a run would."""
    return Task(TaskSettings()).read(source)
