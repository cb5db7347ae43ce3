"""`frugal`: the most learning that a share of a plain round's time and energy can buy.

A plain round is what the papers' methods run: as many clients as fit, with all their work, at full
clock and power, in float32. docs/frugal.md states the objective and what each lever earns.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from bs_server.policies.demand import fits, least_hz
from bs_server.policies.knapsack import choose
from bs_server.policies.offers import Offers
from bs_server.policies.seam import Decision, Policy, State, View
from bs_server.uplink import Floats

_LENGTHS = np.array([1.0, 0.75, 0.5])
"""The rounds that are tried, as shares of the longest allowed."""
_RELAXATIONS = (1, 2, 4, 1e9)
"""Where the allowance admits nobody, it is raised rather than a round wasted."""
AGE = 1.0
POWER = 0.5


@dataclass(frozen=True)
class PlainRound:
    value: float
    seconds: float
    active_j: float
    """Computing and radio."""


class Frugal(Policy):
    uses_gradients = False
    defaults: ClassVar[Mapping[str, Any]] = {
        "aggregator.name": "momentum",
        "radio.bits_per_weight": 2,
    }

    def decide(self, view: View, state: State, rng: np.random.Generator) -> Decision:
        held = view.holds * view.samples[:, None]
        value = held / np.maximum(held.sum(axis=0), 1) * view.age**AGE
        able = view.online & (view.gain > 0) & value.any(axis=1)
        if not able.any():
            return Decision([])
        plain = plain_round(replace(view, online=able), value)
        for factor in _RELAXATIONS:
            if decision := self._within(view, able, value / plain.value, plain, factor):
                return decision
        return Decision([])

    def _within(
        self, view: View, able: Any, value: Floats, plain: PlainRound, factor: float
    ) -> Decision | None:
        waits_s = np.sort(view.overhead_s[able])
        fixed_s = min(waits_s[len(waits_s) * 3 // 4], plain.seconds)
        free_s = factor * self.settings.time_share * (plain.seconds - fixed_s)
        round_s = fixed_s + min(free_s, view.deadline_s - fixed_s) * _LENGTHS
        idle_w = view.idle_w.sum()
        plain_j = max(plain.active_j + idle_w * plain.seconds, 1e-300)
        spare_j = plain.active_j + idle_w * (plain.seconds - fixed_s)
        spare_j = factor * self.settings.energy_share * spare_j - idle_w * (round_s - fixed_s)

        offers = Offers(view, np.flatnonzero(able), value, round_s, POWER)
        picks, net = choose(
            offers.value,
            offers.bandwidth_hz / view.bandwidth_hz,
            offers.energy_j / plain_j,
            spare_j / plain_j,
        )
        net -= round_s * (1 / plain.seconds + idle_w / plain_j)
        best = int(net.argmax())
        if net[best] == -np.inf:
            return None
        grants = offers.grants(best, picks[best])
        margin_s = max(view.margin_s[grant.client] for grant in grants)
        deadline_s = min(float(round_s[best] * (1 + 1e-6) + margin_s), view.deadline_s)
        return Decision(grants, deadline_s=deadline_s)


def plain_round(view: View, value: Floats) -> PlainRound:
    """Price the round in which the clients who need least fill the band; at least one does."""
    view = replace(view, bits_per_weight=32, battery_j=np.full(len(value), np.inf))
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
