"""The two papers' rate laws."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]
LN2 = math.log(2)


@dataclass(frozen=True)
class Uplink:
    """Shannon's rate r = B·log2(1 + p·h/N), with noise N = noise_power_w + B·noise_psd_w_per_hz.

    One of the two is zero: JCSBA's noise grows with the bandwidth, the greedy paper's does not.
    Arguments broadcast; gains are linear.
    """

    noise_psd_w_per_hz: float = 0.0
    noise_power_w: float = 0.0

    def rate_bps(self, bandwidth_hz: ArrayLike, power_w: ArrayLike, gain: ArrayLike) -> Floats:
        nats = np.log1p(np.multiply(power_w, gain) / self.noise_w(bandwidth_hz))
        return np.asarray(np.multiply(bandwidth_hz, nats) / LN2)

    def min_bandwidth_hz(self, rate_bps: ArrayLike, power_w: ArrayLike, gain: ArrayLike) -> Floats:
        """Return the least bandwidth that carries a rate, or infinity where none does."""
        nats_per_s, received_w = np.multiply(rate_bps, LN2), np.multiply(power_w, gain)
        with np.errstate(all="ignore"):
            if self.noise_power_w:
                nats = np.log1p(received_w / self.noise_power_w)
            else:
                headroom = np.log(received_w / (self.noise_psd_w_per_hz * nats_per_s))
                nats = np.where(headroom < np.inf, _nats_at(headroom), headroom)
            return np.where(nats > 0, nats_per_s / nats, np.inf)

    def min_power_w(self, rate_bps: ArrayLike, bandwidth_hz: ArrayLike, gain: ArrayLike) -> Floats:
        """Return the least power that carries a rate, or infinity where none does."""
        with np.errstate(all="ignore"):
            snr = np.expm1(np.multiply(rate_bps, LN2) / bandwidth_hz)
            power_w = np.divide(snr * self.noise_w(bandwidth_hz), gain)
        return np.where(np.isnan(power_w), np.inf, power_w)

    def noise_w(self, bandwidth_hz: ArrayLike) -> Floats:
        return np.asarray(self.noise_power_w + np.multiply(bandwidth_hz, self.noise_psd_w_per_hz))


def _nats_at(headroom: Floats) -> Floats:
    """Solve ln((e^y − 1)/y) = headroom for y = ln(1 + SNR); not positive or NaN without a root.

    `headroom` is the log of the rate on an endless band over the rate wanted. The left side is
    convex with a slope between ½ and 1, so three Newton steps reach rounding error everywhere,
    also next to the branch point where the closed form in Lambert's W loses its digits.
    """
    nats = headroom + np.log1p(headroom)
    for _ in range(3):
        filled = -np.expm1(-nats)
        slope = np.maximum(1 / filled - 1 / nats, 0.5)
        nats = nats - (nats + np.log(filled / nats) - headroom) / slope
    return np.where(headroom > 0, nats, 0.0)
