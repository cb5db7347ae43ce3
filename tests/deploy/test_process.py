"""The process backend, over a real broker."""

import json
import signal
import statistics

import pandas
import pytest

import mflctl
from deploy.broker.local import find_mosquitto
from deploy.site import Site
from tests import support
from tests.deploy.fleet import Fleet

PAYLOAD = ("--task", "payload", "--policy", "all", "--set", "radio.emulate=false")


def model(folder):
    return (folder / "model.safetensors").read_bytes()


def test_the_main_job(tmp_path):
    (tmp_path / "protocol.py").write_text("raise SystemExit('a file of the user was imported')")
    with Fleet(tmp_path / "run", "--clients", 10, cwd=tmp_path) as fleet:
        summary = fleet.finish()
    run = mflctl.load_run(fleet.folder)
    grants, radio = pandas.DataFrame(run.clients), run.experiment["radio"]
    assert summary["broker"] == ("mosquitto" if find_mosquitto() else "amqtt")
    assert summary["accuracy"]["fused"] > 0.6
    assert 0 < summary["launch_s"] < summary["wall_s"]
    assert grants.groupby("round").bandwidth_hz.sum().max() <= radio["bandwidth_hz"] * (1 + 1e-9)
    assert len(grants) < 10 * summary["rounds"]
    arrived = grants[grants.outcome == "ok"]
    assert (arrived.latency_s <= radio["deadline_s"]).all()
    assert (arrived.uplink_s >= 0.999 * arrived.bits / arrived.rate_bps).all()
    assert {"station.log", "broker.log", "client-01.log"} <= {
        path.name for path in (run.folder / "logs").iterdir()
    }
    seconds = [
        statistics.fmean(json.loads(path.read_text())["seconds_per_sample"].values())
        for path in sorted((run.folder / "profiles").iterdir())
    ]
    assert len(seconds) == 10
    replay = mflctl.simulate(
        run.folder / "experiment.toml",
        rounds=2,
        settings={"devices.profiles": run.folder},
        out=tmp_path / "replay",
        progress=False,
    )
    assert replay.rounds[0]["deadline_s"] == radio["deadline_s"]


@pytest.mark.parametrize(
    "how",
    [{}, {"deploy.start_method": "spawn", "deploy.clients_per_process": 2, "broker.kind": "amqtt"}],
)
def test_deploy_and_simulate_give_the_same_model(tmp_path, how):
    study = {"clients": 3, "rounds": 3, "policy": "all", "progress": False}
    settings = {"radio.emulate": False, "radio.bits_per_weight": 4 if how else 32}
    mflctl.simulate(out=tmp_path / "virtual", settings=settings, **study)
    mflctl.deploy(out=tmp_path / "real", backend="process", settings=settings | how, **study)
    assert model(tmp_path / "real") == model(tmp_path / "virtual")


def test_the_same_profiles_and_arrivals_give_the_same_decisions_and_weights(tmp_path):
    profile = {"name": "steady", "source": "estimate", "busy_w": 1, "overhead_s": 0.01}
    profile |= {"seconds_per_sample": {"acc": 1e-5, "gyro": 2e-5}, "margin_s": 2.9}
    (tmp_path / "steady.json").write_text(json.dumps(profile))
    settings = {"devices.profiles": tmp_path / "steady.json", "station.refresh_profiles": False}
    settings |= {"radio.deadline_s": 3, "radio.bandwidth_hz": 3e6, "energy.budget_j": 100}
    study = {"clients": 6, "rounds": 4, "settings": settings, "progress": False}
    virtual = mflctl.simulate(out=tmp_path / "virtual", **study)
    real = mflctl.deploy(out=tmp_path / "real", backend="process", **study)

    def decisions(run):
        return [(r["round"], r["client"], r["bandwidth_hz"], r["outcome"]) for r in run.clients]

    assert 4 <= len(real.clients) < 24
    assert decisions(real) == decisions(virtual)
    assert model(real.folder) == model(virtual.folder)


def test_a_model_beyond_mqtts_message_limit(tmp_path):
    settings = {"task.params": 70_000_000, "radio.emulate": False}
    run = mflctl.deploy(
        clients=1,
        rounds=1,
        task="payload",
        policy="all",
        backend="process",
        settings=settings,
        out=tmp_path / "run",
        progress=False,
    )
    assert run.clients[0]["outcome"] == "ok"
    assert run.clients[0]["bits"] > 8 * 2**28
    for path in run.folder.glob("*.safetensors"):
        path.unlink()


@pytest.mark.parametrize("moment", ["claimed", "launching", "running"])
def test_ctrl_c_leaves_a_readable_folder_and_nothing_else(tmp_path, moment):
    signs = {"claimed": "logs", "launching": "summary.json", "running": "checkpoint.safetensors"}
    with Fleet(tmp_path / "run", *PAYLOAD, "--clients", 3, "--rounds", 10**6) as fleet:
        support.wait_until((fleet.folder / signs[moment]).exists)
        fleet.process.send_signal(signal.SIGINT)
        fleet.finish(status=130)
    assert "Traceback" not in fleet.errors
    if moment != "claimed" or fleet.folder.exists():
        run = mflctl.load_run(fleet.folder)
        assert run.summary["status"] == "interrupted"
        assert run.summary["rounds"] == len(run.rounds)
        assert (run.folder / "model.safetensors").exists() == bool(run.rounds)


def test_runs_side_by_side_keep_apart_and_keep_their_secrets(tmp_path):
    endless = (*PAYLOAD, "--clients", 2, "--rounds", 10**6, "--set", "radio.emulate=true")
    with Fleet(tmp_path / "a", *endless) as first, Fleet(tmp_path / "b", *endless) as second:
        first.wait_for_more_rounds()
        second.wait_for_more_rounds()
        (site,) = Site.all(first.folder)
        plans = list(site.state_folder.glob("bundles/**/*.json"))
        passwords = {json.loads(path.read_text())["access"]["password"] for path in plans}
        assert len(passwords) == 3
        assert not any(path.stat().st_mode & 0o077 for path in [site.state_folder, *plans])
        arguments = " ".join(word for each in first.survivors() for word in each.cmdline())
        assert "client-02  process" in support.mflctl("status", first.folder).stdout
        assert "is connected" in support.mflctl("logs", first.folder, "client-01").stdout
        assert "Several runs" in support.mflctl("down", status=2).stderr
        assert "still running" in support.mflctl("resume", first.folder, status=2).stderr
        support.mflctl("down", first.folder)
        assert first.finish(status=130)["status"] == "interrupted"
        second.wait_for_more_rounds(2)
        second.process.terminate()
        second.finish(status=130)
    shared = b"".join(path.read_bytes() for path in first.folder.rglob("*") if path.is_file())
    assert not any(
        each in arguments + first.errors or each.encode() in shared for each in passwords
    )
