"""See how a round's time and the station's memory grow with the fleet and the model.

    python benchmarks/scale.py

Every run is `deploy --backend process` on Mosquitto without the emulated radio, timed as in
overhead.py. Bytes moved are each update and the model that its client was sent. The station's
peak RSS includes the pages of torch that it shares with the clients.
"""

import argparse
from functools import partial

import ours
from harness import Figures, flags, interleaved, print_results

CASES = {
    "training": ("Training clients, a process each", ["50xtrain", "200xtrain"]),
    "connections": ("Many connections, on 20 processes", ["100x35000", "300x35000", "1000x35000"]),
    "memory": ("The station's memory", ["10x1000000", "100x1000000", "10x4000000", "50x4000000"]),
}
_PROCESSES = 20
_COLUMNS = {
    "processes": "Processes",
    "arrived": "Updates a round",
    "launch_s": "Launch, s",
    "round_ms": "Round, ms",
    "moved_mb": "Moved a round, MB",
    "ms_per_mb": "ms per MB",
    "client_mb": "Per client, MB",
    "models_mb": "Clients × model, MB",
    "station_mb": "Station's peak, MB",
    "broker_mb": "Broker's peak, MB",
}


def measure(part: str, case: str, policy: str, options: argparse.Namespace) -> Figures:
    count, size = case.split("x")
    clients, weights = int(count), None if size == "train" else int(float(size))
    given = [*ours.MOSQUITTO, "--policy", policy, "--set", "radio.emulate=false"]
    if part == "connections":
        given += ["--set", f"deploy.clients_per_process={max(clients // _PROCESSES, 1)}"]
    figures = ours.measure(given, clients, weights, options.rounds, options.timeout_s)
    if figures["moved_mb"]:
        figures["ms_per_mb"] = figures["round_ms"] / figures["moved_mb"]
    return figures | ({"models_mb": clients * 4e-6 * weights} if weights else {})


if __name__ == "__main__":
    parser = flags(__doc__, repeats=3)
    parser.add_argument("--parts", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument(
        "--cases", nargs="+", help="CLIENTSxWEIGHTS or CLIENTSxtrain, for each part"
    )
    parser.add_argument("--rounds", type=int, default=5, help="timed rounds")
    chosen = parser.parse_args()
    for name in chosen.parts:
        title, cases = CASES[name]
        measures = {
            f"{case}, {policy}": partial(measure, name, case, policy, chosen)
            for policy in (("all", "jcsba") if name == "memory" else ("all",))
            for case in chosen.cases or cases
        }
        print_results(title, interleaved(measures, chosen.repeats), _COLUMNS)
