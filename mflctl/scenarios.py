"""The papers' constants, as settings that lie beneath the user's own."""

from typing import Any

SCENARIOS: dict[str, dict[str, Any]] = {
    "default": {},
    "jcsba-paper": {
        "clients": 10,
        "task.model": "jcsba-paper",
        "training.batch_size": "full",
        "training.learning_rate": 0.05,
        "training.clip_norm": 0,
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
