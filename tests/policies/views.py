"""Views of a random cell, under either rate law."""

import numpy as np

from bs_server.policies.nominal import nominal_view
from bs_server.policies.registry import policy_class
from bs_server.policies.settings import PolicySettings
from bs_server.uplink import Uplink

LAWS = {"density": Uplink(noise_psd_w_per_hz=4e-21), "power": Uplink(noise_power_w=1e-14)}


def cell(clients=10, modalities=2, law="density", seed=0, **fields):
    rng = np.random.default_rng(seed)
    holds = rng.random((clients, modalities)) > 0.3
    holds[:, 0] |= ~holds.any(axis=1)
    holds = fields.pop("holds", holds)
    drawn = {
        "uplink": LAWS[law],
        "bandwidth_hz": 1e7,
        "deadline_s": 0.05,
        "max_power_w": 0.2,
        "gain": 10 ** rng.uniform(-12, -9, clients),
        "samples": rng.integers(400, 1100, clients).astype(float),
        "compute_s": holds * 0.003,
        "compute_j": holds * 0.008,
        "margin_s": np.full(clients, 0.002),
        "zeta": holds.any(axis=0) * rng.uniform(0.5, 2, modalities),
        "delta": holds * rng.uniform(0.1, 0.8, holds.shape),
        "drift": holds * rng.random(holds.shape),
        "last_energy_j": rng.uniform(0, 0.03, clients),
    }
    view = nominal_view(holds, np.full(modalities, 1.12e6 / modalities), **drawn | fields)
    for value in vars(view).values():
        if isinstance(value, np.ndarray):
            value.flags.writeable = False
    return view


def decide(name, view, state=None, seed=0, **knobs):
    policy = policy_class(name)(PolicySettings(name=name, **knobs))
    return policy.decide(view, state or {}, np.random.default_rng(seed))


def columns(view, decision):
    """Return the clients, their bandwidths, their powers and their upload times."""
    clients = np.array([grant.client for grant in decision.grants], int)
    hertz = np.array([grant.bandwidth_hz for grant in decision.grants])
    watts = np.array([grant.power_w or view.max_power_w for grant in decision.grants])
    with np.errstate(divide="ignore"):
        seconds = view.upload_bits[clients] / view.uplink.rate_bps(hertz, watts, view.gain[clients])
    return clients, hertz, watts, seconds
