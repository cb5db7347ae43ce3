"""See how closely default deployed runs keep to their emulation, and `simulate` to them.

    python benchmarks/fidelity.py --backend process

Each run is then simulated from its own experiment file, which holds the limits it calibrated, with
the profiles that it measured. Errors of uploads are medians over those that arrived.
"""

import argparse
import statistics
from functools import partial

from harness import MFLCTL, Figures, attempt, flags, print_results, scratch, timed_s

from bs_server import records
from mflctl.runs import load_run

_COLUMNS = {
    "wall_s": "Wall, s",
    "accuracy": "Accuracy, %",
    "in_time": "Grants in time, %",
    "uplink": "Uplink over bits / rate",
    "predicted": "Error of predicted_s, %",
    "time_error": "simulate: time off by, %",
    "energy_error": "simulate: energy off by, %",
    "saturated": "Saturated",
}


def measure(seed: int, options: argparse.Namespace) -> Figures:
    with scratch() as folder:
        real, virtual = folder / "deployed", folder / "simulated"
        given = ["--backend", options.backend, "--seed", seed, "--out", real]
        given += [f"--set={each}" for each in options.set]
        wall_s = timed_s([*MFLCTL, "deploy", *given], folder, options.timeout_s)
        devices = [f"--set=devices.profiles={real}", "--set=devices.cpu_shares=[]"]
        again = ["simulate", real / records.EXPERIMENT, *devices, "--out", virtual]
        timed_s([*MFLCTL, *again], folder, options.timeout_s)
        run, predicted = load_run(real), load_run(virtual).summary
        summary, ok = run.summary, [row for row in run.clients if row["outcome"] == "ok"]
    uplinks = [row["uplink_s"] * row["rate_bps"] / row["bits"] for row in ok]
    errors = [abs(row["predicted_s"] / row["latency_s"] - 1) for row in ok]
    return {
        "wall_s": wall_s,
        "accuracy": 100 * summary["accuracy"]["fused"],
        "in_time": 100 * len(ok) / len(run.clients),
        "uplink": statistics.median(uplinks),
        "predicted": 100 * statistics.median(errors),
        "time_error": 100 * (predicted["elapsed_s"] / summary["elapsed_s"] - 1),
        "energy_error": 100 * (predicted["energy_j"] / summary["energy_j"] - 1),
        "saturated": summary["trust"]["saturated"],
    }


if __name__ == "__main__":
    parser = flags(__doc__, repeats=None)
    parser.add_argument("--backend", default="process")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    chosen = parser.parse_args()
    seeds = {f"seed {seed}": partial(measure, seed, chosen) for seed in chosen.seeds}
    results = {label: [attempt(label, each)] for label, each in seeds.items()}
    results["all"] = [runs[0] for runs in results.values()]
    print_results(f"{chosen.backend} (target: each error within 10%)", results, _COLUMNS)
