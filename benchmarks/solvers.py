"""Time JCSBA's solvers side by side, measure how far each is from the optimum, and time `frugal`.

    python benchmarks/solvers.py

Times are process CPU time for a whole `decide`, on one thread. Small fleets are held against
every schedule solved in full, large ones against a lower bound from linear programs.
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import heapq
import itertools
import time
from dataclasses import replace

import numpy as np
from scipy.optimize import linprog

from bs_server.policies.demand import fits
from bs_server.policies.frugal import Frugal
from bs_server.policies.jcsba import Jcsba, JcsbaImmune, guarded_bound
from bs_server.policies.nominal import nominal_view
from bs_server.policies.problem import Estimate
from bs_server.policies.seam import Policy, State, View
from bs_server.policies.settings import PolicySettings
from bs_server.uplink import Floats, Uplink
from mfl_base.units import from_db, from_dbm, with_prefix

SETTINGS = PolicySettings(guard=False)
ROWS = [(10, 10e6, 200), (14, 14e6, 20), (1000, 10e6, 3), (1000, 1e9, 3)]
"""Clients, band and instances."""
CLOSE_ENOUGH = 0.007
"""The branching stops once its bound is this near, so a smaller true gap is not resolved."""


def instance(clients: int, band_hz: float, rng: np.random.Generator) -> tuple[View, Floats]:
    """Draw a round and its queues, with the paper's CREMA-D constants and a 50 ms deadline."""
    holds = rng.random((clients, 2)) > 0.3
    holds[np.arange(clients), rng.integers(2, size=clients)] |= ~holds.any(axis=1)
    samples = rng.integers(372, 1117, clients).astype(float)
    cycles = holds * samples[:, None] * [2000, 8000]
    km = np.maximum(0.5 * np.sqrt(rng.random(clients)), 0.01)
    view = nominal_view(
        holds,
        np.array([562_400.0, 557_056.0]),
        uplink=Uplink(noise_psd_w_per_hz=from_dbm(-174)),
        bandwidth_hz=band_hz,
        deadline_s=0.05,
        max_power_w=from_dbm(23),
        gain=from_db(-128.1) * km**-3.76 * rng.exponential(size=clients),
        samples=samples,
        compute_s=cycles / 1.55e9,
        compute_j=cycles * 1e-27 * 1.55e9**2,
        zeta=rng.uniform(0.5, 2, 2),
        delta=rng.uniform(0.1, 0.8, (clients, 2)),
    )
    return view, rng.exponential(1 / clients, clients) * (rng.random(clients) > 0.3)


def optimum(view: View, queue_j: Floats) -> float:
    problem = Jcsba(SETTINGS).problem(view, queue_j)
    chosen = np.array(list(itertools.product([False, True], repeat=len(problem.clients))))
    return problem.best_of(
        chosen[fits(chosen @ problem.curves.least_hz, view.bandwidth_hz)]
    ).objective


def lower_bound(view: View, queue_j: Floats, known: float) -> float:
    """Bound the optimum from below, by branching until within `CLOSE_ENOUGH` of `known`.

    With each share s_m in an interval, A_m = 2U(1 − s) + 2T(1/s − 3 + 2s) is at least linear
    in the schedule, and with ΣA_m in an interval its root is at least the chord. Energy is at
    least its Lagrangian at each price. A box's bound is the linear program over fractional
    schedules, in the variables (schedule, energy, ΣA).
    """
    problem, bound = Jcsba(SETTINGS).problem(view, queue_j), guarded_bound(view, False)
    estimate, scale, count = Estimate(problem, 16), view.learning_rate, len(problem.clients)
    totals = view.samples @ view.holds
    share, weighted = problem.features[:4].reshape(2, 2, count) / totals[:, None]
    spread, zeta = bound.spread[:, 0], bound.zeta[:, 0]
    paid = estimate.terms[estimate.features.stop :] / known
    fixed = np.vstack([paid, estimate.terms[0] / view.bandwidth_hz, share, -share])
    extra = np.zeros((len(fixed) + 1, 2))
    extra[: len(paid), 0] = extra[-1, 1] = -1
    rent = estimate.prices[:, 0] * view.bandwidth_hz / known

    def relax(box: Floats) -> tuple[float, int]:
        """Return a box's bound over `known`, and the side along which it is loosest."""
        (low, high), (least, most) = box[:2].T, box[2]
        on = high > 0
        nearest = np.clip(0.5**0.5, low, np.where(on, high, 1))
        bend = 1 / nearest - 3 + 2 * nearest
        linear = 2 * on[:, None] * (bend[:, None] * weighted - spread[:, None] * share)
        constant = np.where(on, 2 * spread, zeta**2)
        chord = 1 / (least**0.5 + most**0.5)
        solved = linprog(
            np.append(problem.features[4] / known, [1, scale * chord / known]),
            np.hstack([np.vstack([fixed, linear.sum(axis=0)]), extra]),
            np.concatenate([rent, [1], high, -low, [-constant.sum()]]),
            bounds=[(0, 1)] * count + [(0, None), (least, most)],
        )
        if solved.status == 2:
            return np.inf, 0
        if not solved.success:
            raise RuntimeError(solved.message)
        schedule, total = solved.x[:count], solved.x[-1]
        shares = np.where(on, share @ schedule, 1)
        slack = on * (weighted @ schedule) * (1 / shares - 3 + 2 * shares - bend) / total**0.5
        sag = total**0.5 - least**0.5 - chord * (total - least)
        floor = solved.fun + scale * (least**0.5 - chord * least) / known
        return floor, int(np.argmax([*slack, sag]))

    sides = [[(0, 0), (row[row > 0].min(), 1)] for row in share]
    boxes = [np.array([*two, (1e-12, (known / scale) ** 2)]) for two in itertools.product(*sides)]
    heap: list[tuple[float, int, list[list[float]]]] = []
    while True:
        for box in boxes:
            heapq.heappush(heap, (*relax(box), box.tolist()))
        floor, side, widest = heapq.heappop(heap)
        if floor * (1 + CLOSE_ENOUGH) >= 1:
            return min(floor, 1) * known
        low, high = widest[side]
        boxes = [np.array(widest), np.array(widest)]
        middle = (low * high) ** 0.5 if side < 2 else ((low**0.5 + high**0.5) / 2) ** 2
        boxes[0][side, 1] = boxes[1][side, 0] = middle


