import shutil
import subprocess
import sys

import pytest

from deploy.docker import engine
from mfl_base.errors import RunError
from mflctl import compare, load_run, simulate
from tests.support import CHECKOUT, mflctl

EXAMPLES = CHECKOUT / "examples"
POLICY, TASK = f"{EXAMPLES}/my_policy.py:LongestWait", f"{EXAMPLES}/my_task.py:Spectra"
TWICE_CHANCE = 2 / 7


def test_a_policy_and_a_task_are_short():
    assert len((EXAMPLES / "my_policy.py").read_text().splitlines()) <= 25
    assert len((EXAMPLES / "my_task.py").read_text().splitlines()) <= 40


def test_the_policy_gives_everyone_a_turn_in_time_and_the_task_learns(tmp_path):
    narrow = {"radio.bandwidth_hz": "1 MHz"}
    study = compare(
        policies=["jcsba", POLICY],
        task=TASK,
        seeds=1,
        rounds=6,
        settings=narrow,
        out=tmp_path,
        jobs=1,
    )
    ours = study.runs[1]
    assert all(0 < row["arrived"] == row["scheduled"] < 10 for row in ours.rounds)
    assert len({row["client"] for row in ours.clients}) == 10
    assert all(row["accuracy_fused"] > TWICE_CHANCE for row in study.table)


@pytest.mark.docker
def test_both_run_in_containers(tmp_path):
    try:
        engine.connect(engine.whereabouts()).close()
    except RunError as error:
        pytest.skip(f"needs Docker: {error}")
    flags = ["--clients=2", "--rounds=3", "--set=radio.deadline_s=2 s", "--out", tmp_path]
    mflctl("deploy", "--backend=docker", "--policy", POLICY, "--task", TASK, *flags)
    summary = load_run(tmp_path).summary
    assert (summary["backend"], summary["policy"], summary["rounds"]) == ("docker", POLICY, 3)
    assert summary["accuracy"]["fused"] > TWICE_CHANCE


def test_the_csv_study(tmp_path):
    study = shutil.copytree(EXAMPLES / "csv_study", tmp_path / "study")
    subprocess.run([sys.executable, study / "make_table.py"], check=True)
    accuracy = simulate(study / "study.toml", rounds=5, out=tmp_path / "run").summary["accuracy"]
    assert set(accuracy) == {"fused", "motion", "rotation"}
    assert accuracy["fused"] > TWICE_CHANCE
