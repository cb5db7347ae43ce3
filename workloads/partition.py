"""Which samples are held out, and which samples and modalities each client gets."""

import heapq

import numpy as np

from mfl_base.errors import InputError
from mfl_base.streams import stream
from workloads.dataset import Array, Checked
from workloads.settings import DataSettings


def held_out(data: Checked, share: float) -> Array:
    """Mark the test samples: as the data says, else whole people, else a share of each class.

    The run's seed plays no part, so that all runs on one data set are scored on the same samples.
    """
    if data.is_test is not None:
        return data.is_test
    rng = stream(0, "held out")
    if data.person is not None and len(people := np.unique(data.person)) > 1:
        count = min(max(round(share * len(people)), 1), len(people) - 1)
        return np.isin(data.person, rng.permutation(people)[:count])
    is_test = np.zeros(len(data.label), bool)
    for rows in _grouped(data.label, rng):
        is_test[rows[: min(max(round(share * len(rows)), 1), len(rows) - 1)]] = True
    return is_test


def deal_samples(
    label: Array, person: Array | None, settings: DataSettings, clients: int, seed: int
) -> list[Array]:
    """Return each client's rows: at least one, and none of another's."""
    if clients > len(label):
        raise InputError(
            f"{clients:,} clients cannot share {len(label):,} training samples. "
            f"Use at most {len(label):,} clients, or more data."
        )
    rng = stream(seed, "partition")
    if settings.partition == "dirichlet":
        return _by_dirichlet(label, settings.alpha, clients, rng)
    if settings.partition == "person":
        if person is None:
            raise InputError(
                "data.partition = person needs data with a 'subject' for each sample. "
                "Add it, or choose even or dirichlet."
            )
        return _by_person(person, clients, rng)
    order = rng.permutation(len(label))
    if settings.samples_per_client is None:
        return np.array_split(order, clients)
    sizes = _sizes(*settings.samples_per_client, len(label), clients, rng)
    return np.split(order, sizes.cumsum())[:-1]


def deal_modalities(available: Array, missing: float, seed: int) -> Array:
    """Take each modality from a share of the clients, leaving nobody with none.

    `available` and the result are flags, clients × modalities. Every modality keeps a holder.
    """
    clients, modalities = available.shape
    if modalities > 1 and missing > (modalities - 1) / modalities:
        raise InputError(
            f"With {modalities} modalities, data.missing = {missing:g} would leave clients with "
            f"none. Use at most {(modalities - 1) * 100 // modalities / 100:g}."
        )
    lacking = min(round(missing * clients), clients * (modalities - 1) // modalities)
    order = stream(seed, "modalities").permutation(clients)
    held = available.copy()
    turns = np.arange(lacking * modalities)
    held[order[turns % clients], turns // max(lacking, 1)] = False
    bare = ~held.any(axis=1)
    held[bare] = available[bare]
    for modality in np.flatnonzero(~held.any(axis=0)):
        held[order[available[order, modality]][:1], modality] = True
    return held


def _grouped(keys: Array, rng: np.random.Generator) -> list[Array]:
    """Return the rows of each distinct key, shuffled."""
    shuffled = rng.permutation(len(keys))
    order = shuffled[np.argsort(keys[shuffled], kind="stable")]
    return np.split(order, np.flatnonzero(np.diff(keys[order])) + 1)


def _sizes(fewest: int, most: int, samples: int, clients: int, rng: np.random.Generator) -> Array:
    spare = samples - fewest * clients
    if spare < 0:
        raise InputError(
            f"{clients:,} clients with at least {fewest:,} samples each need "
            f"{fewest * clients:,}, but there are {samples:,} training samples. "
            "Lower data.samples_per_client, or use fewer clients."
        )
    extra = rng.integers(0, min(most, samples) - fewest, clients, endpoint=True)
    return fewest + (extra * spare // extra.sum() if extra.sum() > spare else extra)


def _by_dirichlet(
    label: Array, alpha: float, clients: int, rng: np.random.Generator
) -> list[Array]:
    """Split each class over the clients in proportions drawn from Dirichlet(alpha)."""
    owner = np.empty(len(label), np.int64)
    for rows in _grouped(label, rng):
        counts = rng.multinomial(len(rows), rng.dirichlet(np.full(clients, alpha)))
        owner[rows] = np.repeat(np.arange(clients), counts)
    if len(empty := np.setdiff1d(np.arange(clients), owner)):
        spare = np.concatenate([rows[1:] for rows in _grouped(owner, rng)])
        owner[rng.choice(spare, len(empty), replace=False)] = empty
    return _grouped(owner, rng)


def _by_person(person: Array, clients: int, rng: np.random.Generator) -> list[Array]:
    """Give each client whole people or, with more clients than people, a part of one."""
    groups = _grouped(person, rng)
    people = [groups[index] for index in rng.permutation(len(groups))]
    if clients <= len(people):
        return [np.concatenate(people[client::clients]) for client in range(clients)]
    parts = [1] * len(people)
    largest = sorted((-len(rows) / 2, index) for index, rows in enumerate(people))
    for _ in range(clients - len(people)):
        index = largest[0][1]
        parts[index] += 1
        heapq.heapreplace(largest, (-len(people[index]) / (parts[index] + 1), index))
    return [
        part
        for rows, count in zip(people, parts, strict=True)
        for part in np.array_split(rows, count)
    ]
