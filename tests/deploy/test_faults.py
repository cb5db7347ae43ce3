"""Faults with real processes, on both brokers."""

import os
import shutil
import signal
import subprocess
import time

import pytest

import mflctl
from deploy.broker.local import find_mosquitto
from tests import support
from tests.deploy.fleet import Fleet

ROUNDS = 40
STUDY = {"clients": 3, "rounds": ROUNDS, "policy": "all", "radio.deadline_s": "inf"}
STUDY |= {"radio.bandwidth_hz": "4 MHz", "radio.cell_radius_m": 100, "radio.fading": "none"}
STUDY |= {"data.samples_per_client": 32, "station.evaluate_every": 100, "aggregator": "momentum"}


def flags(settings):
    return [word for key, value in settings.items() for word in ("--set", f"{key}={value}")]


@pytest.fixture(params=["mosquitto", "amqtt"])
def broker(request):
    if request.param == "mosquitto" and not find_mosquitto():
        pytest.skip("needs Mosquitto")
    return {"broker.kind": request.param}


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    run = mflctl.simulate(settings=STUDY, out=tmp_path_factory.mktemp("calm"), progress=False)
    return (run.folder / "model.safetensors").read_bytes()


def assert_as_if_undisturbed(folder, undisturbed):
    run = mflctl.load_run(folder)
    assert run.summary["status"] == "completed"
    assert [row["round"] for row in run.rounds] == list(range(1, ROUNDS + 1))
    assert [row["outcome"] for row in run.clients] == ["ok"] * 3 * ROUNDS
    assert (folder / "model.safetensors").read_bytes() == undisturbed


def test_a_restarted_broker_changes_nothing(tmp_path, broker, undisturbed):
    with Fleet(tmp_path / "run", *flags(STUDY | broker)) as fleet:
        for number in (signal.SIGKILL, signal.SIGTERM):
            fleet.wait_for_more_rounds(2)
            fleet.hit("broker", number)
        assert any("broker is gone" in note for note in fleet.finish()["notes"])
    assert_as_if_undisturbed(fleet.folder, undisturbed)


@pytest.mark.parametrize("victim", ["station", "command"])
def test_a_killed_run_resumes_to_the_same_model(tmp_path, broker, victim, undisturbed):
    with Fleet(tmp_path / "run", *flags(STUDY | broker)) as fleet:
        fleet.wait_for_more_rounds(2)
        if victim == "station":
            fleet.hit("station")
            assert "killed by signal 9" in fleet.finish(status=1)["reason"]
        else:
            fleet.process.kill()
            support.wait_until(lambda: not fleet.survivors())
        assert fleet.rounds_done() < ROUNDS
    before = mflctl.load_run(fleet.folder).summary
    after = mflctl.resume(fleet.folder, progress=False).summary
    assert after["launch_s"] == before["launch_s"]
    assert after["wall_s"] > before["wall_s"] > 0
    assert after["notes"][: len(before["notes"])] == before["notes"] != []
    assert_as_if_undisturbed(fleet.folder, undisturbed)


def test_killed_and_frozen_clients_cost_only_their_own_rounds(tmp_path, broker):
    endless = STUDY | broker | {"rounds": 10**6, "station.silence_s": 4}
    with Fleet(tmp_path / "run", *flags(endless)) as fleet:

        def comes_back(client):
            support.wait_until(lambda: fleet.outcomes(client)[-1] == "ok")

        fleet.wait_for_more_rounds()
        fleet.hit("client-01", signal.SIGSTOP)  # so that it dies with a grant unanswered
        time.sleep(0.5)
        fleet.hit("client-01")
        support.wait_until(lambda: "lost" in fleet.outcomes("client-01"))
        comes_back("client-01")
        fleet.hit("client-02", signal.SIGSTOP)
        support.wait_until(lambda: "lost" in fleet.outcomes("client-02"))
        fleet.wait_for_more_rounds(2)
        fleet.hit("client-02", signal.SIGCONT)
        comes_back("client-02")
        fleet.process.send_signal(signal.SIGINT)
        summary = fleet.finish(status=130)
    assert [each["lost"] for each in summary["per_client"]] == [1, 1, 0]


def test_an_exception_in_a_task_ends_the_run_with_the_clients_name(tmp_path, broker):
    (tmp_path / "mine.py").write_text(
        "import torch, mflctl\n"
        "class Fragile(torch.nn.Linear):\n"
        "    calls = 0\n"
        "    def forward(self, x):\n"
        "        self.calls += self.training\n"
        "        return super().forward(x.flatten(1)) / (1 // (self.calls < 9))\n"
        "class Mine(mflctl.Task):\n"
        "    def load(self): return self.read('smartwatch')\n"
        "    def submodel(self, modality, shape, classes):\n"
        "        return Fragile(shape[0] * shape[1], classes)\n"
    )
    with Fleet(
        tmp_path / "run", *flags(STUDY | broker | {"task": "mine.py:Mine"}), cwd=tmp_path
    ) as fleet:
        assert fleet.finish(status=1)["reason"].startswith("client-0")
    assert "line 6, in forward" in fleet.errors
    assert "ZeroDivisionError" in fleet.errors


def test_a_full_disk_ends_the_run_with_its_checkpoint_whole(tmp_path, undisturbed):
    disk = tmp_path / "disk"
    disk.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", disk]
    if os.geteuid() or subprocess.run(mount, capture_output=True, check=False).returncode:
        pytest.skip("needs root, to mount a small disk")
    try:
        with Fleet(disk / "run", *flags(STUDY)) as fleet:
            fleet.wait_for_more_rounds(2)
            with pytest.raises(OSError, match="No space"), (disk / "ballast").open("wb", 0) as file:
                while True:
                    file.write(bytes(2**16))
            fleet.finish(status=1)
        assert "The disk is full" in fleet.errors
        assert "Traceback" not in fleet.errors
        shutil.copytree(fleet.folder, tmp_path / "moved")
    finally:
        subprocess.run(["umount", disk], check=True)
    mflctl.resume(tmp_path / "moved", progress=False)
    assert_as_if_undisturbed(tmp_path / "moved", undisturbed)
