import json
import subprocess
import sys

import pandas
import pytest

import mflctl
from bs_server.policies.registry import BUILT_IN
from mflctl.display.facts import facts
from tests import support


def model(run):
    return (run.folder / "model.safetensors").read_bytes()


@pytest.fixture
def simulate(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *file, **flags: mflctl.simulate(*file, progress=False, **flags)


def test_the_default_run_learns_and_keeps_to_the_physics(simulate):
    run = simulate()
    accuracy, rounds, grants = (
        run.summary["accuracy"],
        *map(pandas.DataFrame, (run.rounds, run.clients)),
    )
    assert accuracy["fused"] >= 0.7
    assert accuracy["fused"] > max(accuracy["acc"], accuracy["gyro"])
    assert rounds["round"].tolist() == list(range(1, len(rounds) + 1))
    assert rounds.scheduled.min() < 10
    assert set(grants.outcome) == {"ok"}
    assert grants.groupby("round").bandwidth_hz.sum().max() <= 10e6 * (1 + 1e-9)
    assert grants.latency_s.max() <= 0.05 * (1 + 1e-9)
    assert run.summary["energy_j"] == pytest.approx((grants.compute_j + grants.radio_j).sum())
    assert run.summary["energy_source"] == "modelled"


def test_one_seed_gives_one_model_and_the_saved_experiment_repeats_it(simulate):
    first = simulate(rounds=4, seed=3)
    assert model(simulate(first.folder / "experiment.toml")) == model(first)
    assert model(simulate(rounds=4, seed=4)) != model(first)
    assert first.experiment["radio"]["deadline_s"] == 0.05


def test_a_longer_run_goes_on_from_a_shorter_one(simulate):
    settings = {"aggregator.name": "momentum"}
    whole, part = simulate(rounds=6, settings=settings), simulate(rounds=3, settings=settings)
    resumed = mflctl.resume(part.folder, rounds=6, progress=False)
    assert model(resumed) == model(whole)
    assert resumed.summary["energy_j"] == pytest.approx(whole.summary["energy_j"])
    assert resumed.summary["per_client"][0]["ok"] == whole.summary["per_client"][0]["ok"]


@pytest.mark.parametrize("scenario", ["jcsba-paper", "greedy-paper"])
def test_every_policy_runs_under_both_scenarios_and_sees_the_same_channel(simulate, scenario):
    gains = {}
    for policy in BUILT_IN:
        settings = {"scenario": scenario, "task.params": 5000, "policy.cost_per_hz_w": 0}
        run = simulate(rounds=3, policy=policy, task="payload", settings=settings)
        assert run.clients
        for row in run.clients:
            assert gains.setdefault((row["round"], row["client"]), row["gain"]) == row["gain"]


@pytest.mark.parametrize(
    ("key", "value", "field"),
    [
        ("accuracy", 0.68, "accuracy"),
        ("energy_j", 0.3, "total_energy_j"),
        ("time_s", 0.12, "elapsed_s"),
    ],
)
def test_a_run_stops_at_its_target_or_budget(simulate, key, value, field):
    run = simulate(settings={f"stop.{key}": value})
    assert run.summary["status"] == "completed"
    assert run.rounds[-1][field] >= value > max(row[field] for row in run.rounds[:-1])


def test_a_run_stops_when_its_loss_no_longer_changes(simulate):
    run = simulate(settings={"training.learning_rate": 1e-9, "stop.loss_change": 1e-4})
    assert run.summary["rounds"] == 6


def test_clients_come_and_go(simulate):
    run = simulate(task="payload", policy="all", rounds=30, settings={"radio.away_share": 0.4})
    assert 0.4 < len(run.clients) / 300 < 0.8


def test_idle_power_counts_where_the_profile_has_it(simulate):
    run = simulate(clients=1, rounds=2, settings={"devices.profiles": "pi4"})
    parts_j = run.summary["energy_parts_j"]
    assert parts_j["idle"] > run.summary["elapsed_s"] * 1.0
    assert run.summary["energy_j"] == pytest.approx(sum(parts_j.values()))


def test_out_takes_any_path_and_never_overwrites(simulate, tmp_path):
    out = tmp_path / "ü [a]: 'b' *"
    before = model(simulate(task="payload", rounds=1, out=out))
    with pytest.raises(mflctl.InputError, match="never overwrites"):
        simulate(task="payload", rounds=1, seed=1, out=out)
    assert model(mflctl.load_run(out)) == before


def test_a_run_in_which_nothing_was_learned_says_so(simulate):
    run = simulate(task="payload", rounds=1, settings={"energy.battery_j": 1e-9})
    assert "No update was accepted" in facts(run.summary)["Warning"][0]


def test_resume_takes_a_path_from_the_home_folder(simulate, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    simulate(task="payload", rounds=1, out="~/run")
    assert mflctl.resume("~/run", rounds=2, progress=False).summary["rounds"] == 2


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ({"clients": 9999}, "samples"),
        ({"settings": {"radio.deadline_s": "10 us"}}, "Nobody can"),
        ({"settings": {"radio.deadline_s": 1e20}}, "write deadline_s = inf"),
        ({"task": "\udcff.npz"}, "not UTF-8"),
    ],
)
def test_a_refused_run_leaves_no_folder(simulate, tmp_path, flags, said):
    with pytest.raises(mflctl.InputError, match=said):
        simulate(out=tmp_path / "out", **flags)
    assert not (tmp_path / "out").exists()


def test_an_exception_in_a_policy_ends_the_run_with_its_traceback(simulate, tmp_path):
    (tmp_path / "mine.py").write_text(
        "import mflctl\nclass Mine(mflctl.Policy):\n"
        "    def decide(self, view, state, rng):\n"
        "        return mflctl.Decision([mflctl.Grant(0, 1e6 / (3 - view.round))])\n"
    )
    with pytest.raises(mflctl.RunError, match=r'(?s)mine.py", line 4.*ZeroDivisionError'):
        simulate(task="payload", policy="mine.py:Mine", out="out")
    summary = mflctl.load_run("out").summary
    assert (summary["status"], summary["rounds"]) == ("failed", 2)


def test_the_command_prints_one_json_object_and_light_commands_import_no_torch(tmp_path):
    done = support.mflctl("simulate", "--task", "payload", "--rounds", 2, "--json", cwd=tmp_path)
    assert json.loads(done.stdout)["rounds"] == 2
    assert "completed" in support.mflctl("status", cwd=tmp_path).stdout
    assert "--clients" in support.mflctl("deploy", "--client", 3, status=2).stderr
    for arguments in (["--help"], ["status"]):
        command = [sys.executable, "-X", "importtime", "-m", "mflctl", *arguments]
        imports = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, check=True)
        assert "torch" not in imports.stderr


def test_a_task_that_cannot_build_its_model_ends_the_run_with_its_traceback(simulate, tmp_path):
    (tmp_path / "mine.py").write_text(
        "import mflctl\nclass Mine(mflctl.Task):\n"
        "    def load(self): return self.read('smartwatch')\n"
        "    def submodel(self, modality, shape, classes): return shape[7]\n"
    )
    with pytest.raises(mflctl.RunError, match=r'(?s)mine.py", line 4.*IndexError'):
        simulate(task="mine.py:Mine", out="out")
    assert "IndexError" in (tmp_path / "out/logs/simulator.log").read_text()
