"""The two papers' rate laws."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Uplink:
    """Shannon's rate r = B·log2(1 + p·h/N), with noise N = noise_power_w + B·noise_psd_w_per_hz.

    One of the two is zero: JCSBA's noise grows with the bandwidth, the greedy paper's does not.
    Arguments broadcast; gains are linear.
    """

    noise_psd_w_per_hz: float = 0.0
    noise_power_w: float = 0.0

    def rate_bps(self, bandwidth_hz: ArrayLike, power_w: ArrayLike, gain: ArrayLike) -> Floats:
        noise_w = self.noise_power_w + np.multiply(bandwidth_hz, self.noise_psd_w_per_hz)
        nats = np.log1p(np.multiply(power_w, gain) / noise_w)
        return np.asarray(np.multiply(bandwidth_hz, nats) / np.log(2))
