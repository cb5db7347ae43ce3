"""A board's own data file, fitted to the classes and shapes of the run that it joins."""

from pathlib import Path

import numpy as np

from mfl_base.errors import InputError
from mfl_base.tables import read_table
from workloads.blueprint import Blueprint
from workloads.datafiles import is_table, read_data_file
from workloads.dataset import Array, checked, class_indices, present
from workloads.settings import TaskSettings
from workloads.shard import Shard


def own_shard(path: Path, blueprint: Blueprint) -> Shard:
    """Read a .npz or .csv file's samples of the run's modalities, less those marked `is_test`."""
    data = checked(read_data_file(path, _settings(path, blueprint)), str(path))
    train = np.ones(len(data.label), bool) if data.is_test is None else ~data.is_test
    own = {name.casefold(): values for name, values in data.inputs.items()}
    inputs = {
        name: _shaped(own[name.casefold()], name, blueprint, path)
        for name in blueprint.modalities
        if name.casefold() in own and present(own[name.casefold()])[train].any()
    }
    if not inputs:
        raise InputError(
            f"{path} has no training sample of the run's modalities "
            f"({', '.join(blueprint.modalities)}); it holds {', '.join(data.inputs)}."
        )
    rows = train & np.any([present(values) for values in inputs.values()], axis=0)
    used, label = np.unique(data.label[rows], return_inverse=True)
    classes = _run_classes([data.class_names[index] for index in used], blueprint, path)
    return Shard({name: values[rows] for name, values in inputs.items()}, classes[label])


def _settings(path: Path, blueprint: Blueprint) -> TaskSettings:
    """Ask for the run's columns in the run's order, of the modalities that this table has."""
    columns = {}
    if blueprint.columns and is_table(path):
        table = read_table(path, [blueprint.task.label])
        columns = {
            modality: list(names)
            for modality, names in blueprint.columns.items()
            if any(name in table for name in names)
        }
    return TaskSettings(label=blueprint.task.label, columns=columns)


def _shaped(values: Array, name: str, blueprint: Blueprint, path: Path) -> Array:
    if values.shape[1:] != blueprint.shapes[name]:
        raise InputError(
            f"{path}: a sample of '{name}' has the shape {values.shape[1:]}, "
            f"and the run's model takes {blueprint.shapes[name]}."
        )
    return values


def _run_classes(found: list[str], blueprint: Blueprint, path: Path) -> Array:
    """Match labels by name or, where the run's classes are words, take numbers as positions."""
    names = blueprint.class_names
    positions = [str(index) for index in range(len(names))]
    numbered = all(map(str.isdigit, found)) and not any(map(str.isdigit, names))
    try:
        return class_indices(found, positions if numbered else names)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
