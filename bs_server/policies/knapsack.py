"""A multiple-choice knapsack with two limits, band and energy, solved by pricing both."""

import numpy as np

from bs_server.policies.demand import Indices
from bs_server.uplink import Floats

_RENTS = np.array([0.004, 0.03, 0.12, 0.5, 4.0])
"""What the whole band is taken to cost, in units of energy. Each is tried."""
_HALVINGS = 8
_OUT_OF_REACH = 1e30


def choose(value: Floats, band: Floats, energy: Floats, most: Floats) -> tuple[Indices, Floats]:
    """Give each client at most one task and a way to do it, in each of N separate problems.

    Maximises Σ(value − energy) subject to Σ band ≤ 1 and Σ energy ≤ `most` [N]. `value` is
    [K, tasks]; `band` and `energy` are [N, K, tasks, ways]. Returns [N, K] picks, each
    task × ways + way or -1, and [N] objectives, which are -inf where nobody is picked.

    For each rent, a task is done in its cheapest way, and a client takes the task with the most
    value less price × cost. The price is bisected down to where a limit is reached, and what room
    is left goes to clients who would take more at a slightly lower one.
    """
    ways, most = band.shape[-1], most[:, None, None]
    band = np.where((band <= 1) & (energy <= most[..., None]), band, _OUT_OF_REACH)
    way = np.array([(energy + rent * band).argmin(axis=-1) for rent in _RENTS])
    taken = np.arange(way[0].size).reshape(way[0].shape) * ways + way
    # By band, energy and value, then rent, problem, client and task. The last task is to rest.
    table = np.zeros((3, *way.shape[:-1], way.shape[-1] + 1))
    table[0, ..., :-1], table[1, ..., :-1] = band.take(taken), energy.take(taken)
    table[2, ..., :-1] = value
    cost = table[1] + _RENTS[:, None, None, None] * table[0]
    first, flat = (
        np.arange(0, cost.size, cost.shape[-1]).reshape(cost.shape[:-1]),
        table.reshape(3, -1),
    )

    def bought(log_price: Floats) -> Indices:
        return np.asarray(first + (table[2] - np.exp(log_price)[..., None] * cost).argmax(axis=-1))

    def within(sums: Floats) -> Floats:
        return np.asarray((sums[0] <= 1) & (sums[1] <= most[..., 0]))

    worth = (table[2] / np.maximum(cost, 1e-30)).max(axis=(2, 3))[..., None]
    high = np.log(np.maximum(worth, 1e-30) * 1.01)
    low = np.minimum(high - 1, 0)
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        fit = within(flat.take(bought(middle), axis=1).sum(axis=-1, keepdims=True))
        low, high = np.where(fit, low, middle), np.where(fit, middle, high)
    safe, bold = bought(high), bought(low)
    sure = flat.take(safe, axis=1)
    sums = sure.sum(axis=-1, keepdims=True) + (flat.take(bold, axis=1) - sure).cumsum(axis=-1)
    cells = np.where(np.logical_and.accumulate(within(sums), axis=-1), bold, safe)

    _, spent, gained = flat.take(cells, axis=1).sum(axis=-1)
    net = np.where(gained > 0, gained - spent, -np.inf)
    best = net.argmax(axis=0), np.arange(len(most))
    task = (cells - first)[best]
    resting = task == way.shape[-1]
    picked = np.take_along_axis(way[best], np.where(resting, 0, task)[..., None], axis=-1)[..., 0]
    return np.where(resting, -1, task * ways + picked), net[best]
