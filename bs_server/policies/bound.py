"""Theorem 1 of the JCSBA paper: how far a round's update can stray from the full one."""

import numpy as np

from bs_server.policies.demand import Mask
from bs_server.uplink import Floats


class Bound:
    """sqrt(Σ_m A_m), as a function of sums over the scheduled clients."""

    def __init__(self, samples: Floats, holds: Mask, zeta: Floats, delta: Floats) -> None:
        held = holds.T * samples
        self.features = np.concatenate([held, held * delta.T**2])
        """[2M, K] Each client's samples per modality, then those times δ²."""
        totals = self.features.sum(axis=1, keepdims=True)
        self._samples = np.maximum(totals[: len(zeta)], 1e-300)
        self.spread = totals[len(zeta) :] / self._samples
        """[M, 1] U_m, the mean δ² of all holders."""
        self.zeta = zeta[:, None]

    def guard(self, modalities: Mask) -> None:
        """Raise ζ to where leaving one of these modalities out no longer beats training it."""
        self.zeta = np.maximum(self.zeta, 2 * np.sqrt(self.spread) * modalities[:, None])

    def __call__(self, sums: Floats) -> Floats:
        """From [2M, N] sums of `features` to [N]."""
        samples, weighted = sums[: len(self.zeta)], sums[len(self.zeta) :]
        share, missing = samples / self._samples, (self._samples - samples) / self._samples
        trained = share > 1e-14
        # The root would magnify the rounding that is left when every holder is scheduled.
        missing *= missing > 1e-14
        own_spread = weighted / np.where(trained, samples, 1)
        strays = 2 * missing * np.maximum(self.spread + own_spread * (missing - share), 0)
        return np.asarray(np.sqrt(np.where(trained, strays, self.zeta**2).sum(axis=0)))
