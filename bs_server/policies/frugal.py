"""`frugal`: the most learning that a share of a plain round's time and energy can buy.

A plain round is what the papers' methods run: as many clients as fit, with all their work, at full
clock and power, in float32. docs/frugal.md states the objective and what each lever earns.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from bs_server.policies.demand import fits, least_hz
from bs_server.policies.knapsack import choose
from bs_server.policies.offers import Menu, Offers
from bs_server.policies.seam import Decision, Grant, Policy, State, View
from bs_server.uplink import Floats
from protocol.tensors import FULL_PRECISION

_RELAXATIONS = (1, 1.4, 2, 4, 1e9)
"""Shares that buy too little are raised by these factors in turn, rather than a round wasted."""
_OVERHEAD_QUANTILE = 0.75
"""No lever shortens downloads and messages, so a round allows for most clients' in full."""


@dataclass(frozen=True)
class PlainRound:
    value: float
    seconds: float
    active_j: float
    """Computing and radio."""


class Frugal(Policy):
    uses_gradients = False
    defaults: ClassVar[Mapping[str, Any]] = {
        "aggregator.name": "annealed",
        "radio.bits_per_weight": 2,
    }
    menu = Menu()

    def decide(self, view: View, state: State, rng: np.random.Generator) -> Decision:
        samples = view.holds * view.samples[:, None]
        value = samples / np.maximum(samples.sum(axis=0), 1) * view.age
        view = replace(view, online=view.online & (view.gain > 0) & value.any(axis=1))
        if not view.online.any():
            return Decision([])
        plain = _plain_round(view, value)
        offers = Offers(view, value / plain.value, self.menu)
        # What the plain round would be worth if it could simply be scaled down.
        enough = min(self.settings.time_share, self.settings.energy_share) ** 0.5
        for factor in _RELAXATIONS:
            worth, decision = self._best_round(view, offers, plain, factor)
            if worth >= enough:
                break
        return decision

    def _best_round(
        self, view: View, offers: Offers, plain: PlainRound, factor: float
    ) -> tuple[float, Decision]:
        """Maximise value less energy less time, in units of `factor` plain rounds' costs."""
        overheads_s = np.sort(view.overhead_s[view.online])
        fixed_s = min(overheads_s[int(_OVERHEAD_QUANTILE * len(overheads_s))], plain.seconds)
        idle_w, plain_free_s = view.idle_w.sum(), plain.seconds - fixed_s
        most_s = min(factor * self.settings.time_share * plain_free_s, view.deadline_s - fixed_s)
        most_j = factor * self.settings.energy_share * (plain.active_j + idle_w * plain_free_s)
        unit_s = factor * plain.seconds
        unit_j = factor * max(plain.active_j + idle_w * plain.seconds, 1e-300)

        best, best_score = None, -np.inf
        for length in self.menu.lengths:
            round_s, active_j = fixed_s + length * most_s, most_j - idle_w * length * most_s
            hertz, joules = offers.costs(round_s)
            band, energy = hertz / view.bandwidth_hz, joules / unit_j
            choice = choose(offers.value, band, energy, active_j / unit_j)
            score = choice.net_value - idle_w * round_s / unit_j - round_s / unit_s
            if score > best_score:
                best, best_score = (round_s, choice, hertz), score
        if best is None:
            return 0.0, Decision([])
        round_s, choice, hertz = best
        grants = offers.grants(round_s, choice, hertz)
        worth = float(offers.value[choice.rows, choice.tasks].sum())
        return worth, Decision(grants, deadline_s=_deadline_s(view, grants, round_s))


def _deadline_s(view: View, grants: Sequence[Grant], round_s: float) -> float:
    """Wait a margin for stragglers, or in full for a client whose spread is not yet measured."""
    clients = [grant.client for grant in grants]
    if (view.age[clients].min(axis=1) == view.round).any():
        return view.deadline_s
    room_s = view.margin_s[clients].max() + round_s * 1e-6  # rounding must not make an upload late
    return min(float(round_s + room_s), view.deadline_s)


def _plain_round(view: View, value: Floats) -> PlainRound:
    """Price the round in which the clients who need least fill the band; at least one does."""
    view = replace(view, bits_per_weight=FULL_PRECISION, battery_j=np.full(len(value), np.inf))
    need_hz = least_hz(view)
    order = np.lexsort((-view.gain * view.online, need_hz))
    count = fits(need_hz[order].cumsum(), view.bandwidth_hz).sum()
    taken = order[: max(count, 1)]
    shares = need_hz[taken] / need_hz[taken].sum() if count else 1.0
    rate_bps = view.uplink.rate_bps(shares * view.bandwidth_hz, view.max_power_w, view.gain[taken])
    uplink_s = np.minimum(view.upload_bits[taken] / rate_bps, view.deadline_s)
    latency_s = view.overhead_s[taken] + view.compute_s[taken].sum(axis=1) + uplink_s
    active_j = view.compute_j[taken].sum() + view.max_power_w * uplink_s.sum()
    return PlainRound(value[taken].sum(), min(latency_s.max(), view.deadline_s), active_j)
