"""Every way in which each client could take part in a round, what it is worth and what it costs."""

from dataclasses import dataclass

import numpy as np

from bs_server.policies.demand import Indices
from bs_server.policies.knapsack import Choice
from bs_server.policies.seam import Grant, View
from bs_server.uplink import Floats
from protocol.tensors import FULL_PRECISION

_TINY = 1e-300


@dataclass(frozen=True)
class Menu:
    """The steps in which `frugal` moves each lever."""

    lengths: tuple[float, ...] = (1.0, 0.75, 0.5)
    """Shares of the longest round that is allowed."""
    splits_modalities: bool = True
    work: tuple[float, ...] = tuple(0.5 ** (step / 2) for step in range(5))
    slowing: tuple[float, ...] = (0.0, 0.5, 1.0)
    """The clock is `min_clock` to these powers."""
    powers: tuple[float, ...] = (1.0, 0.25, 0.04)
    """Shares of the greatest transmit power."""


class Offers:
    """Tasks and ways to do them, for the clients that are online.

    A task is a share of the local work on a client's one, two or more most valuable modalities.
    A way is a clock and a power. Inside, the axes are client, modalities, work, clock and power.
    """

    def __init__(self, view: View, value: Floats, menu: Menu) -> None:
        self._view, self._menu, self._clients = view, menu, np.flatnonzero(view.online)
        self._ranked = np.argsort(-value[self._clients], axis=1, kind="stable")
        self._counts = np.arange(1, value.shape[1] + 1)[0 if menu.splits_modalities else -1 :]
        work = np.array(menu.work)[:, None, None]
        slowing = np.array(menu.slowing if view.min_clock.min() < 1 else [0.0])[:, None]
        self._clock = self._own(view.min_clock) ** slowing

        train_s, train_j = self._summed(view.compute_s), self._summed(view.compute_j)
        encode_s = self._summed(view.encode_s) * (view.bits_per_weight < FULL_PRECISION)
        self._compute_s = train_s * work / self._clock + encode_s
        self._compute_j = train_j * work * self._clock ** self._own(view.clock_exponent)
        self._compute_j += encode_s * train_j / np.maximum(train_s, _TINY)
        self._bits = self._summed(view.holds * view.bits_by_precision[view.bits_per_weight])
        self.value: Floats = (self._summed(value) * np.sqrt(work)).reshape(len(self._clients), -1)
        """[clients, tasks] Half the work teaches more than half as much."""

    def costs(self, round_s: float) -> tuple[Floats, Floats]:
        """Return [clients, tasks, ways] hertz and joules, for uploads that end with the round.

        The hertz are infinite where time or the battery would run out.
        """
        view, window_s = self._view, self._window_s(round_s)
        power_w = view.max_power_w * np.array(self._menu.powers)
        hertz = view.uplink.min_bandwidth_hz(self._bits / window_s, power_w, self._own(view.gain))
        joules = self._compute_j + power_w * window_s
        reserve_j = self._own(view.margin_s) * self._compute_j / np.maximum(self._compute_s, _TINY)
        hertz[joules + reserve_j > self._own(view.battery_j) * (1 - 1e-9)] = np.inf
        return hertz.reshape(*self.value.shape, -1), joules.reshape(*self.value.shape, -1)

    def grants(self, round_s: float, choice: Choice, least_hz: Floats) -> list[Grant]:
        """Grant what was chosen. Spare band is shared out, and lowers everyone's power."""
        view, menu, rows = self._view, self._menu, choice.rows
        clients = self._clients[rows]
        count, work = np.divmod(choice.tasks, len(menu.work))
        clock = choice.ways // len(menu.powers)
        hertz = least_hz[rows, choice.tasks, choice.ways]
        hertz *= view.bandwidth_hz / hertz.sum()
        rate_bps = (self._bits / self._window_s(round_s))[rows, count, work, clock, 0]
        power_w = view.uplink.min_power_w(rate_bps, hertz, view.gain[clients])
        return [
            Grant(
                int(clients[i]),
                float(hertz[i]),
                min(float(power_w[i]), view.max_power_w),
                self._modalities(row, self._counts[count[i]]),
                clock=float(self._clock[row, 0, 0, clock[i], 0]),
                work=menu.work[work[i]],
            )
            for i, row in enumerate(rows)
        ]

    def _window_s(self, round_s: float) -> Floats:
        view = self._view
        end_s = np.minimum(round_s, view.deadline_s - view.margin_s) - view.overhead_s
        return np.asarray(np.maximum(self._own(end_s) - self._compute_s, _TINY))

    def _modalities(self, row: int, count: int) -> list[int]:
        best: Indices = self._ranked[row, :count]
        return sorted(best[self._view.holds[self._clients[row], best]].tolist())

    def _own(self, by_client: Floats) -> Floats:
        return by_client[self._clients, None, None, None, None]

    def _summed(self, by_modality: Floats) -> Floats:
        totals = by_modality[self._clients[:, None], self._ranked].cumsum(axis=1)
        return totals[:, self._counts - 1, None, None, None]
