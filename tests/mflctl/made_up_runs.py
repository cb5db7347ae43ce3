"""Run folders of any size and state, written in the format of bs_server.records."""

import json

import numpy as np
import tomli_w

from bs_server import records

MODALITIES = ["acc", "gyro"]


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def made_up_run(folder, clients=4, rounds=6, *, names=None, seed=0, settings=None, **summary):
    """Write a deployed run in which half the clients get a grant; `summary` overrides fields."""
    rng = np.random.default_rng(seed)
    names = names or [f"client-{index}" for index in range(clients)]
    held = {name: [MODALITIES, ["acc"], ["gyro"]][i % 3] for i, name in enumerate(names)}
    round_rows, grants = [], []
    for number in range(1, rounds + 1):
        chosen = sorted(rng.choice(len(names), max(len(names) // 2, 1), replace=False))
        shares = rng.dirichlet(np.full(len(chosen), 3))
        rows = [
            _grant(rng, number, names[index], held[names[index]], 1e7 * share)
            for index, share in zip(chosen, shares, strict=True)
        ]
        round_rows.append(_round(rng, number, rows, round_rows[-1] if round_rows else {}))
        grants += rows
    last = round_rows[-1] if round_rows else {}
    own = {name: [] for name in names}
    for row in grants:
        own[row["client"]].append(row)
    fields = {
        "status": "completed",
        "reason": None,
        "backend": "process",
        "broker": "mosquitto",
        "policy": "jcsba",
        "task": "smartwatch",
        "seed": seed,
        "clients": len(names),
        "rounds": rounds,
        "bandwidth_hz": 1e7,
        "deadline_s": 0.2,
        "budget_j": None,
        "accuracy": {"fused": last.get("accuracy"), **last.get("accuracy_by_modality", {})},
        "loss": last.get("loss"),
        "launch_s": 3.2,
        "wall_s": 4 + last.get("elapsed_s", 0),
        "elapsed_s": last.get("elapsed_s", 0),
        "round_s": {"p50": 0.18, "p95": 0.21},
        "energy_j": last.get("total_energy_j"),
        "energy_source": "mixed",
        "energy_parts_j": {
            "compute": sum(row["compute_j"] for row in grants),
            "radio": sum(row["radio_j"] for row in grants),
            "idle": None,
        },
        "per_client": [_totals(name, held[name], own[name], name == names[0]) for name in names],
        "meters": [
            {"kind": "ina226", "covers": "board", "clients": names[:1], "window_s": 9.5}
            | {"total_j": 31.0, "above_idle_j": 7.25}
        ],
        "trust": {"latency_error": 0.04, "achieved_rate": 0.98, "host_cpu_load": 0.5}
        | {"core_wait": 0.02, "saturated": False},
        "notes": [],
    } | summary
    manifest = {
        "format_version": records.FORMAT_VERSION,
        "run_id": f"made-up-{seed}",
        "started": "2026-01-01T12:00:00+00:00",
        "backend": fields["backend"],
        "versions": {"mflctl": "0.1.0"},
        "hardware": {"cores": 2},
        "data": {"label": "ab" * 32},
        "modalities": MODALITIES,
        "fleet": [
            {"client": name, "samples": 100, "modalities": held[name], "cpu_share": 0.1}
            | {"position_m": list(rng.uniform(-350, 350, 2))}
            for name in names
        ],
    }
    experiment = {"seed": seed, "rounds": rounds, "policy": {"name": fields["policy"]}}
    power = [
        {"client": name, "elapsed_s": float(at_s), "power_w": 3 + rng.random()}
        | {"cpu_load": rng.random(), "temperature_c": 50 + at_s, "throttled": []}
        for at_s in np.linspace(0, fields["elapsed_s"], min(rounds, 40))
        for name in names
    ]
    folder.mkdir(parents=True)
    (folder / records.SUMMARY).write_text(json.dumps(fields))
    (folder / records.MANIFEST).write_text(json.dumps(manifest))
    (folder / records.EXPERIMENT).write_text(tomli_w.dumps(experiment | (settings or {})))
    if rounds:
        write_rows(folder / records.ROUNDS, round_rows)
        write_rows(folder / records.CLIENTS, grants)
        write_rows(folder / records.POWER, power)
    return folder


def _grant(rng, number, name, modalities, bandwidth_hz):
    compute_s, uplink_s = rng.uniform(0.03, 0.12), rng.uniform(0.04, 0.1)
    latency_s = 0.005 + compute_s + uplink_s
    return {
        "round": number,
        "client": name,
        "outcome": "ok" if latency_s < 0.2 else "late",
        "reason": None,
        "modalities": modalities,
        "samples": 100,
        "gain": 1e-10,
        "bandwidth_hz": bandwidth_hz,
        "power_w": 0.2,
        "rate_bps": 1e6 / uplink_s * rng.normal(1.02, 0.02),
        "bits_per_weight": 32,
        "clock": 1.0,
        "work": 1.0,
        "bits": 1_000_000,
        "predicted_s": latency_s * rng.normal(1, 0.05),
        "download_s": 0.005,
        "compute_s": compute_s,
        "uplink_s": uplink_s,
        "latency_s": min(latency_s, 0.2),
        "compute_j": 2 * compute_s,
        "radio_j": 0.2 * uplink_s,
        "energy_source": "modelled",
        "energy_covers": "processor",
    }


def _round(rng, number, grants, before):
    round_s = 0.004 + max(row["latency_s"] for row in grants)
    energy_j = sum(row["compute_j"] + row["radio_j"] for row in grants)
    accuracy = 0.8 - 0.65 * 0.9**number + rng.normal(0, 0.015)
    return {
        "round": number,
        "round_s": round_s,
        "solve_s": 0.001,
        "deadline_s": 0.2,
        "scheduled": len(grants),
        "arrived": sum(row["outcome"] == "ok" for row in grants),
        "accuracy": accuracy,
        "loss": 2 - 2 * accuracy,
        "accuracy_by_modality": {"acc": 0.9 * accuracy, "gyro": 0.8 * accuracy},
        "download_bits": 1_000_000,
        "download_s": 0.005,
        "energy_j": energy_j,
        "idle_j": None,
        "elapsed_s": before.get("elapsed_s", 0) + round_s,
        "total_energy_j": before.get("total_energy_j", 0) + energy_j,
    }


def _totals(name, modalities, rows, metered):
    outcomes = [row["outcome"] for row in rows]
    return {
        "client": name,
        "modalities": modalities,
        "samples": 100,
        **{outcome: outcomes.count(outcome) for outcome in ("ok", "late", "lost", "rejected")},
        "compute_j": sum(row["compute_j"] for row in rows),
        "radio_j": sum(row["radio_j"] for row in rows),
        "idle_j": None,
        "energy_source": "measured" if metered else "modelled",
        "energy_covers": "board" if metered else "processor",
    }
