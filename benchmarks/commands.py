"""Time every command and API call on small and large inputs, each in a fresh process.

    python benchmarks/commands.py --data mnist FOLDER

The large run has 1,000 clients and 100 rounds, which makes 100,000 rows. `join` needs a second
machine and is left out.
"""

import argparse
import json
import math
import random
import shlex
import shutil
import sys
from functools import cache, partial
from pathlib import Path

from harness import MFLCTL, Figures, flags, interleaved, print_results, scratch, timed_s

RUNS = {
    "small": "simulate --rounds 5",
    "large": "simulate --task payload --set task.params=100 --policy all --clients {clients} "
    "--rounds 100",
    "comparison": "compare --policies jcsba,random --seeds 2 --rounds 5",
}
"""Inputs. Each is made once, and copied for every command that names it."""
COMMANDS = {
    "help": ["--help", "deploy --help", "--version"],
    "init": ["init"],
    "allocate": ["allocate 10.json", "allocate 1000.json"],
    "status": ["status", "status small", "status large"],
    "logs": ["logs small"],
    "down": ["down small"],
    "report": ["report small", "report large", "report comparison"],
    "export": ["export small"],
    "resume": ["resume small --rounds 6", "resume large --rounds 101"],
    "simulate": ["simulate --rounds 1", "simulate"],
    "deploy": ["deploy --backend process --rounds 1"],
    "compare": [RUNS["comparison"], "compare --rounds 10"],
    "data": ["data"],
    "doctor": ["doctor"],
    "profile": ["profile --seconds 1"],
    "reproduce": ["reproduce jcsba --quick --rounds 2 --seeds 2"],
    "api": [
        "import mflctl",
        "mflctl.load_run('small').clients",
        "mflctl.load_run('large').clients",
        "mflctl.load_comparison('comparison').table",
        "mflctl.simulate(rounds=1)",
        "mflctl.deploy(rounds=1, backend='process')",
        "mflctl.resume('small', rounds=6)",
        "mflctl.compare(policies=['jcsba', 'random'], seeds=2, rounds=5)",
    ],
}


def problem(clients: int) -> dict[str, object]:
    """Draw a round of JCSBA with the paper's constants, and 1 MHz for each client."""
    draw, names = random.Random(0), ["audio", "image"]
    fleet = [
        {
            "id": f"c{index}",
            "samples": draw.randint(372, 1117),
            "channel_gain": 10**-12.81 * (0.5 * math.sqrt(draw.uniform(0.001, 1))) ** -3.76,
            "queue_j": draw.uniform(0, 0.05),
            "modalities": (held := draw.sample(names, draw.randint(1, 2))),
            "delta": {name: draw.uniform(0.1, 1) for name in held},
        }
        for index in range(clients)
    ]
    modality = {"upload_bits": 560_000, "cycles_per_sample": 5000, "zeta": 1.0}
    return dict.fromkeys(("v", "eta", "rho"), 1.0) | {
        "method": "jcsba",
        "total_bandwidth_hz": 1e6 * clients,
        "deadline_s": 0.05,
        "noise_psd_w_per_hz": 4e-21,
        "tx_power_w": 0.2,
        "cpu_hz": 1.55e9,
        "energy_coeff_j_per_cycle_hz2": 1e-27,
        "fusion_cycles_per_sample": 100,
        "modalities": [{"id": name, **modality} for name in names],
        "clients": fleet,
    }


@cache
def _made(name: str, store: Path, clients: int, timeout_s: float) -> Path:
    argv = [*MFLCTL, *RUNS[name].format(clients=clients).split(), "--out", name]
    print(f"made the input '{name}' in {timed_s(argv, store, timeout_s):.1f} s", file=sys.stderr)
    return store / name


def measure(line: str, store: Path, options: argparse.Namespace) -> Figures:
    is_python = "mflctl" in line.split()[0] or line.startswith("import")
    words = line.split("'") if is_python else shlex.split(line)
    argv = [sys.executable, "-c", f"import mflctl; {line}"] if is_python else [*MFLCTL, *words]
    with scratch() as folder:
        for word in words:
            if word in RUNS:
                made = _made(word, store, options.large_clients, options.timeout_s)
                shutil.copytree(made, folder / word)
            elif word in ("10.json", "1000.json"):
                (folder / word).write_text(json.dumps(problem(int(Path(word).stem))))
        cold = {"XDG_CACHE_HOME": str(folder / "cache")} if words[0] == "data" else {}
        return {"wall_s": timed_s(argv, folder, options.timeout_s, cold)}


if __name__ == "__main__":
    parser = flags(__doc__, repeats=3)
    parser.add_argument("--only", nargs="+", choices=COMMANDS, default=list(COMMANDS))
    parser.add_argument("--data", nargs="+", metavar="NAME_THEN_SOURCES", help="a full data set")
    parser.add_argument("--large-clients", type=int, default=1000)
    chosen = parser.parse_args()
    if chosen.data:
        sources = [str(Path(each).resolve()) for each in chosen.data[1:]]
        COMMANDS["data"].append(shlex.join(["data", chosen.data[0], *sources]))
    with scratch() as inputs:
        lines = [line for name in chosen.only for line in COMMANDS[name]]
        measures = {f"`{line}`": partial(measure, line, inputs, chosen) for line in lines}
        results = interleaved(measures, chosen.repeats)
    print_results("Commands (target for --help: 0.3 s)", results, {"wall_s": "Wall, s"})
