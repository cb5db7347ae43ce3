"""Runs on a real Docker engine."""

import json
import os
import re
import signal
import subprocess
import zipfile
from contextlib import contextmanager

import pytest

from deploy.docker import engine, image
from deploy.docker.container import PART_LABEL, RUN_LABEL
from deploy.site import Site
from mfl_base.errors import RunError
from tests.support import CHECKOUT, MFLCTL, mflctl, rows, wait_until

pytestmark = pytest.mark.docker

DOCKER = ("deploy", "--backend", "docker")
POLICY = """
from bs_server.policies.registry import policy_class

class Mine(policy_class("all")):
    def decide(self, *arguments):
        import lab_tools
        return super().decide(*arguments)
"""


@pytest.fixture(scope="module")
def api():
    try:
        api = engine.connect(engine.whereabouts())
    except RunError as error:
        pytest.skip(f"needs Docker: {error}")
    with api:
        image.own_image(api)
        yield api


@contextmanager
def going(folder, *arguments, **options):
    """Yield the command and its run's id, and clear the run away whatever the test does."""
    command = [*MFLCTL, *DOCKER, "--out", str(folder), *arguments]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, **options) as process:
        try:
            yield process, wait_until(lambda: Site.all(folder), 300)[0].run_id
        finally:
            process.kill()
            process.wait()
            if Site.all(folder):
                mflctl("down", folder)


def containers(api, run_id, stopped=False):
    found = api.containers(all=stopped, filters={"label": f"{RUN_LABEL}={run_id}"})
    return {each["Labels"][PART_LABEL]: each["Id"] for each in found}


def assert_gone(api, run_id, folder):
    assert containers(api, run_id, stopped=True) == {}
    assert api.networks(filters={"label": f"{RUN_LABEL}={run_id}"}) == []
    assert {path.stat().st_uid for path in (folder, *folder.rglob("*"))} == {os.geteuid()}


def inside(api, container, *argv):
    return api.exec_start(api.exec_create(container, argv)).decode()


def summary(folder):
    return json.loads((folder / "summary.json").read_text())


def wait_for_an_update(folder, client):
    """Wait for one from a round that has not begun yet; rows may be recorded some rounds late."""
    path = folder / "clients.jsonl"
    for _ in range(3):
        seen = len(rows(path))
        wait_until(
            lambda seen=seen: any(
                row["client"] == client and row["outcome"] == "ok" for row in rows(path)[seen:]
            )
        )


@pytest.fixture(scope="module")
def run(api, tmp_path_factory):
    """A run that goes on until a test ends it."""
    folder = tmp_path_factory.mktemp("docker") / "a run: 'é', 1"
    settings = ("--set", "devices.cpu_shares=0.5,0.25", "--set", "radio.deadline_s=inf")
    with going(folder, "--clients=2", "--rounds=100000", "--policy=all", *settings) as started:
        wait_for_an_update(folder, "client-02")
        yield folder, *started


def test_each_part_is_confined_and_limited(api, run):
    folder, _, run_id = run
    parts = {name: api.inspect_container(each) for name, each in containers(api, run_id).items()}
    assert sorted(parts) == ["broker", "client-01", "client-02", "station"]
    (network,) = api.networks(filters={"label": f"{RUN_LABEL}={run_id}"})
    assert network["Internal"]
    for name, part in parts.items():
        status = inside(api, part["Id"], "cat", "/proc/1/status")
        assert re.search(r"Uid:\t[1-9]", status)
        assert re.search(r"CapBnd:\t0+\n", status)
        assert not part["HostConfig"]["PortBindings"]
        assert list(part["NetworkSettings"]["Networks"]) == [network["Name"]]
        shared = [mount["Source"] for mount in part["Mounts"] if mount["Type"] == "bind"]
        assert shared == ([str(folder)] if name == "station" else [])
    fast, slow = (parts[name]["HostConfig"] for name in ("client-01", "client-02"))
    assert (fast["CpuQuota"], fast["CpuPeriod"], fast["Memory"] >> 20) == (1000, 2000, 512)
    assert (slow["CpuQuota"], slow["CpuPeriod"], slow["Memory"] >> 20) == (1000, 4000, 384)
    assert set(json.loads(mflctl("status", folder, "--json").stdout)["parts"]) == set(parts)


def test_a_client_has_its_own_bundle_and_its_password_is_nowhere_else(api, run):
    folder, _, run_id = run
    parts = containers(api, run_id)
    listed = inside(api, parts["client-01"], "find", "/bundle", "-type", "f", "-perm", "600")
    assert sorted(listed.split()) == ["/bundle/client.json", "/bundle/shard.safetensors"]
    access = json.loads(inside(api, parts["client-01"], "cat", "/bundle/client.json"))["access"]
    assert access["username"] == "client-01"
    public = [json.dumps(api.inspect_container(each)) for each in parts.values()]
    public += [(folder / "logs" / f"{name}.log").read_text() for name in parts]
    assert not any(access["password"] in text for text in public)


@pytest.mark.parametrize("victim", ["client-02", "broker"])
def test_a_killed_part_comes_back_under_its_limits(api, run, victim):
    folder, _, run_id = run
    container, log = containers(api, run_id)[victim], folder / "logs/client-02.log"
    before, connections = api.inspect_container(container), log.read_text().count("is connected")
    api.kill(container)
    wait_until(lambda: log.read_text().count("is connected") > connections)
    wait_for_an_update(folder, "client-02")
    after = api.inspect_container(container)
    assert after["State"]["StartedAt"] > before["State"]["StartedAt"]
    for limit in ("CpuQuota", "CpuPeriod", "Memory"):
        assert after["HostConfig"][limit] == before["HostConfig"][limit]


