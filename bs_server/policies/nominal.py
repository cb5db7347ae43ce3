"""A view of one round outside any run: for `allocate`, benchmarks and a policy's own tests."""

from typing import Any

import numpy as np

from bs_server.policies.demand import Mask
from bs_server.policies.jcsba import PAPER_BUDGET_J
from bs_server.policies.seam import View
from bs_server.uplink import Floats


def nominal_view(holds: Mask, bits: Floats, **fields: Any) -> View:
    """Describe clients that are online, on mains power and on budget, and cost nothing but airtime.

    `holds` is [K, M] and `bits` [M]. `fields` must give uplink, bandwidth_hz, deadline_s,
    max_power_w, gain and samples, and may set any other.
    """
    count, modalities = holds.shape
    per_client = dict.fromkeys(("overhead_s", "margin_s", "idle_w"), 0.0) | {
        "online": True,
        "min_clock": 1.0,
        "clock_exponent": 2.0,
        "battery_j": np.inf,
        "last_energy_j": PAPER_BUDGET_J,
    }
    per_submodel = dict.fromkeys(("compute_s", "compute_j", "encode_s", "delta", "drift"), 0.0)
    defaults: dict[str, Any] = {
        **{name: np.full(count, value) for name, value in per_client.items()},
        **{name: np.full(holds.shape, value) for name, value in per_submodel.items()},
        "round": 1,
        "rounds": 1,
        "modalities": tuple(f"m{index}" for index in range(modalities)),
        "energy_budget_j": PAPER_BUDGET_J,
        "learning_rate": 0.05,
        "bits_per_weight": 32,
        "bits_by_precision": {32: bits},
        "zeta": np.zeros(modalities),
        "age": np.ones(holds.shape),
    }
    return View(holds=holds, **defaults | fields)