def with_levers(view: View) -> View:
    """Give `frugal` its widest choice: two bits a weight, and a clock that can be set."""
    full_bits = view.bits_by_precision[32]
    return replace(
        view,
        bits_per_weight=2,
        bits_by_precision={32: full_bits, 2: full_bits / 15},
        min_clock=np.full(len(view.online), 0.4),
    )


def decision_s(policy: Policy, view: View, state: State, seed: int) -> float:
    repeats_s = []
    for _ in range(3):
        rng, start_s = np.random.default_rng(seed), time.process_time()
        policy.decide(view, state, rng)
        repeats_s.append(time.process_time() - start_s)
    return float(np.median(repeats_s))


def measure(clients: int, band_hz: float, instances: int) -> tuple[Floats, Floats]:
    """Return by instance the seconds of jcsba, jcsba-immune and frugal, and the first two gaps."""
    seconds, gaps = np.empty((instances, 3)), np.empty((instances, 2))
    for seed in range(instances):
        view, queue_j = instance(clients, band_hz, np.random.default_rng([clients, seed]))
        state, objectives = {"queue_j": queue_j.tolist()}, []
        for column, policy in enumerate([Jcsba(SETTINGS), JcsbaImmune(SETTINGS)]):
            problem = policy.problem(view, queue_j)
            objectives.append(policy.search(problem, view, np.random.default_rng(seed)).objective)
            seconds[seed, column] = decision_s(policy, view, state, seed)
        seconds[seed, 2] = decision_s(Frugal(SETTINGS), with_levers(view), {}, seed)
        best = (
            optimum(view, queue_j) if clients <= 14 else lower_bound(view, queue_j, objectives[0])
        )
        gaps[seed] = np.maximum(np.array(objectives) / best - 1, 0)
    return seconds, gaps


def main() -> None:
    print("| Clients | Band | Instances | Gap to | Policy | Median | Optimal | Mean gap | Worst |")
    print("|---:|---:|---:|---|---|---:|---:|---:|---:|")
    medians_s = {}
    for clients, band_hz, instances in ROWS:
        seconds, gaps = measure(clients, band_hz, instances)
        medians_s[clients, band_hz] = np.median(seconds, axis=0)
        for column, name in enumerate(["jcsba", "jcsba-immune"]):
            gap, small = gaps[:, column], clients <= 14
            cells = [clients, with_prefix(band_hz, "Hz"), instances]
            cells += ["optimum" if small else "lower bound", f"`{name}`"]
            cells += [with_prefix(medians_s[clients, band_hz][column], "s")]
            cells += [f"{np.mean(gap < 1e-9):.0%}" if small else "-"]
            print("|", " | ".join(map(str, cells)), f"| {gap.mean():.2%} | {gap.max():.2%} |")
    exact_s, immune_s, frugal_s = medians_s[10, 10e6]
    largest_s = max(medians_s[row][0] for row in medians_s if row[0] == 1000)
    print(f"\nAt 10 clients `jcsba` is {immune_s / exact_s:.1f} times as fast as `jcsba-immune`.")
    print(f"At 1,000 it takes at most {largest_s / immune_s:.1f} times the immune search at 10.")
    print(f"Gaps to a lower bound are ceilings: the branching stops at {CLOSE_ENOUGH:.1%}.")
    print(f"\nAt 10 clients `frugal` takes {frugal_s / immune_s:.2f} of `jcsba-immune`'s time.")
    for (clients, band_hz), row_s in medians_s.items():
        fleet = f"{clients} clients and {with_prefix(band_hz, 'Hz')}"
        print(f"With {fleet} it takes {with_prefix(row_s[2], 's')}.")


if __name__ == "__main__":
    main()
