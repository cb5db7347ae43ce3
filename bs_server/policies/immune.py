"""Algorithm 2 of the JCSBA paper, with each generation solved as one batch."""

import numpy as np

from bs_server.policies.demand import Indices, Mask, fits
from bs_server.policies.problem import Problem, Schedule
from bs_server.uplink import Floats

POPULATION, GENERATIONS, CLONES, MUTATION = 20, 10, 5, 0.175
PARENTS = POPULATION // CLONES
CROWDING = 0.5
"""ε2 over ε1: what concentration counts for against affinity."""


def immune_search(problem: Problem, online: Indices, rng: np.random.Generator) -> Schedule:
    """Search over a bit for each online client, as the paper does: even those that cannot fit."""
    count, places = len(online), online.searchsorted(problem.clients)
    need_hz = np.full(count, 2 * problem.band_hz)
    need_hz[places] = problem.curves.least_hz
    radius = max(1, round(count / 5))

    def objectives(antibodies: Mask) -> Floats:
        found, feasible = (
            np.full(len(antibodies), np.inf),
            fits(antibodies @ need_hz, problem.band_hz),
        )
        if feasible.any():
            found[feasible] = problem.evaluate(antibodies[feasible][:, places])[0]
        return found

    population = rng.random((POPULATION, count)) < 0.5
    scores = objectives(population)
    best_score, best = np.inf, np.zeros(count, bool)
    for generation in range(GENERATIONS + 1):
        if scores.min() < best_score:
            best_score, best = scores.min(), population[scores.argmin()]
        if generation == GENERATIONS:
            break
        concentration = ((population[:, None] != population).sum(axis=2) <= radius).mean(axis=1)
        parents = np.argsort(CROWDING * concentration - _affinity(scores))[:PARENTS]
        flips = rng.random((POPULATION, count)) < MUTATION
        mutants = population[parents].repeat(CLONES, axis=0) ^ flips
        newcomers = np.concatenate([mutants, rng.random((PARENTS, count)) < 0.5])
        population = np.concatenate([population[parents], newcomers])
        scores = np.concatenate([scores[parents], objectives(newcomers)])
        survivors = scores[:-PARENTS].argsort()[: POPULATION - PARENTS]
        kept = np.concatenate([survivors, np.arange(-PARENTS, 0)])
        population, scores = population[kept], scores[kept]
    return problem.best_of(best[None, places])


def _affinity(scores: Floats) -> Floats:
    """Equation (50) scaled to at most 1; any feasible schedule beats an infeasible one's 0."""
    feasible = scores < np.inf
    lead = np.where(feasible, scores.max(initial=0, where=feasible) - scores, 0)
    return np.asarray(lead / (lead.max() or 1) + 1e-9 * feasible)
