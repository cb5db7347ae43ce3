"""Splitting the band by one price per hertz.

Each client has a convex cost of its bandwidth. At a price λ it buys the bandwidth that
minimises cost + λ·B, and never less than its deadline needs. The split is optimal at the price
at which the purchases fill the band. Prices are held as logarithms, since they span hundreds
of orders of magnitude.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import ArrayLike

from bs_server.policies.demand import Mask
from bs_server.uplink import LN2, Floats, Uplink

_LEAST_WEIGHT = 1e-280
"""Stands for a weight of zero: beside any other such a client gets its minimum, and among its
like the split is that of equal weights."""

_THRIFTIEST_NATS = 1.59362426004004
"""The y at which B·P is least under a noise density: y·e^y = 2(e^y − 1)."""


class Shape:
    """ln B against ln λ for a client of unit scale, tabulated to about 1e-7."""

    def __init__(self, log_price: Floats, log_hz: Floats) -> None:
        self._knots = log_price[1:-1]
        self._rising_knots = -log_hz[1:-1]
        self._slope = np.diff(log_hz) / np.diff(log_price)
        self._offset = log_hz[:-1] - self._slope * log_price[:-1]

    def log_hz_and_slope(self, log_price: Floats) -> tuple[Floats, Floats]:
        piece = self._knots.searchsorted(log_price)
        slope = self._slope[piece]
        return self._offset[piece] + slope * log_price, slope

    def log_price(self, log_hz: Floats) -> Floats:
        piece = self._rising_knots.searchsorted(-log_hz)
        return np.asarray((log_hz - self._offset[piece]) / self._slope[piece])


@dataclass(frozen=True)
class Curves:
    """[K] Clients' costs of bandwidth. Methods broadcast over leading axes."""

    least_hz: Floats
    weight: Floats
    unweighted_cost: Callable[[Floats], Floats]
    shape: Shape
    log_scale_hz: Floats
    log_scale_price: Floats

    def cost(self, bandwidth_hz: Floats) -> Floats:
        return self.weight * self.unweighted_cost(bandwidth_hz)

    def log_price(self, bandwidth_hz: ArrayLike) -> Floats:
        """Return the price at which each client would buy this much."""
        log_hz = np.log(bandwidth_hz) - self.log_scale_hz
        return self.shape.log_price(log_hz) + self.log_scale_price

    def table(self, band_hz: float, count: int) -> tuple[Floats, Floats]:
        """Return [count, 1] prices over the range that matters, and [count, K] purchases."""
        paying = self.weight > 0
        if not paying.any():
            return np.zeros((1, 1)), self.least_hz[None]
        highest = self.log_price(self.least_hz)[paying].max()
        lowest = max(self.log_price(band_hz)[paying].min(), highest - 40)
        log_price = lowest + np.arange(count)[:, None] * ((highest - lowest) / (count - 1))
        return np.exp(log_price), np.maximum(self._wanted_hz(log_price)[0], self.least_hz)

    def split_hz(self, chosen: Mask, band_hz: float) -> Floats:
        """[N, K] The cheapest split for each of N schedules that fit; the least for the unchosen.

        Newton's method on the logarithm of what the clients above their minimum buy, inside a
        bracket that is halved where a step would leave it.
        """
        least_hz = self.least_hz
        spare_hz = np.maximum(band_hz - chosen @ least_hz, 0)[:, None]
        # One client takes all that is spare at the lower price; none over its share at the upper.
        offers_hz = np.array([spare_hz, spare_hz / (len(least_hz) or 1)]) + least_hz
        low, high = self.log_price(offers_hz).max(-1, keepdims=True, initial=-1e4, where=chosen)
        log_price, floor_hz = low, 1e-11 * band_hz
        for _ in range(100):
            wanted_hz, slope = self._wanted_hz(log_price)
            free_hz = wanted_hz * (chosen & (wanted_hz > least_hz))
            extra_hz = np.maximum(free_hz - least_hz, 0)
            excess_hz = extra_hz.sum(1, keepdims=True) - spare_hz
            low = np.where(excess_hz > 0, log_price, low)
            high = np.where(excess_hz > 0, high, log_price)
            unsettled = (np.abs(excess_hz) > floor_hz) & (high - low > 1e-11)
            if not unsettled.any():
                break
            total_hz = free_hz.sum(1, keepdims=True)
            with np.errstate(all="ignore"):
                step = np.log1p(-excess_hz / total_hz) * total_hz
                step = log_price + step / (free_hz * slope).sum(1, keepdims=True)
            step = np.where((step > low) & (step < high + 1e-9), step, (low + high) / 2)
            log_price = np.where(unsettled, step, log_price)
        taken_hz = spare_hz + np.maximum(excess_hz, 1e-16 * band_hz)
        return np.asarray(least_hz + extra_hz * (spare_hz / taken_hz))

    def _wanted_hz(self, log_price: Floats) -> tuple[Floats, Floats]:
        log_hz, slope = self.shape.log_hz_and_slope(log_price - self.log_scale_price)
        return np.exp(np.minimum(log_hz + self.log_scale_hz, 300)), slope


