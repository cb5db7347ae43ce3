"""From settings to a blueprint, a shard for each client and the test samples, without torch."""

import hashlib
import math
from dataclasses import dataclass

import numpy as np

from mfl_base.errors import InputError, unknown
from workloads.blueprint import Blueprint, Normalisation
from workloads.dataset import Array, Checked, checked, present
from workloads.partition import deal_modalities, deal_samples, held_out
from workloads.settings import PAYLOAD, DataSettings, TaskSettings
from workloads.shapes import channel_axis
from workloads.shard import Shard
from workloads.task import make_task

_VALUES_AT_ONCE = 2**18


@dataclass(frozen=True)
class Prepared:
    blueprint: Blueprint
    shards: list[Shard]
    test: Shard
    hashes: dict[str, str]
    """SHA-256 of each array of the whole data set."""


def prepare(task: TaskSettings, data: DataSettings, clients: int, seed: int) -> Prepared:
    if task.is_payload:
        return _payload(task, clients)
    maker = make_task(task)
    loaded = maker.load()
    whole = checked(loaded, task.name)
    is_test = held_out(whole, data.test_share)
    train = np.flatnonzero(~is_test)
    has = {name: present(values) for name, values in whole.inputs.items()}
    _check_split(whole, is_test, has, task.name)
    for name in maker.raw:
        if name not in has:
            raise InputError(f"{task.name}: raw: {unknown('modality', name, has)}")
    blueprint = Blueprint(
        task=task,
        modalities=tuple(whole.inputs),
        shapes={name: values.shape[1:] for name, values in whole.inputs.items()},
        class_names=whole.class_names,
        normalisation={
            name: _normalisation(values, train[has[name][train]])
            for name, values in whole.inputs.items()
            if name not in maker.raw
        },
        whole_numbers=tuple(name for name in maker.raw if whole.inputs[name].dtype.kind != "f"),
        columns=getattr(loaded, "columns", {}),
    )
    person = None if whole.person is None else whole.person[train]
    dealt = [train[rows] for rows in deal_samples(whole.label[train], person, data, clients, seed)]
    shards = _shards(whole, dealt, np.stack(list(has.values()), axis=1), data.missing, seed)
    test = _shard(whole, np.flatnonzero(is_test), list(whole.inputs))
    return Prepared(blueprint, shards, test, _hashes(whole, is_test))


def _payload(task: TaskSettings, clients: int) -> Prepared:
    blueprint = Blueprint(
        task=task, modalities=(PAYLOAD,), shapes={PAYLOAD: (1,)}, class_names=(), normalisation={}
    )
    one, none = (
        Shard({PAYLOAD: np.zeros((samples, 1), np.float32)}, np.zeros(samples, np.int64))
        for samples in (1, 0)
    )
    return Prepared(blueprint, [one] * clients, none, {})


def _check_split(whole: Checked, is_test: Array, has: dict[str, Array], source: str) -> None:
    if whole.is_test is not None and (is_test.all() or not is_test.any()):
        raise InputError(
            f"{source}: is_test marks {'every' if is_test.any() else 'no'} sample. "
            "Mark some, or leave is_test out and mflctl holds some out."
        )
    for name, rows in has.items():
        if not rows[~is_test].any():
            raise InputError(f"{source}: no training sample has '{name}'. Leave that modality out.")
    trained = np.bincount(whole.label[~is_test], minlength=len(whole.class_names)) > 0
    if trained.sum() < 2:
        raise InputError(f"{source}: the training samples are all of one class; two are needed.")
    if not trained[whole.label[is_test]].any():
        raise InputError(
            f"{source}: no class occurs both in the training and in the test samples. Check that "
            "the label is a class and not a name or a number per sample or person, or give is_test."
        )


def _shards(
    whole: Checked, dealt: list[Array], has: Array, missing: float, seed: int
) -> list[Shard]:
    """Cut out each client's samples, less those that have none of its modalities."""
    names = list(whole.inputs)
    held = deal_modalities(np.array([has[rows].any(axis=0) for rows in dealt]), missing, seed)
    if not held.any(axis=0).all():
        raise InputError(
            f"No client got a sample with '{names[held.any(axis=0).argmin()]}'. "
            "Raise data.samples_per_client."
        )
    return [
        _shard(
            whole,
            rows[(has[rows] & holds).any(axis=1)],
            [names[index] for index in np.flatnonzero(holds)],
        )
        for rows, holds in zip(dealt, held, strict=True)
    ]


def _shard(whole: Checked, rows: Array, modalities: list[str]) -> Shard:
    return Shard({name: whole.inputs[name][rows] for name in modalities}, whole.label[rows])


def _normalisation(values: Array, rows: Array) -> Normalisation:
    """Merge the channels' moments block by block (Chan et al.), passing over NaN."""
    axis = channel_axis(values.shape[1:])
    channels = 1 if axis is None else values.shape[axis + 1]
    count, mean, squares = np.zeros((3, channels))
    step = math.ceil(_VALUES_AT_ONCE / values[0].size)
    for start in range(0, len(rows), step):
        block = np.moveaxis(values[rows[start : start + step]], 0 if axis is None else axis + 1, 0)
        block = block.astype(np.float64, order="C").reshape(channels, -1)
        gaps = np.isnan(block)
        block[gaps] = 0
        known = block.shape[1] - np.count_nonzero(gaps, axis=1 if gaps.any() else None)
        block_mean = block.sum(axis=1) / np.maximum(known, 1)
        block -= block_mean[:, None]
        block[gaps] = 0
        weight = known / np.maximum(count + known, 1)
        squares += np.einsum("ij,ij->i", block, block) + (block_mean - mean) ** 2 * count * weight
        mean += (block_mean - mean) * weight
        count += known
    std = np.sqrt(squares / np.maximum(count, 1))
    constant = std <= np.maximum(1e-9 * np.abs(mean), 1e-30)
    return Normalisation(mean=mean.tolist(), std=np.where(constant, 1.0, std).tolist())


def _hashes(whole: Checked, is_test: Array) -> dict[str, str]:
    arrays = {**whole.inputs, "label": whole.label, "subject": whole.person, "is_test": is_test}
    return {
        name: hashlib.sha256(np.ascontiguousarray(values).data).hexdigest()
        for name, values in arrays.items()
        if values is not None
    }