def test_ctrl_c_during_the_start_removes_that_run_alone(api, run, tmp_path):
    folder = tmp_path / "run"
    with going(folder, "--clients=3") as (process, run_id):
        wait_until(lambda: containers(api, run_id, stopped=True))
        process.send_signal(signal.SIGINT)
        assert process.wait(90) == 130
        assert_gone(api, run_id, folder)
    assert summary(folder)["status"] == "interrupted"
    assert len(containers(api, run[2])) == 4


def test_containers_end_with_a_killed_command_and_the_run_resumes(api, run):
    folder, process, run_id = run
    process.kill()
    wait_until(lambda: not containers(api, run_id))
    mflctl("down", folder, env=os.environ | {"DOCKER_HOST": f"unix://{folder}/none.sock"})
    assert_gone(api, run_id, folder)
    rounds = len(rows(folder / "rounds.jsonl")) + 2
    mflctl("resume", folder, "--rounds", rounds)
    assert [row["round"] for row in rows(folder / "rounds.jsonl")] == list(range(1, rounds + 1))
    assert summary(folder)["status"] == "completed"


def test_own_code_a_profile_and_kernel_shaping_inside_256_mb(api, tmp_path):
    (tmp_path / "lab_policy.py").write_text(POLICY)
    with zipfile.ZipFile(tmp_path / "lab_tools-1-py3-none-any.whl", "w") as wheel:
        for name, text in {
            "lab_tools.py": "",
            "lab_tools-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: lab_tools\n"
            "Version: 1\nRequires-Dist: mflctl\n",
            "lab_tools-1.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n",
            "lab_tools-1.dist-info/RECORD": "",
        }.items():
            wheel.writestr(zipfile.ZipInfo(name), text)
    speeds = {"acc": 2e-4, "gyro": 2e-4}
    profile = {"name": "slow", "source": "measured", "busy_w": 2, "seconds_per_sample": speeds}
    (tmp_path / "slow.json").write_text(json.dumps(profile))
    (tmp_path / "experiment.toml").write_text(
        'clients = 1\nrounds = 4\npolicy.name = "lab_policy:Mine"\n'
        'devices = { profiles = ["slow.json"], memory_mb = 256 }\n'
        'radio = { shaping = "kernel", deadline_s = inf, bandwidth_hz = "200 kHz" }\n'
        'deploy.requirements = ["lab_tools-1-py3-none-any.whl"]\n'
    )
    folder, environment = tmp_path / "run", os.environ | {"PYTHONPATH": str(tmp_path)}
    with going(folder, "experiment.toml", cwd=tmp_path, env=environment) as (process, run_id):
        log = folder / "logs/client-01.log"
        wait_until(lambda: log.exists() and "is connected" in log.read_text())
        client = containers(api, run_id)["client-01"]
        limits = api.inspect_container(client)["HostConfig"]
        status = inside(api, client, "cat", "/proc/1/status")
        assert process.wait(120) == 0
        assert_gone(api, run_id, folder)
    assert f"Uid:\t{image.USER_ID}\t" in status
    assert "CapPrm:\t0000000000001000\n" in status  # NET_ADMIN alone
    calibrated = float(re.search(r"on ([\d.]+) of a core", log.read_text())[1])
    with_headroom = pytest.approx(min(1.5 * calibrated, 1), rel=0.01)
    assert limits["CpuQuota"] / limits["CpuPeriod"] == with_headroom
    assert limits["Memory"] == 256 * 2**20
    updates = rows(folder / "clients.jsonl")
    assert [row["outcome"] for row in updates] == ["ok"] * 4
    assert all(row["compute_s"] > 0.999 * 4e-4 * row["samples"] for row in updates)
    assert all(row["uplink_s"] > 0.8 * row["bits"] / row["rate_bps"] for row in updates)
    assert summary(folder)["trust"]["core_wait"] is not None


def test_a_client_out_of_memory_is_named(api, tmp_path):
    options = ("--clients=1", "--set", "devices.memory_mb=48", "--out", tmp_path / "run")
    done = mflctl(*DOCKER, *options, status=1)
    assert "client-01 ran out of memory" in done.stderr
    assert "devices.memory_mb" in summary(tmp_path / "run")["reason"]


def test_a_package_that_the_image_lacks_is_named(api, tmp_path):
    (tmp_path / "mine.py").write_text(f"import scipy\n{POLICY}")
    options = ("--clients=1", "--policy=mine.py:Mine", "--out", "run")
    done = mflctl(*DOCKER, *options, status=2, cwd=tmp_path)
    assert re.search("'scipy'.*deploy.requirements", done.stderr, re.S)


def test_the_image_is_reused_and_a_checkout_builds_on_the_same_layers(api, capsys):
    tag = image.own_image(api)
    capsys.readouterr()
    assert image.own_image(api) == tag
    assert capsys.readouterr().err == ""
    events = api.build(str(CHECKOUT), rm=True, decode=True)
    (built,) = (event["aux"]["ID"] for event in events if "aux" in event)
    ours, checkouts = (api.inspect_image(each)["RootFS"]["Layers"] for each in (tag, built))
    assert ours[:-2] == checkouts[:-2]
    script = "import bs_server.service, edge_client.startup, torch; print(torch.version.cuda)"
    container = api.create_container(built, ["python", "-c", script], network_disabled=True)
    try:
        api.start(container)
        assert (api.wait(container)["StatusCode"], api.logs(container)) == (0, b"None\n")
    finally:
        api.remove_container(container, force=True)
