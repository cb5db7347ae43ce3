import json
import subprocess
import sys
import time

import pytest
from typer.testing import CliRunner

from deploy.profile_files import estimate_for, load_profiles
from edge_client.meters.seam import Meter
from edge_client.plan import PLAN_FILE, SHARD_FILE, ClientPlan, Device
from mfl_base.errors import InputError
from mflctl.cli import build_app
from protocol.device import Profile
from tests.edge_client import meter_rigs as rigs
from workloads.learner import Learner
from workloads.prepare import prepare
from workloads.settings import DataSettings, TaskSettings, TrainingSettings

QUICK = ["--task", "payload", "--seconds", "0.05"]


def profile(*arguments):
    return CliRunner().invoke(
        build_app(), ["profile", *map(str, arguments)], catch_exceptions=False
    )


class Follower(Meter):
    """2 W until the first training, and 5 W from then on."""

    resolution_s = 0.02
    power_w = 2.0

    def watts(self):
        return Follower.power_w


def test_a_metered_machine_is_measured_into_a_file(tmp_path, monkeypatch):
    train, trained = Learner.train, []

    def draw_power(*arguments):
        Follower.power_w, started_s = 5.0, time.perf_counter()
        train(*arguments)
        trained.append(time.perf_counter() - started_s)

    monkeypatch.setattr(Learner, "train", draw_power)
    monkeypatch.setitem(sys.modules, "follower", sys.modules[__name__])
    out = tmp_path / "new folder" / "é.json"
    done = profile("--meter", "follower:Follower", "--seconds", 0.6, "--out", out, "--json")
    (found,) = load_profiles([str(out)])
    assert found == Profile(**json.loads(done.stdout))
    assert (found.source, found.energy_source, found.task) == ("measured", "measured", "smartwatch")
    assert (found.idle_w, found.busy_w) == pytest.approx((2, 3), rel=0.1)
    assert set(found.seconds_per_sample) == {"acc", "gyro"}
    assert min(trained) < 256 * sum(found.seconds_per_sample.values()) < 1.1 * max(trained)


def test_without_a_meter_the_boards_estimate_lends_its_power(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rigs.put(tmp_path / "firmware/devicetree/base", model="Raspberry Pi Zero 2 W Rev 1.0\0")
    (tmp_path / "profile.json").write_text("an earlier one")
    table = profile(*QUICK, "--set", f"meter.sysfs={tmp_path}").stdout
    (found,), (estimate,) = load_profiles(["profile-2.json"]), load_profiles(["pi-zero-2w"])
    assert (found.energy_source, found.busy_w) == ("modelled", estimate.busy_w)
    assert "(modelled, board)" in table and "profile-2.json" in table
    assert (tmp_path / "profile.json").read_text() == "an earlier one"


def test_a_meter_that_ignores_training_is_not_called_measured(tmp_path):
    rigs.ina226(tmp_path, 3.0, 0)
    rigs.put(tmp_path, **{"m.toml": f"Name = 'ina226'\nsysfs = '{tmp_path}'\nidle_w = '3.5 W'"})
    done = profile(*QUICK, "--meter", tmp_path / "m.toml", "--out", tmp_path / "p.json", "--json")
    found = json.loads(done.stdout)
    assert found["energy_source"] == "modelled"
    assert "check that it is this device's" in found["note"]


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["--meter", "rapel"], "Did you mean 'rapl'"),
        (["--set", "meter.shunt=0.1"], "Did you mean 'shunt_ohms'"),
        (["--set", "meter.password=x"], "--meter FILE.toml"),
        (["--seconds", "nan"], "more than 0"),
        (["--out", "."], "Cannot write"),
    ],
)
def test_bad_flags_are_refused_and_leave_no_file(tmp_path, monkeypatch, arguments, complaint):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=complaint):
        profile(*QUICK, *arguments)
    assert not list(tmp_path.iterdir())


def test_a_board_surveys_itself_from_its_bundle(tmp_path):
    prepared = prepare(TaskSettings(name="payload"), DataSettings(), 1, 0)
    plan = ClientPlan(
        **{"run_id": "a", "index": 0, "clients": 1, "seed": 0, "orphan_s": 1},
        device=Device(name="pi-hall", profile=estimate_for("Raspberry Pi 5"), meter="none"),
        blueprint=prepared.blueprint,
        training=TrainingSettings(),
    )
    (tmp_path / PLAN_FILE).write_text(plan.model_dump_json())
    prepared.shards[0].save(tmp_path / SHARD_FILE)
    command = [sys.executable, "-P", "-m", "edge_client.survey", tmp_path, "0.05"]
    found = Profile.model_validate_json(subprocess.check_output(command, timeout=120))
    assert (found.name, found.source) == ("pi-hall", "measured")
    assert "from the profile pi5" in found.note
