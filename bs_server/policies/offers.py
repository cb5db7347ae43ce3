"""Every way in which each client could take part in a round of a given length, and its cost."""

import numpy as np

from bs_server.policies.demand import Indices
from bs_server.policies.seam import Grant, View
from bs_server.uplink import Floats

WORK = 0.5 ** (np.arange(7) / 2)
_SLOWING = np.array([0.0, 0.5, 1.0])
"""The clock is `min_clock` to these powers."""
_POWERS = np.array([1.0, 0.25, 0.04])
"""Shares of the greatest transmit power."""
LEAST_PREFIX = 0


class Offers:
    """Arrays are [round lengths, clients, tasks, ways]; `value` is [clients, tasks].

    A task is a share of the local work on a client's one, two or more most valuable modalities.
    A way to do it is a clock and a power. The bandwidth is the least that ends the upload with
    the round, and infinite where time or the battery would run out.
    """

    def __init__(self, view: View, clients: Indices, value: Floats, round_s: Floats, power) -> None:
        self._view, self._clients = view, clients
        self._ranked = np.argsort(-value[clients], axis=1, kind="stable")
        cells = clients[:, None], self._ranked

        # From here the axes are round lengths, clients, modalities, work, clock and power.
        def summed(by_modality: Floats) -> Floats:
            return by_modality[cells].cumsum(axis=1)[..., None, None, None]

        def own(by_client: Floats) -> Floats:
            return by_client[clients, None, None, None, None]

        work = WORK[:, None, None]
        slowing = _SLOWING if view.min_clock.min() < 1 else _SLOWING[:1]
        clock = own(view.min_clock) ** slowing[:, None]
        full_s, full_j = summed(view.compute_s), summed(view.compute_j)
        encode_s = summed(view.encode_s) * (view.bits_per_weight < 32)
        compute_s = full_s * work / clock + encode_s
        compute_j = full_j * work * clock ** own(view.clock_exponent)
        compute_j += encode_s * full_j / np.maximum(full_s, 1e-300)

        end_s = np.minimum(round_s.reshape(-1, 1, 1, 1, 1, 1), view.deadline_s - own(view.margin_s))
        window_s = np.maximum(end_s - own(view.overhead_s) - compute_s, 1e-300)
        power_w = view.max_power_w * _POWERS
        rate_bps = summed(view.holds * view.bits_by_precision[view.bits_per_weight]) / window_s
        hertz = view.uplink.min_bandwidth_hz(rate_bps, power_w, own(view.gain))
        joules = compute_j + power_w * window_s
        reserve_j = compute_j * own(view.margin_s) / np.maximum(compute_s, 1e-300)
        hertz[joules + reserve_j > own(view.battery_j) * (1 - 1e-9)] = np.inf
        if LEAST_PREFIX:
            hertz[:, :, :-1] = np.inf

        self._axes, self._rate_bps, self._clock = hertz.shape[2:], rate_bps, clock[:, 0, 0, :, 0]
        self.value = (summed(value) * work**power).reshape(len(clients), -1)
        shape = len(round_s), *self.value.shape, -1
        self.bandwidth_hz, self.energy_j = hertz.reshape(shape), joules.reshape(shape)

    def grants(self, length: int, picks: Indices) -> list[Grant]:
        """Grant each client's pick (task × ways + way, or -1), and turn spare band into power."""
        view, rows = self._view, np.flatnonzero(picks >= 0)
        clients = self._clients[rows]
        last, work, clock, _ = np.unravel_index(picks[rows], self._axes)
        hertz = self.bandwidth_hz[length].reshape(len(picks), -1)[rows, picks[rows]]
        hertz *= view.bandwidth_hz / hertz.sum()
        rate_bps = self._rate_bps[length, rows, last, work, clock, 0]
        power_w = view.uplink.min_power_w(rate_bps, hertz, view.gain[clients])
        return [
            Grant(
                int(client),
                float(hertz[i]),
                min(float(power_w[i]), view.max_power_w),
                sorted(int(m) for m in self._ranked[row, : last[i] + 1] if view.holds[client, m]),
                clock=float(self._clock[row, clock[i]]),
                work=float(WORK[work[i]]),
            )
            for i, (row, client) in enumerate(zip(rows, clients, strict=True))
        ]
