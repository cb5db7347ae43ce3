"""The greedy paper's policies. Utility is Σ (samples − τ·B·P); see docs/methods.md."""

import numpy as np

from bs_server.policies.demand import first_fit, fits, grants, least_hz, needed_bps
from bs_server.policies.pricing import hertz_watts
from bs_server.policies.problem import Problem, Schedule
from bs_server.policies.seam import Decision, Policy, State, View
from bs_server.policies.search import solve
from bs_server.policies.settings import PolicySettings
from bs_server.uplink import Floats


class Greedy(Policy):
    """Algorithm 1, repaired: by falling utility per hertz, each client that fits and pays."""

    uses_gradients = False

    def decide(self, view: View, state: State, rng: np.random.Generator) -> Decision:
        power_w = np.full(len(view.gain), view.max_power_w)
        if self.settings.power == "iteration-17":
            power_w = _iteration_17_w(view)
        need_hz = least_hz(view, power_w)
        per_hz = view.samples / need_hz - _cost_per_hz_w(view, self.settings) * power_w
        order = np.argsort(-per_hz, kind="stable")
        clients = np.sort(first_fit(order[per_hz[order] > 0], need_hz, view.bandwidth_hz))
        return Decision(grants(clients, need_hz[clients], power_w[clients]))


class MaxUtility(Policy):
    """The optimum of the same utility over selection, bandwidth and power together."""

    uses_gradients = False

    def decide(self, view: View, state: State, rng: np.random.Generator) -> Decision:
        schedule = self.search(self.problem(view))
        clients, bandwidth_hz = schedule.clients, schedule.bandwidth_hz
        rate_bps, gain = needed_bps(view)[clients], view.gain[clients]
        power_w = np.minimum(
            view.uplink.min_power_w(rate_bps, bandwidth_hz, gain), view.max_power_w
        )
        return Decision(grants(clients, bandwidth_hz, power_w))

    def search(self, problem: Problem) -> Schedule:
        return solve(problem, self.settings.exact_subsets)

    def problem(self, view: View) -> Problem:
        need_hz, cost = least_hz(view), _cost_per_hz_w(view, self.settings)
        able = np.flatnonzero(fits(need_hz, view.bandwidth_hz))
        return Problem(
            able,
            view.bandwidth_hz,
            hertz_watts(view.uplink, need_hz[able], cost, needed_bps(view)[able], view.gain[able]),
            features=view.samples[None, able],
            value=lambda sums: -sums[0],
            pools=lambda: [np.ones(len(able), bool)],
        )


class MaxClients(MaxUtility):
    """Benchmark 2: as many clients as fit, whatever their data, with the same power control."""

    def search(self, problem: Problem) -> Schedule:
        need_hz = problem.curves.least_hz
        taken = first_fit(need_hz.argsort(kind="stable"), need_hz, problem.band_hz)
        return problem.best_of(np.isin(np.arange(len(need_hz)), taken)[None])


def _cost_per_hz_w(view: View, settings: PolicySettings) -> float:
    """Return τ. Unless it is set, the whole band at full power costs a mean client's samples."""
    if settings.cost_per_hz_w is not None:
        return settings.cost_per_hz_w
    return float(view.samples.mean()) / (view.bandwidth_hz * view.max_power_w)


def _iteration_17_w(view: View) -> Floats:
    """Run P ← (1 + 1/x)·ln(1 + x), with x the SNR and P in milliwatts, then clip it."""
    noise_w = view.uplink.noise_w(np.minimum(least_hz(view), view.bandwidth_hz))
    snr_per_mw = np.maximum(1e-3 * view.gain / noise_w, 1e-100)
    power_mw = np.ones(len(view.gain))
    for _ in range(40):
        snr = snr_per_mw * power_mw
        power_mw = (1 + 1 / snr) * np.log1p(snr)
    return np.minimum(1e-3 * power_mw, view.max_power_w)
