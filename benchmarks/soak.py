"""Run long while clients are killed, and see whether any process grows.

    python benchmarks/soak.py

Half of the clients take turns to get SIGKILL, and the host starts them again. The others, the
station, the broker, the parent and the command live throughout. Growth compares the median of three
readings after the warm-up with that of the last three. RSS includes shared pages; private memory
does not, and also rises when a forked process first writes to a page that it had shared.
"""

import argparse
import collections
import json
import statistics
import sys
from pathlib import Path

import ours
import psutil
from harness import MFLCTL, Figures, Job, flags, memory_mb, print_results, print_table, scratch

from bs_server import records
from mflctl.runs import load_run

_READINGS = 3
_FIELDS = {"rss": "Rss:", "private": "Private_Dirty:"}
_COLUMNS = {
    "rss_mb": "RSS after warm-up, MB",
    "rss_growth": "RSS growth, % (target under 5)",
    "private_mb": "Private after warm-up, MB",
    "private_growth": "Private growth, %",
}
Reading = dict[tuple[str, psutil.Process], Figures]


def _round(run: Path) -> int:
    try:
        return json.loads((run / records.LIVE).read_text())["round"]
    except FileNotFoundError:
        return 0


def _growth(readings: list[Reading]) -> dict[str, list[Figures]]:
    """Group by kind the processes that lived through all readings."""
    kinds = collections.defaultdict(list)
    for key in (key for key in readings[0] if all(key in each for each in readings)):
        figures = {}
        for field in _FIELDS:
            early, late = (
                statistics.median(each[key][field] for each in some)
                for some in (readings[:_READINGS], readings[-_READINGS:])
            )
            figures |= {f"{field}_mb": early, f"{field}_growth": 100 * (late / early - 1)}
        kinds[key[0].split("-")[0]].append(figures)
    return {f"{kind} × {len(each)}": each for kind, each in kinds.items()}


def soak(folder: Path, options: argparse.Namespace) -> None:
    out, readings = folder / "run", list[Reading]()
    marks = range(options.kill_every, options.rounds, options.kill_every)
    settled = [mark for mark in marks if mark >= options.warm_up]
    given = ["--backend", "process", "--set", f"broker.kind={options.broker}", *ours.EVERYONE]
    given += ours.workload(None if options.train else 35_000)
    size = ["--clients", options.clients, "--rounds", options.rounds, "--out", out]
    with Job([*MFLCTL, "deploy", *given, *size], folder, options.timeout_s) as job:
        for turn, mark in enumerate(marks):
            at_s = job.until(lambda mark=mark: _round(out) >= mark, 0.05)
            found = {name: group[0] for name, group in ours.parts(out).items()}
            if "station" not in found:
                raise job.failure("the run ended before the last kill; give it more rounds")
            clients = sorted(name for name in found if name.startswith("client-"))
            victims = clients[: len(clients) // 2]
            found[victim := victims[turn % len(victims)]].kill()
            print(f"round {mark}, {at_s:.0f} s: killed {victim}", file=sys.stderr)
            if mark in settled[:_READINGS] + settled[-_READINGS:]:
                readings.append(
                    {
                        (name, each): {key: memory_mb([each], at) for key, at in _FIELDS.items()}
                        for name, each in (found | {"command": job.process}).items()
                        if name not in victims
                    }
                )
        took_s = job.finish()
    run = load_run(out)
    outcomes = collections.Counter(row["outcome"] for row in run.clients)
    facts = {
        "Status": run.summary["status"],
        "Each round once": [row["round"] for row in run.rounds] == [*range(1, options.rounds + 1)],
        "Kills": len(marks),
        "Grants": ", ".join(f"{count:,} {outcome}" for outcome, count in outcomes.items()),
        "Most updates in the last rounds": max(row["arrived"] for row in run.rounds[marks[-1] :]),
        "Wall, s": f"{took_s:.0f}",
    }
    title = f"{options.rounds:,} rounds of {options.clients} clients"
    print_table(title, list(facts), [list(facts.values())])
    print_results(f"Memory from round {settled[0]} on", _growth(readings), _COLUMNS)


if __name__ == "__main__":
    parser = flags(__doc__, repeats=None, timeout_s=3600)
    parser.add_argument("--clients", type=int, default=50)
    parser.add_argument("--rounds", type=int, default=2000)
    parser.add_argument("--kill-every", type=int, default=50)
    parser.add_argument("--warm-up", type=int, default=200, help="rounds")
    parser.add_argument("--broker", choices=["mosquitto", "amqtt"], default="mosquitto")
    parser.add_argument("--train", action="store_true", help="the default task, not a payload")
    chosen = parser.parse_args()
    if chosen.rounds - chosen.warm_up < 2 * _READINGS * chosen.kill_every or chosen.clients < 2:
        parser.error(f"it takes two clients, and {2 * _READINGS} kills after the warm-up")
    with scratch() as work:
        soak(work, chosen)
