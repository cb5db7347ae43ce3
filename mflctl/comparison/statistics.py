"""Means over seeds and differences paired by seed, with 95% Student's t intervals."""

import math
import statistics
from collections.abc import Mapping, Sequence
from typing import NamedTuple

BySeed = Mapping[int, float]


class Estimate(NamedTuple):
    mean: float | None
    ci: float | None
    """Half the interval's width; None for fewer than two values."""


def estimate(values: Sequence[float]) -> Estimate:
    if len(values) < 2:
        return Estimate(values[0] if values else None, None)
    from scipy.special import stdtrit

    error = statistics.stdev(values) / math.sqrt(len(values))
    return Estimate(statistics.fmean(values), float(stdtrit(len(values) - 1, 0.975)) * error)


def paired_difference(values: BySeed, reference: BySeed) -> Estimate:
    """A seed fixes the channels, shards and first weights, so pairing cancels their spread."""
    pairs = [(value, reference[seed]) for seed, value in values.items() if seed in reference]
    # Sums of the same rounds differ in their last digits, which is no difference.
    return estimate([0.0 if math.isclose(one, other) else one - other for one, other in pairs])
