"""The form that both papers' problems share, and its exact search."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

from bs_server.policies.demand import ROUNDING, Indices, Mask, fits
from bs_server.policies.pricing import Curves
from bs_server.uplink import Floats

_CODE_BITS = 62
_ROWS_AT_ONCE = 2**12


@dataclass(frozen=True)
class Schedule:
    objective: float
    clients: Indices
    bandwidth_hz: Floats


@dataclass(frozen=True)
class Problem:
    """Choose clients to minimise value(the sum of their features) + their cost of bandwidth.

    Arrays cover only the K clients that fit the band alone.
    """

    clients: Indices
    """[K] Their indices in the view."""
    band_hz: float
    curves: Curves
    features: Floats
    """[F, K]"""
    value: Callable[[Floats], Floats]
    """From [F, N] sums to [N]."""
    pools: Callable[[], Sequence[Mask]]
    """[K] each: groups of clients from which a local search should start separately."""

    def evaluate(self, chosen: Mask) -> tuple[Floats, Floats]:
        """Return the objectives and the best splits of [N, K] schedules that fit."""
        split_hz = self.curves.split_hz(chosen, self.band_hz)
        cost = self.curves.cost(split_hz).sum(axis=1, where=chosen)
        return self.value(self.features @ chosen.T) + cost, split_hz

    def best_of(self, chosen: Mask) -> Schedule:
        objectives, split_hz = self.evaluate(chosen)
        row = objectives.argmin()
        return Schedule(objectives[row], self.clients[chosen[row]], split_hz[row, chosen[row]])


class Estimate:
    """A lower bound on the objective that costs only sums, and is close where a price is.

    At any price λ, a schedule costs at least Σ min_B (cost + λ·B) − λ·band. `terms` stacks each
    client's least bandwidth, its features, and that minimum at each of the table's prices.
    """

    def __init__(self, problem: Problem, price_count: int) -> None:
        curves, self._problem = problem.curves, problem
        self.prices, self.bought_hz = curves.table(problem.band_hz, price_count)
        self.costs = curves.cost(self.bought_hz)
        paid = self.costs + self.prices * self.bought_hz
        self.terms = np.concatenate([curves.least_hz[None], problem.features, paid])
        self.features = slice(1, 1 + len(problem.features))
        self._rent = self.prices * problem.band_hz * (1 + 2 * ROUNDING)

    def __call__(self, sums: Floats) -> Floats:
        """Bound N schedules from the [rows of `terms`, N] sums; infinite for a misfit."""
        cost = (sums[self.features.stop :] - self._rent).max(axis=0, initial=0)
        bound = self._problem.value(sums[self.features]) + cost
        return np.where(fits(sums[0], self._problem.band_hz), bound, np.inf)


def exact_search(problem: Problem, most_subsets: int) -> Schedule | None:
    """Return the optimum, or None if more than `most_subsets` schedules fit the band.

    Every schedule is bounded, and only those whose bound could still win are solved.
    """
    count = len(problem.clients)
    codes = _fitting_codes(problem.curves.least_hz, problem.band_hz, most_subsets)
    if codes is None:
        return None
    estimate = Estimate(problem, 24)
    bounds = np.empty(len(codes))
    for start in range(0, len(codes), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        bounds[rows] = estimate(estimate.terms @ _members(codes[rows], count).T.astype(float))
    first = bounds.argmin()
    best = problem.best_of(_members(codes[first, None], count))
    bounds[first] = np.inf
    rivals = np.flatnonzero(bounds < _to_beat(best))
    rivals = rivals[bounds[rivals].argsort(kind="stable")]
    while len(rivals) and bounds[rivals[0]] < _to_beat(best):
        found = problem.best_of(_members(codes[rivals[:512]], count))
        best, rivals = found if found.objective < best.objective else best, rivals[512:]
    return best


def _to_beat(best: Schedule) -> float:
    return best.objective - 1e-10 * abs(best.objective)


def _members(codes: NDArray[np.int64], count: int) -> Mask:
    octets = codes.astype("<i8", copy=False).view(np.uint8).reshape(-1, 8)
    return np.unpackbits(octets, axis=1, count=count, bitorder="little").view(bool)


@cache
def _every_subset(count: int) -> Floats:
    return _members(np.arange(2**count), count).astype(float)


def _fitting_codes(least_hz: Floats, band_hz: float, most: int) -> NDArray[np.int64] | None:
    """List the schedules that fit, bit k standing for client k."""
    if len(least_hz) > _CODE_BITS:
        return None
    head = min(len(least_hz), 10)
    totals_hz = _every_subset(head) @ least_hz[:head]
    codes = np.flatnonzero(fits(totals_hz, band_hz))
    totals_hz = totals_hz[codes]
    for client in range(head, len(least_hz)):
        room = fits(totals_hz + least_hz[client], band_hz)
        codes = np.concatenate([codes, codes[room] | 1 << client])
        totals_hz = np.concatenate([totals_hz, totals_hz[room] + least_hz[client]])
        if len(codes) > most:
            break
    return codes if len(codes) <= most else None