def upload_energy(
    uplink: Uplink, least_hz: Floats, weight: Floats, bits: Floats, power_w: float, gain: Floats
) -> Curves:
    """Cost weight·p·bits/rate at a fixed power: JCSBA's equations (43) to (49)."""
    watt_bits, received_w = power_w * bits, power_w * gain
    log_numerator = np.log(np.maximum(weight, _LEAST_WEIGHT)) + np.log(watt_bits * LN2)
    if uplink.noise_power_w:
        shape, log_scale_hz = _inverse_shape(), np.zeros(len(gain))
        log_numerator -= np.log(np.log1p(received_w / uplink.noise_power_w))
    else:
        shape, log_scale_hz = _energy_shape(), np.log(received_w / uplink.noise_psd_w_per_hz)

    def energy_j(bandwidth_hz: Floats) -> Floats:
        return watt_bits / uplink.rate_bps(bandwidth_hz, power_w, gain)

    return Curves(least_hz, weight, energy_j, shape, log_scale_hz, log_numerator - 2 * log_scale_hz)


def hertz_watts(
    uplink: Uplink, least_hz: Floats, weight: float, rate_bps: Floats, gain: Floats
) -> Curves:
    """Cost weight·B·P at the least power P that carries the rate: the greedy paper's."""
    scale_hz = rate_bps * LN2
    log_price = np.log(max(weight, _LEAST_WEIGHT)) + np.log(uplink.noise_w(scale_hz) / gain)
    shape = _power_shape() if uplink.noise_power_w else _power_shape_under_density()

    def cost(bandwidth_hz: Floats) -> Floats:
        return bandwidth_hz * uplink.min_power_w(rate_bps, bandwidth_hz, gain)

    return Curves(least_hz, np.full(len(gain), weight), cost, shape, np.log(scale_hz), log_price)


# Each shape is the marginal cost and the bandwidth, both written in y = ln(1 + SNR).


def _nats() -> Floats:
    return np.logaddexp(0, np.sinh(np.linspace(-5, 7, 6000)))


def _log_bend(nats: Floats) -> Floats:
    """ln(y − 1 + e^−y), by its series where the terms cancel."""
    series = nats**2 / 2 * (1 - nats / 3 + nats**2 / 12)
    return np.log(np.where(nats < 1e-3, series, nats + np.expm1(-nats)))


@cache
def _inverse_shape() -> Shape:
    return Shape(np.array([0.0, 2.0]), np.array([0.0, -1.0]))


@cache
def _energy_shape() -> Shape:
    nats = _nats()
    log_snr = np.log(np.expm1(nats))
    return Shape(2 * (log_snr - np.log(nats)) + _log_bend(nats), -log_snr)


@cache
def _power_shape() -> Shape:
    nats = _nats()
    return Shape(nats + _log_bend(nats), -np.log(nats))


@cache
def _power_shape_under_density() -> Shape:
    """More bandwidth brings more noise, so the purchase levels off as the price falls to zero."""
    above = _nats()
    nats = _THRIFTIEST_NATS + above[above > 1e-8]
    log_price = nats + np.log1p(2 * np.expm1(-nats) / nats)
    return Shape(np.append(-1e3, log_price), -np.log(np.append(_THRIFTIEST_NATS, nats)))
