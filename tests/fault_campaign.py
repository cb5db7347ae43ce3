"""Seeded schedules of lost, late, repeated and reordered messages, crashes and outages.

`python -m tests.fault_campaign 10000` runs the long form.
"""

import collections
import math
import random
import sys

import numpy as np

from mfl_base.streams import stream
from tests.cell_on_a_bench import FIRST, FLEET, Bench, Faults


def disturbed_run(seed):
    draw = random.Random(seed)
    faults = Faults(
        drop=draw.choice([0, 0.05, 0.25]),
        repeat=draw.choice([0, 0.3]),
        delay_s=draw.choice([0, 0.05, 2.5]),
    )
    bench = Bench(
        seed,
        faults,
        policy={"name": draw.choice(["all", "all", "jcsba", "random"])},
        radio={"deadline_s": draw.choice([math.inf, 0.4, 3.0])},
    )
    for _ in range(draw.randrange(4)):
        at_s, lasts_s = 6 * draw.random() ** 3, draw.choice([0, 0.1, 2, 20])
        victim = draw.choice([*FLEET, "broker", "station"])
        if victim == "station":
            bench.at(at_s, bench.start_station)
        elif victim == "broker":
            bench.at(at_s, bench.set_broker, False)
            bench.at(at_s + lasts_s, bench.set_broker, True)
        else:
            bench.at(at_s, bench.kill_client, victim, draw.random() < 0.5)
            bench.at(at_s + lasts_s, bench.start_client, victim)
    return bench.run()


def check(bench):
    """The model must be exactly what the `ok` rows say: each of them once, and nothing else."""
    assert [each.snapshot.round for each in bench.finished] == [1, 2, 3]
    ok = {(row["round"], row["client"]) for row in bench.rows if row["outcome"] == "ok"}
    assert bench.accepted <= ok, "an acknowledged update was lost"
    weights = {name: vector.astype(float) for name, vector in FIRST.items()}
    for finished in bench.finished:
        assert len({row["client"] for row in finished.clients}) == len(finished.clients)
        for modality, vector in weights.items():
            rows = [
                row
                for row in finished.clients
                if row["outcome"] == "ok" and modality in row["modalities"]
            ]
            if rows:
                keys = [(row["round"], list(FLEET).index(row["client"])) for row in rows]
                targets = [stream(0, "training", *key).random() for key in keys]
                target = np.average(targets, weights=[row["samples"] for row in rows])
                vector += (target - vector) / 2
    for modality, vector in weights.items():
        np.testing.assert_allclose(bench.weights[modality], vector, atol=1e-6)


def campaign(seeds):
    outcomes = collections.Counter()
    for seed in seeds:
        try:
            check(bench := disturbed_run(seed))
        except Exception as error:
            raise AssertionError(f"schedule {seed}") from error
        outcomes.update(row["outcome"] for row in bench.rows)
    return outcomes


if __name__ == "__main__":
    print(dict(campaign(range(int(sys.argv[1])))))
