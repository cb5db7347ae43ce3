"""What each client needs of the band to be in time, and how to fit clients into it."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bs_server.policies.seam import Grant, View
from bs_server.uplink import Floats

Indices = NDArray[np.intp]
Mask = NDArray[np.bool_]

ROUNDING = 1e-12
"""Relative room for rounding, so that clients who fill the band exactly still fit."""


def most_compute_j(view: View) -> Floats:
    """[K] What a battery must hold for training and encoding, should they take the margin too."""
    train_s, train_j = view.compute_s.sum(axis=1), view.compute_j.sum(axis=1)
    extra_s = view.margin_s + view.encode_s.sum(axis=1) * (view.bits_per_weight < 32)
    return np.asarray(train_j * (1 + extra_s / np.where(train_s > 0, train_s, np.inf)))


def needed_bps(view: View) -> Floats:
    """[K] The least rate that meets the deadline and spares the battery; infinite if none does.

    Without a deadline any rate would do, and the best plan would crawl. Each client then
    needs the rate that an equal share of the band gives it.
    """
    bits, window_s = view.upload_bits, view.upload_window_s
    if view.battery_j.min(initial=np.inf) < np.inf:
        radio_j = view.battery_j * (1 - 1e-9) - most_compute_j(view)
        window_s = np.minimum(window_s, radio_j / view.max_power_w)
    able = view.online & (window_s > 0) & (view.gain > 0) & (bits > 0)
    rate_bps: Floats = np.divide(bits, window_s, out=np.full(len(bits), np.inf), where=able)
    if view.deadline_s < np.inf:
        return rate_bps
    share_hz = view.bandwidth_hz * (1 - 1e-6) / max(able.sum(), 1)
    return np.maximum(rate_bps, view.uplink.rate_bps(share_hz, view.max_power_w, view.gain))


def least_hz(view: View, power_w: ArrayLike | None = None) -> Floats:
    """[K] The bandwidth for `needed_bps`, at full power unless another is given."""
    power_w = view.max_power_w if power_w is None else power_w
    return view.uplink.min_bandwidth_hz(needed_bps(view), power_w, view.gain)


def fits(need_hz: ArrayLike, band_hz: float) -> Mask:
    return np.asarray(np.less_equal(need_hz, band_hz * (1 + ROUNDING)))


def first_fit(order: Indices, need_hz: Floats, band_hz: float) -> Indices:
    """Visit clients in `order`, and take each one that still fits."""
    taken, left_hz = [], band_hz * (1 + ROUNDING)
    for client, hertz in zip(order.tolist(), need_hz[order].tolist(), strict=True):
        if hertz <= left_hz:
            taken.append(client)
            left_hz -= hertz
    return np.array(taken, dtype=np.intp)


def grants(clients: Indices, bandwidth_hz: Floats, power_w: Floats | None = None) -> list[Grant]:
    powers_w = [None] * len(clients) if power_w is None else power_w.tolist()
    return list(map(Grant, clients.tolist(), bandwidth_hz.tolist(), powers_w))


def shared_out(view: View, clients: Indices, weights: Floats | None = None) -> list[Grant]:
    """Grant the whole band at full power, equally or in proportion to `weights`."""
    weights = np.ones(len(clients)) if weights is None else weights
    return grants(clients, weights / weights.sum() * view.bandwidth_hz)
