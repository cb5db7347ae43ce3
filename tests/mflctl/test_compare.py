"""Comparisons of real runs on a small set."""

import json
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import psutil
import pytest

from mfl_base.errors import InputError
from mflctl import compare, load_comparison, simulate
from tests.support import MFLCTL, mflctl, rows, wait_until

SCRIPT = """
import sys, mflctl
print("the script ran")
mflctl.compare(policies=["jcsba", "random"], seeds=3, task=sys.argv[1], rounds=6, clients=4,
               vary={"radio.deadline_s": ["20 ms", 0.05]}, out="study: a", jobs=2)
"""
IDLE = """
from mflctl import Decision, Policy

class Idle(Policy):
    def decide(self, view, state, rng):
        return Decision([])
"""


@pytest.fixture(scope="module")
def task(tmp_path_factory):
    rng = np.random.default_rng(0)
    label = np.arange(300) % 3
    inputs = {name: 2 * np.eye(3)[label] + rng.normal(size=(300, 3)) for name in ("a", "b")}
    path = tmp_path_factory.mktemp("data") / "blobs.npz"
    np.savez(path, label=label, **inputs)
    return path


@pytest.fixture(scope="module")
def study(task, tmp_path_factory):
    """Made in parallel by a script with no `__main__` guard."""
    folder = tmp_path_factory.mktemp("script")
    (folder / "script.py").write_text(SCRIPT)
    command = [sys.executable, "script.py", task]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stdout) == (0, "the script ran\n"), done.stderr
    return load_comparison(folder / "study: a")


def test_the_table_is_what_pandas_makes_of_the_runs(study):
    runs = pd.DataFrame(study.run_table).set_index(["radio.deadline_s", "policy", "seed"])
    assert runs["accuracy_a"].tolist() == [run.summary["accuracy"]["a"] for run in study.runs]
    table = pd.read_csv(study.folder / "comparison.csv").set_index(["radio.deadline_s", "policy"])
    energy_j = runs["energy_j"]["20 ms"]
    difference, row = energy_j["random"] - energy_j["jcsba"], table.loc["20 ms", "random"]
    assert row["energy_j"] == pytest.approx(energy_j["random"].mean())
    assert row["energy_j_diff"] == pytest.approx(difference.mean())
    assert row["energy_j_diff_ci"] == pytest.approx(4.302653 * difference.sem())


def test_policies_meet_the_same_fleet_and_channels(study):
    ours, theirs = (study.groups[f"{name}, radio.deadline_s=0.05"] for name in ("jcsba", "random"))
    assert ours[1].manifest["fleet"] == theirs[1].manifest["fleet"] != ours[0].manifest["fleet"]
    gains = [
        {(row["round"], row["client"]): row["gain"] for row in run.clients}
        for run in (ours[1], theirs[1])
    ]
    both = gains[0].keys() & gains[1].keys()
    assert both and all(gains[0][key] == gains[1][key] for key in both)


def test_a_workers_run_equals_a_lone_one(study, tmp_path):
    run = study.runs[-1]
    alone = simulate(run.folder / "experiment.toml", out=tmp_path / "alone", progress=False)
    assert [row["loss"] for row in alone.rounds] == [row["loss"] for row in run.rounds]


def test_runs_that_never_reach_the_target_are_counted(task, tmp_path):
    (tmp_path / "idle.py").write_text(IDLE)
    policies = ["all", f"{tmp_path}/idle.py:Idle"]
    options = {"task": task, "rounds": 6, "clients": 2, "out": tmp_path / "out", "jobs": 1}
    result = compare(policies=policies, seeds=2, target_accuracy="80%", **options)
    busy, idle = result.table
    assert (busy["reached_target"], idle["reached_target"], idle["completed"]) == (2, 0, 2)
    assert idle["time_to_target_s"] is None and idle["time_to_target_s_diff"] is None
    first = next(row for row in result.runs[0].rounds if row["accuracy"] >= 0.8)
    assert result.run_table[0]["energy_to_target_j"] == first["total_energy_j"]
    assert "0 of 2" in repr(result)
    (tmp_path / "idle.py").write_text(IDLE + "# edited")
    with pytest.raises(InputError, match="had other settings, code or data"):
        compare(policies=policies, seeds=2, **options)


