"""The papers' scenarios. `test_simulate` runs every policy under both in virtual time."""

import math

import pytest

import mflctl
from mflctl.experiment_file import load_experiment


def watts(dbm):
    return 10 ** (dbm / 10) / 1000


def test_the_scenarios_take_the_papers_values_for_the_papers_data():
    greedy = load_experiment(None, {"scenario": "greedy-paper", "task": "mnist"})
    assert greedy.data.samples_per_client == (1500, 3500)
    assert load_experiment(None, {"scenario": "greedy-paper"}).data.samples_per_client is None
    assert load_experiment(None, {"scenario": "jcsba-paper", "task": "iemocap"}).policy.v == 0.1


@pytest.mark.parametrize(
    ("scenario", "policy", "power_w", "noise_w"),
    [
        ("jcsba-paper", "fedavg", watts(23), lambda band_hz: watts(-174) * band_hz),
        ("greedy-paper", "jcsba", watts(15), lambda band_hz: watts(-109)),
    ],
    ids=["jcsba-paper", "greedy-paper"],
)
def test_a_policy_deploys_under_the_other_papers_physics(
    tmp_path, scenario, policy, power_w, noise_w
):
    settings = {"scenario": scenario, "task.params": 5000, "radio.deadline_s": 30}
    study = {"clients": 2, "rounds": 1, "task": "payload", "policy": policy, "settings": settings}
    run = mflctl.deploy(backend="process", out=tmp_path / "run", progress=False, **study)
    assert run.clients
    for row in run.clients:
        snr = power_w * row["gain"] / noise_w(row["bandwidth_hz"])
        assert row["rate_bps"] == pytest.approx(row["bandwidth_hz"] * math.log2(1 + snr), rel=1e-3)
        assert row["outcome"] == "ok"
