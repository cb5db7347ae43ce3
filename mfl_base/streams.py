"""Random streams that depend on nothing but their seed, purpose, round and client."""

import zlib

import numpy as np


def stream(seed: int, purpose: str, round_index: int = 0, client: int = 0) -> np.random.Generator:
    """Return the same draws under every policy, and whether the run is fresh or resumed."""
    key = (zlib.crc32(purpose.encode()), round_index, client)
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=key))