def test_one_policy_is_compared_with_its_first_variant(task, tmp_path):
    vary = {"rounds": [1, 2]}
    result = compare(seeds=2, vary=vary, task=task, clients=2, out=tmp_path / "out", jobs=1)
    short, long = result.table
    assert result.differences == [long] and long["against"] == "jcsba, rounds=1"
    assert long["energy_j_diff"] == pytest.approx(long["energy_j"] - short["energy_j"])
    assert long["target_accuracy"] == short["target_accuracy"]
    assert "Differences from jcsba, rounds=1" in repr(result)


def test_a_study_may_grow_but_not_change(task, tmp_path):
    options = {"task": task, "clients": 2, "out": tmp_path / "out", "jobs": 1}
    first = compare(policies=["all"], seeds=1, rounds=2, **options).runs[0]
    grown = compare(policies=["all", "random"], seeds=2, rounds=2, **options)
    assert len(grown.runs) == 4 and grown.runs[0].manifest == first.manifest
    for policies, rounds in ((["all", "random"], 3), (["all"], 2)):
        with pytest.raises(InputError, match="different study"):
            compare(policies=policies, seeds=2, rounds=rounds, **options)
    with pytest.raises(InputError, match="neither empty nor a comparison"):
        compare(rounds=2, **options | {"out": tmp_path})


def test_a_failed_run_is_shown_and_done_again_once_mended(task, tmp_path):
    (tmp_path / "idle.py").write_text(IDLE.replace("Decision([])", "1 / 0"))
    arguments = ["compare", "--policies", "all,idle.py:Idle", "--seeds", 1, "--rounds", 2]
    arguments += ["--task", task, "--out", "out", "--json", "--jobs", 1]
    failed = mflctl(*arguments, status=1, cwd=tmp_path)
    assert "ZeroDivisionError" in failed.stderr
    assert [row["completed"] for row in json.loads(failed.stdout)["table"]] == [1, 0]
    (tmp_path / "idle.py").write_text(IDLE)
    assert "Runs to do: 1 of 2" in mflctl(*arguments, cwd=tmp_path).stderr


def test_bad_input_found_by_a_worker_leaves_nothing(tmp_path):
    with pytest.raises(InputError, match=r"gone\.npz"):
        compare(task=tmp_path / "gone.npz", out=tmp_path / "out", jobs=2)
    assert not (tmp_path / "out").exists()


def test_ctrl_c_leaves_nothing_running_and_the_study_goes_on(task, tmp_path):
    gate = tmp_path / "gate"
    dawdle = f"import os, time; time.sleep(0 if os.path.exists({str(gate)!r}) else 0.2)"
    (tmp_path / "idle.py").write_text(IDLE.replace("return", f"{dawdle}; return"))
    policy, out = f"{tmp_path}/idle.py:Idle", tmp_path / "out"
    arguments = ["--policy", policy, "--seeds", "3", "--rounds", "150", "--task", task]
    with subprocess.Popen([*MFLCTL, "compare", *arguments, "--jobs", "2", "--out", out]) as program:
        try:
            wait_until(lambda: sum(bool(rows(path)) for path in out.glob("*/rounds.jsonl")) == 2)
            family = psutil.Process(program.pid).children(recursive=True)
            with pytest.raises(InputError, match="is running in"):
                compare(out=out)
        finally:
            program.send_signal(signal.SIGINT)
    assert program.returncode == 130
    assert not [each for each in family if each.is_running() and each.status() != "zombie"]
    statuses = [row["status"] for row in load_comparison(out).run_table]
    assert statuses == ["interrupted", "interrupted", "waiting"]
    gate.touch()
    done = compare(policies=[policy], seeds=3, rounds=150, task=task, out=out, jobs=1)
    assert [len(run.rounds) for run in done.runs] == [150] * 3


def test_deployed_runs_share_one_calibration(task, tmp_path):
    options = {"task": task, "clients": 2, "rounds": 2, "out": tmp_path / "out", "progress": False}
    result = compare(policies=["jcsba", "random"], seeds=1, backend="process", **options)
    keys = ("backend", "deadline_s", "bandwidth_hz", "budget_j")
    first, second = ([run.summary[key] for key in keys] for run in result.runs)
    assert first == second and first[0] == "process"
