"""Joint client scheduling and bandwidth allocation (JCSBA), as set out in docs/methods.md."""

import numpy as np

from bs_server.policies.bound import Bound
from bs_server.policies.demand import Mask, fits, grants, least_hz
from bs_server.policies.immune import immune_search
from bs_server.policies.pricing import upload_energy
from bs_server.policies.problem import Problem, Schedule
from bs_server.policies.seam import Decision, Policy, State, View
from bs_server.policies.search import solve
from bs_server.uplink import Floats

PAPER_BUDGET_J = 0.01


class Jcsba(Policy):
    """Minimises V·η·bound + Σ queue·energy each round; a queue holds a client's overspending."""

    def decide(self, view: View, state: State, rng: np.random.Generator) -> Decision:
        overspent_j = view.last_energy_j - view.energy_budget_j
        queue_j = np.maximum(np.add(state.get("queue_j", 0.0), overspent_j), 0)
        schedule = self.search(self.problem(view, queue_j), view, rng)
        state = {"queue_j": queue_j.tolist()}
        return Decision(grants(schedule.clients, schedule.bandwidth_hz), state)

    def search(self, problem: Problem, view: View, rng: np.random.Generator) -> Schedule:
        return solve(problem, self.settings.exact_subsets)

    def problem(self, view: View, queue_j: Floats) -> Problem:
        need_hz = least_hz(view)
        able = np.flatnonzero(fits(need_hz, view.bandwidth_hz))
        # Queue and energy are both counted in budgets, so that V means the same at any scale.
        weight = queue_j[able] * (PAPER_BUDGET_J / view.energy_budget_j) ** 2
        bits, gain = view.upload_bits[able], view.gain[able]
        curves = upload_energy(view.uplink, need_hz[able], weight, bits, view.max_power_w, gain)
        bound, scale = (
            guarded_bound(view, self.settings.guard),
            self.settings.v * view.learning_rate,
        )
        computing = weight * view.compute_j[able].sum(axis=1)
        return Problem(
            able,
            view.bandwidth_hz,
            curves,
            features=np.concatenate([bound.features[:, able], computing[None]]),
            value=lambda sums: scale * bound(sums[:-1]) + sums[-1],
            pools=lambda: _pools(view.holds[able]),
        )


class JcsbaImmune(Jcsba):
    """The same problem, searched as the paper does."""

    def search(self, problem: Problem, view: View, rng: np.random.Generator) -> Schedule:
        return immune_search(problem, np.flatnonzero(view.online), rng)


def guarded_bound(view: View, guard: bool) -> Bound:
    """Build the bound. A modality with no update yet is always guarded, or none would come."""
    guarded = np.logical_or(guard, np.isinf(view.drift).all(axis=0))
    # Where nothing is known, any equal δ asks for as many samples as fit.
    blank = guarded & (view.zeta == 0) & ~view.delta.any(axis=0)
    bound = Bound(view.samples, view.holds, view.zeta, view.delta + blank)
    bound.guard(guarded)
    return bound


def _pools(holds: Mask) -> list[Mask]:
    """Everyone, those without a modality, and those with nothing else.

    The bound jumps when a modality's first holder joins, which small exchanges cannot cross.
    """
    alone = holds.sum(axis=1) == 1
    pools = [np.ones(len(holds), bool), *~holds.T, *(holds.T & alone)]
    return list({pool.tobytes(): pool for pool in pools if pool.any()}.values())
