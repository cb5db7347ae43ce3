"""A multiple-choice knapsack with two limits, band and energy, solved by pricing both."""

from typing import NamedTuple

import numpy as np

from bs_server.policies.demand import Indices, Mask
from bs_server.uplink import Floats

_RENTS = np.array([0.004, 0.03, 0.12, 0.5, 4.0])[:, None, None]
"""What the whole band is taken to cost, in units of energy. Each is tried."""
_HALVINGS = 8
_HUGE = 1e30


class Choice(NamedTuple):
    net_value: float
    """Minus infinity if nobody is picked."""
    rows: Indices
    tasks: Indices
    ways: Indices


def choose(value: Floats, band: Floats, energy: Floats, most_energy: float) -> Choice:
    """Give each row at most one task, and a way to do it.

    Problem: maximise Σ(value − energy) subject to Σ band ≤ 1 and Σ energy ≤ most_energy.
    Shapes: `value` is [rows, tasks]; `band` and `energy` are [rows, tasks, ways].
    Method: at each rent, a task's cost is energy + rent × band in its cheapest way, and a row takes
        the task with the most value − price × cost. The price falls until a limit binds.
    """
    band = np.where((band <= 1) & (energy <= most_energy), band, _HUGE)
    way = (energy + _RENTS[..., None] * band).argmin(axis=-1)
    rents, rows, tasks = way.shape
    cheapest = np.arange(rows)[:, None], np.arange(tasks), way

    # By rent, row and task. One more task is to rest, which is worth and costs nothing.
    table = np.zeros((3, rents, rows, tasks + 1))
    table[..., :-1] = band[cheapest], energy[cheapest], np.broadcast_to(value, way.shape)
    worth, cost = table[2], table[1] + _RENTS * table[0]
    each_row = np.arange(rents)[:, None], np.arange(rows)

    def wanted(log_price: Floats) -> Indices:
        return np.asarray((worth - np.exp(log_price)[..., None] * cost).argmax(axis=-1))

    def load(task: Indices) -> Floats:
        """Return band, energy and value, by rent and row."""
        return table[:, *each_row, task]

    def fits(total: Floats) -> Mask:
        return np.asarray((total[0] <= 1) & (total[1] <= most_energy))

    best_ratio = (worth / np.maximum(cost, 1 / _HUGE)).max(axis=(1, 2))[:, None]
    high = np.log(np.maximum(best_ratio, 1 / _HUGE) * 1.01)
    low = np.minimum(high - 1, 0)
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        fit = fits(load(wanted(middle)).sum(axis=-1, keepdims=True))
        low, high = np.where(fit, low, middle), np.where(fit, middle, high)

    # Rows that are alike all change their minds at one price, so as many do as there is room for.
    safe, bold = wanted(high), wanted(low)
    totals = load(safe).sum(axis=-1, keepdims=True) + (load(bold) - load(safe)).cumsum(axis=-1)
    task = np.where(np.logical_and.accumulate(fits(totals), axis=-1), bold, safe)

    _, spent, gained = load(task).sum(axis=-1)
    net_value = np.where(gained > 0, gained - spent, -np.inf)
    rent = net_value.argmax()
    busy = np.flatnonzero(task[rent] < tasks)
    return Choice(float(net_value[rent]), busy, task[rent, busy], way[rent, busy, task[rent, busy]])
