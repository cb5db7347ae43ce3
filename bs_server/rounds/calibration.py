"""Choosing the band, the deadline and the energy budget that a user left open.

Nothing here depends on the policy or on the upload's precision, so all runs of a comparison may
share the result.
"""

import math

import numpy as np

from bs_server.plan import Limits, Plan
from bs_server.radio.cell import Cell
from bs_server.rounds.costs import Costs
from bs_server.uplink import Floats
from mfl_base.errors import InputError
from mfl_base.units import with_prefix

_NOMINAL_DEADLINE_S = 0.05
_NOMINAL_BUDGET_J = 0.01
_NOMINAL_HZ_PER_CLIENT = 1e6
_NOMINAL_CLIENTS = 10
_SHARE_THAT_FITS = 0.6
_BUDGET_SHARE = 0.5
"""Of a typical client's round, as in the JCSBA paper."""
_REAL_LEAST_WINDOW_S = 0.1
_REAL_FASTEST_BPS = 1e8
"""What a broker on a small host can be trusted to pace, over all clients."""
_DRAWS = 20


def calibrate(plan: Plan, cell: Cell, costs: Costs, full_bits: Floats) -> Limits:
    """Choose limits under which both computing and the uplink matter, and not everyone fits.

    `full_bits` is the size of each submodel at full precision.
    """
    radio, known = plan.study.radio, costs.samples > 0
    bits, compute_s = (costs.holds @ full_bits)[known], costs.compute_s.sum(axis=1)[known]
    busy_s = compute_s + (costs.overhead_s + costs.margin_s)[known]
    gains = np.array([cell.gains(1 + draw)[known] for draw in range(_DRAWS)])

    def least_hz(deadline_s: float) -> Floats:
        window_s = np.maximum(deadline_s - busy_s, 1e-12)
        return cell.uplink.min_bandwidth_hz(bits / window_s, radio.max_power_w, gains)

    given_s = radio.deadline_s if radio.deadline_s != math.inf else None
    band_hz, deadline_s, budget_j = radio.bandwidth_hz, given_s, plan.study.energy.budget_j
    nominal_hz = _NOMINAL_HZ_PER_CLIENT * max(len(bits), _NOMINAL_CLIENTS)
    if plan.nominal:
        band_hz = band_hz or nominal_hz
        alone_hz = least_hz(_NOMINAL_DEADLINE_S)
        if deadline_s or np.mean(alone_hz <= band_hz * max(1 / len(bits), 0.5)) >= 0.5:
            deadline_s, budget_j = deadline_s or _NOMINAL_DEADLINE_S, budget_j or _NOMINAL_BUDGET_J
    fitting = math.ceil(_SHARE_THAT_FITS * len(bits))

    def band_for(deadline_s: float) -> float:
        need_hz = np.sort(least_hz(deadline_s), axis=1)[:, :fitting]
        return float(np.median(np.where(np.isfinite(need_hz), need_hz, 0).sum(axis=1)))

    if deadline_s is None:
        window_s = float(np.median(compute_s))
        if not plan.virtual:
            window_s = max(window_s, _REAL_LEAST_WINDOW_S, bits.sum() / _REAL_FASTEST_BPS)
        slow_s = float(np.quantile(busy_s, 0.9))
        deadline_s = max(float(np.median(busy_s)) + window_s, slow_s + window_s / 3, 1e-3)
        for _ in range(60):  # until most links can carry an upload at all, within a given band
            reachable = np.isfinite(least_hz(deadline_s)).sum() >= 0.7 * (gains > 0).sum()
            if reachable and band_for(deadline_s) <= (band_hz or math.inf):
                break
            deadline_s *= 1.25
        deadline_s = _rounded_up(deadline_s)
    # Under a given deadline that hardly anyone can meet, nobody's need can size the band.
    band_hz = band_hz or _rounded_up(max(band_for(deadline_s) or nominal_hz, 1e3))
    if budget_j is None:
        radio_j = radio.max_power_w * np.maximum(deadline_s - busy_s, 0)
        round_j = float(np.median(compute_s * costs.busy_w[known] + radio_j))
        budget_j = _rounded_up(max(_BUDGET_SHARE * round_j, 1e-9))
    endless = not radio.emulate or radio.deadline_s == math.inf
    return Limits(
        bandwidth_hz=band_hz, deadline_s=math.inf if endless else deadline_s, budget_j=budget_j
    )


def refuse_if_impossible(
    plan: Plan, cell: Cell, costs: Costs, bits: Floats, limits: Limits
) -> None:
    """Raise unless some client could be in time with the whole band and its best channel."""
    known, compute_s = costs.samples > 0, costs.compute_s.sum(axis=1)
    quickest_s = math.inf
    for round_index in range(1, 201):
        rate_bps = cell.uplink.rate_bps(
            limits.bandwidth_hz, plan.study.radio.max_power_w, cell.gains(round_index)
        )
        latency_s = compute_s + (costs.holds @ bits) / np.maximum(rate_bps, 1e-9)
        quickest_s = min(quickest_s, float(latency_s[known].min()))
        if quickest_s <= limits.deadline_s:
            return
    raise InputError(
        f"Nobody can ever meet the deadline of {with_prefix(limits.deadline_s, 's')}: with all "
        f"{with_prefix(limits.bandwidth_hz, 'Hz')} to itself, the best placed client needs "
        f"{with_prefix(quickest_s, 's')}. Raise radio.deadline_s or radio.bandwidth_hz, or leave "
        "them out to have them calibrated."
    )


def _rounded_up(value: float) -> float:
    """To two figures."""
    unit = 10.0 ** (math.floor(math.log10(value)) - 1)
    return float(f"{math.ceil(value / unit) * unit:.3g}")
