"""The papers' constants, as settings that lie beneath the user's own."""

from collections.abc import Mapping
from typing import Any

SCENARIOS: dict[str, dict[str, Any]] = {
    "default": {},
    "jcsba-paper": {
        "clients": 10,
        "task.model": "jcsba-paper",
        "training.batch_size": "full",
        # The paper gives no step size. Unclipped, none suits both its LSTM and its CNN.
        "training.learning_rate": 1.0,
        "training.clip_norm": 0.2,
        "radio.bandwidth_hz": "10 MHz",
        "radio.deadline_s": "10 ms",
        "energy.budget_j": 0.01,
        "devices.cycles_by_modality": {"audio": 2000, "image": 8000, "text": 4500},
        "devices.min_clock": 1,
    },
    "greedy-paper": {
        "clients": 20,
        "data.missing": 0,
        "task.model": "greedy-paper",
        "training.clip_norm": 0,
        "training.learning_rate": 0.05,
        "policy.cost_per_hz_w": 0.01,
        "radio.bandwidth_hz": "10 MHz",
        "radio.deadline_s": "1 s",
        "radio.max_power_w": "15 dBm",
        "radio.rate_law": "noise-power",
        "radio.cell_shape": "square",
        "radio.path_loss_1km_db": 103.2,
        "radio.path_loss_per_decade_db": 27.3,
        "devices.cycles_per_sample": 0,  # its deadline and its energy cover the upload alone
        "devices.min_clock": 1,
    },
}


def scenario_settings(own: Mapping[tuple[str, ...], Any]) -> dict[str, Any]:
    """Return the scenario that a user's settings name, with what its paper sets for their data."""
    scenario = str(own.get(("scenario",), "")).strip().lower()
    task = own.get(("task", "name"))
    is_even = str(own.get(("data", "partition"), "even")).strip().lower() == "even"
    settings = dict(SCENARIOS.get(scenario, {}))
    if (scenario, task) == ("greedy-paper", "mnist") and is_even and ("clients",) not in own:
        settings["data.samples_per_client"] = [1500, 3500]
    if (scenario, task) == ("jcsba-paper", "iemocap"):
        settings["policy.v"] = 0.1
    return settings
