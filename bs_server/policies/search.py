"""The priced local search, for fleets too large to search exactly."""

from functools import cache

import numpy as np

from bs_server.policies.demand import Indices, Mask, first_fit
from bs_server.policies.problem import Estimate, Problem, Schedule, exact_search
from bs_server.uplink import Floats

_PRICES, _RANKINGS = 32, 4
_MOVES = 16, 4, 4
"""For the best start and the next two. One that needs more is only walking towards the best."""
_SINGLES, _PAIRED = 32, 8


def solve(problem: Problem, exact_subsets: int) -> Schedule:
    return exact_search(problem, exact_subsets) or local_search(problem)


def local_search(problem: Problem) -> Schedule:
    """Rank each pool by worth per hertz, then improve the best starts by exchanging clients."""
    search = _Search(problem)
    starts = dict(search.start(pool) for pool in problem.pools())
    tries = zip(sorted(starts), _MOVES, strict=False)
    ends = [search.exchange(starts[score], moves) for score, moves in tries]
    return problem.best_of(np.array([*ends, np.zeros(len(problem.clients), bool)]))


class _Search:
    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.estimate = Estimate(problem, _PRICES)
        self.terms = self.estimate.terms

    def start(self, pool: Mask) -> tuple[float, Mask]:
        """Take the best prefix of a ranking, and rank again from there while that helps."""
        members, least_hz = np.flatnonzero(pool), self.problem.curves.least_hz
        by_need = members[least_hz[members].argsort()]
        chosen = self._mask(first_fit(by_need, least_hz, self.problem.band_hz))
        best = float(self.estimate(self.terms @ chosen[:, None])[0]), chosen
        for ranking in range(_RANKINGS):
            order = members[np.argsort(-self._per_hz(self._worth(chosen))[members])]
            order = order[: least_hz[order].cumsum().searchsorted(self.problem.band_hz) + 1]
            scores = self.estimate(self.terms[:, order].cumsum(axis=1))
            chosen = self._mask(order[: scores.argmin() + 1])
            if scores.min() < best[0]:
                best = float(scores.min()), chosen
            elif ranking:
                break
        return best

    def exchange(self, chosen: Mask, moves: int) -> Mask:
        """Make the best exchange of up to two clients each way, while one helps."""
        for _ in range(moves):
            worth = self._worth(chosen)
            per_hz, surplus = self._per_hz(worth), worth - self.estimate.costs[-1]
            leavers = _shortlist(np.flatnonzero(chosen), per_hz, surplus)
            joiners = _shortlist(np.flatnonzero(~chosen), -per_hz, -surplus)
            leaving, joining = _groups(len(leavers)), _groups(len(joiners))
            left = self.terms @ chosen[:, None] - self.terms[:, leavers] @ leaving
            added = self.terms[:, joiners] @ joining
            out, into = np.nonzero(left[0, :, None] + added[0] <= self.problem.band_hz)
            out, into = np.append(0, out), np.append(0, into)
            scores = self.estimate(left.take(out, axis=1) + added.take(into, axis=1))
            move = scores.argmin()
            if not scores[move] < scores[0] - 1e-7 * abs(scores[0]):
                break
            chosen = chosen.copy()
            chosen[leavers[leaving[:, out[move]] > 0]] = False
            chosen[joiners[joining[:, into[move]] > 0]] = True
        return chosen

    def _mask(self, clients: Indices) -> Mask:
        return np.bincount(clients, minlength=self.terms.shape[1]) > 0

    def _worth(self, chosen: Mask) -> Floats:
        """[K] How much lower the value is with each client than without, the others staying."""
        features, sign = self.problem.features, np.where(chosen, -1.0, 1.0)
        sums = features @ chosen[:, None]
        return sign * (self.problem.value(sums) - self.problem.value(sums + sign * features))

    def _per_hz(self, worth: Floats) -> Floats:
        """[K] The highest price at which each client still pays its way."""
        gain = worth - self.estimate.costs
        return np.asarray((gain / self.estimate.bought_hz).max(axis=0))


def _shortlist(clients: Indices, *keys: Floats) -> Indices:
    """Take the clients that come first by each key in turn."""
    ranked = np.stack([clients[key[clients].argsort()[:_SINGLES]] for key in keys], axis=1)
    return np.array(list(dict.fromkeys(ranked.ravel().tolist()))[:_SINGLES], dtype=np.intp)


@cache
def _groups(count: int) -> Floats:
    """[count, groups] Nobody, each client alone, and each pair of the first few."""
    alone = np.eye(count)
    one, other = np.triu_indices(min(count, _PAIRED), 1)
    return np.hstack([np.zeros((count, 1)), alone, alone[:, one] + alone[:, other]])
