"""Asks the policy, checks its decision against the scenario, and prices each grant."""

import json
import math
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bs_server.plan import Limits, Plan
from bs_server.policies.seam import Decision, Grant, Policy, View
from bs_server.radio.cell import Cell
from bs_server.rounds.calibration import calibrate, refuse_if_impossible
from bs_server.rounds.costs import Costs
from bs_server.rounds.gradients import Gradients
from bs_server.uplink import Floats
from mfl_base.errors import RunError
from mfl_base.streams import stream
from protocol.tensors import FULL_PRECISION, PRECISIONS, Layout, blob_bytes

_TOLERANCE = 1 + 1e-9


@dataclass(frozen=True)
class Terms:
    """A checked grant with nothing left open, and what it is expected to cost."""

    client: int
    modalities: tuple[int, ...]
    bandwidth_hz: float
    power_w: float
    bits_per_weight: int
    clock: float
    work: float
    gain: float
    rate_bps: float
    compute_s: float
    compute_w: float
    """Mean power above idle while training at this clock, and encoding."""
    uplink_s: float
    latency_s: float
    most_j: float


@dataclass(frozen=True)
class Schedule:
    terms: list[Terms]
    """In client order."""
    deadline_s: float
    solve_s: float
    gains: Floats


class Scheduler:
    def __init__(
        self, plan: Plan, layouts: Mapping[str, Layout], policy: Policy, cell: Cell, costs: Costs
    ) -> None:
        self._plan, self._policy, self._cell, self._costs = plan, policy, cell, costs
        self._modalities = tuple(layouts)
        self._bits = {
            bits: _read_only(np.array([8.0 * blob_bytes(each, bits) for each in layouts.values()]))
            for bits in PRECISIONS
        }
        self.limits: Limits | None = None
        self.policy_state = "{}"
        self.spent_j = np.zeros(plan.study.clients)
        """With the most that each unanswered grant could cost, so a battery is never overdrawn."""
        self.unseen_j = np.zeros(plan.study.clients)
        """Reported since the policy last looked."""

    def calibrate(self) -> Limits:
        given = self._plan, self._cell, self._costs
        limits = self.limits = calibrate(*given, self._bits[FULL_PRECISION])
        refuse_if_impossible(*given, self._bits[self._plan.study.radio.bits_per_weight], limits)
        return limits

    def charge(self, terms: Terms, energy_j: float) -> None:
        self.spent_j[terms.client] += energy_j - terms.most_j
        self.unseen_j[terms.client] += energy_j

    def decide(
        self, round_index: int, online: NDArray[np.bool_], gradients: Gradients, download_s: float
    ) -> Schedule:
        view = self._view(round_index, online, gradients, download_s)
        state = json.loads(self.policy_state)
        rng = stream(self._plan.study.seed, "policy", round_index)
        started_s = time.perf_counter()
        decision = self._policy.decide(view, state, rng)
        solve_s = time.perf_counter() - started_s
        try:
            deadline_s, terms = self._checked(decision, view)
            self.policy_state = json.dumps(decision.state, allow_nan=False, default=_as_list)
        except (ValueError, TypeError) as fault:
            name = self._plan.study.policy.name
            raise RunError(
                f"The policy {name} broke a rule in round {round_index}: {fault}."
            ) from None
        terms = [each for each in terms if each.most_j <= view.battery_j[each.client]]
        self.unseen_j = np.zeros_like(self.unseen_j)
        for each in terms:
            self.spent_j[each.client] += each.most_j
        return Schedule(terms, deadline_s, solve_s, view.gain)

    def _view(
        self, round_index: int, online: NDArray[np.bool_], gradients: Gradients, download_s: float
    ) -> View:
        study, costs, compute_s = self._plan.study, self._costs, self._costs.compute_s
        assert self.limits is not None
        zeta, delta = gradients.estimate(costs.samples, costs.holds)
        arrays: dict[str, Any] = {
            "online": online & self._cell.present(round_index),
            "gain": self._cell.gains(round_index),
            "samples": costs.samples,
            "holds": costs.holds,
            "compute_s": compute_s,
            "compute_j": compute_s * costs.busy_w[:, None],
            "encode_s": costs.encode_s,
            "overhead_s": costs.overhead_s + download_s,
            # With a delay on the way, an upload planned to the very deadline is late by rounding.
            "margin_s": np.maximum(costs.margin_s, costs.overhead_s * 1e-3),
            "idle_w": np.nan_to_num(costs.idle_w),
            "min_clock": costs.min_clock,
            "clock_exponent": costs.clock_exponent,
            "battery_j": (study.energy.battery_j or np.inf) - self.spent_j,
            "last_energy_j": self.unseen_j,
            "zeta": zeta,
            "delta": delta,
            "drift": gradients.arrays["drift"],
            "age": round_index - gradients.arrays["round"],
        }
        return View(
            round=round_index,
            rounds=study.rounds,
            modalities=self._modalities,
            uplink=self._cell.uplink,
            bandwidth_hz=self.limits.bandwidth_hz,
            deadline_s=self.limits.deadline_s,
            max_power_w=study.radio.max_power_w,
            energy_budget_j=self.limits.budget_j,
            learning_rate=study.training.learning_rate,
            bits_per_weight=study.radio.bits_per_weight,
            bits_by_precision=self._bits,
            **{name: _read_only(array) for name, array in arrays.items()},
        )

    def _checked(self, decision: Decision, view: View) -> tuple[float, list[Terms]]:
        _require(isinstance(decision, Decision), "decide() must return a Decision")
        _require(isinstance(decision.state, dict), "its state must be a dict")
        deadline_s = view.deadline_s
        if decision.deadline_s is not None:
            _require(0 < decision.deadline_s <= deadline_s, "it may only shorten the deadline")
            deadline_s = float(decision.deadline_s) if deadline_s < math.inf else deadline_s
        terms = [self._terms(grant, view, deadline_s) for grant in decision.grants]
        _require(len({each.client for each in terms}) == len(terms), "it granted a client twice")
        total_hz = math.fsum(each.bandwidth_hz for each in terms)
        if total_hz > view.bandwidth_hz * _TOLERANCE:
            raise ValueError(f"it granted {total_hz:g} Hz of a band of {view.bandwidth_hz:g} Hz")
        return deadline_s, sorted(terms, key=lambda each: each.client)

    def _terms(self, grant: Grant, view: View, deadline_s: float) -> Terms:
        _require(isinstance(grant, Grant), "a decision's grants must be Grants")
        client = int(grant.client)
        _require(0 <= client < len(view.online) and view.online[client], "a client must be online")
        held = [column for column, holds in enumerate(view.holds[client].tolist()) if holds]
        modalities = held if grant.modalities is None else sorted({*map(int, grant.modalities)})
        _require(modalities and {*modalities} <= {*held}, "modalities must be ones that are held")
        bandwidth_hz, clock, work = float(grant.bandwidth_hz), float(grant.clock), float(grant.work)
        power_w = view.max_power_w if grant.power_w is None else float(grant.power_w)
        bits = int(grant.bits_per_weight or view.bits_per_weight)
        _require(0 < bandwidth_hz < math.inf, "a bandwidth must be above 0")
        _require(0 < power_w <= view.max_power_w * _TOLERANCE, "a power must be within the limit")
        _require(view.min_clock[client] <= clock <= 1, "a clock must be from min_clock to 1")
        _require(0 < work <= 1, "work must be above 0 and at most 1")
        _require(bits in PRECISIONS, "bits per weight must be 2, 4, 8 or 32")

        def total(by_modality: Floats) -> float:
            return float(sum(by_modality[column] for column in modalities))

        gain = float(view.gain[client])
        rate_bps = float(view.uplink.rate_bps(bandwidth_hz, power_w, gain))
        uplink_s = total(self._bits[bits]) / rate_bps if rate_bps else math.inf
        encode_s = total(view.encode_s[client]) if bits < FULL_PRECISION else 0.0
        compute_s = total(view.compute_s[client]) * work / clock + encode_s
        busy_w = float(self._costs.busy_w[client])
        train_j = total(view.compute_j[client]) * work * clock ** float(view.clock_exponent[client])
        compute_w = (train_j + encode_s * busy_w) / compute_s if compute_s else busy_w
        most_j = (compute_s + float(self._costs.margin_s[client])) * compute_w
        most_j += power_w * min(uplink_s, deadline_s, self._plan.study.station.patience_s)
        latency_s = float(view.overhead_s[client]) + compute_s + uplink_s
        chosen = tuple(modalities), bandwidth_hz, power_w, bits, clock, work
        expected = compute_s, compute_w, uplink_s, latency_s, most_j
        return Terms(client, *chosen, gain, rate_bps, *expected)


def _require(holds: object, rule: str) -> None:
    if not holds:
        raise ValueError(rule)


def _read_only(array: NDArray[Any]) -> NDArray[Any]:
    view = array.view()
    view.flags.writeable = False
    return view


def _as_list(value: object) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    raise TypeError(f"its state must be JSON, and a {type(value).__name__} is not")
