"""Real sshd servers, empty homes, no internet, and a broker with TLS."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import tomli_w

from deploy.experiment import Experiment
from deploy.ssh import agent
from deploy.ssh.inventory import load_inventory
from deploy.ssh.wheels import Wheelhouse, zipped
from tests.boards.lab import STATION, Lab
from tests.edge_client import meter_rigs as rigs
from tests.support import MFLCTL, rows, wait_until

pytestmark = pytest.mark.ssh

BOARDS = ("one", "two", "three")
BLOCKED_PORT = 8883
QUICK = ["--policy", "all", "--set", "radio.emulate=false"]
TASK = """
import select
import mflctl
from torch import nn

class Slow(nn.Linear):
    def forward(self, batch):
        select.select([], [], [], 0.1)  # for the meter to resolve; libfaketime breaks time.sleep
        return super().forward(batch)

class Mine(mflctl.Task):
    def load(self):
        return self.read({data!r})

    def submodel(self, modality, shape, classes):
        import extra
        return Slow(shape[0], classes, bias=extra.BIAS)
"""


def save_samples(path, count):
    label = np.arange(count) % 2
    noise = np.random.default_rng(count).normal(size=(count, 4)).astype(np.float32)
    np.savez(path, label=label, signal=noise + 3 * label[:, None].astype(np.float32))


def extra_wheel(folder):
    """A user's own package, which requires mflctl and keeps its module in the wheel's data."""
    files = {
        "extra-1.data/purelib/extra.py": b"BIAS = True\n",
        "extra-1.dist-info/METADATA": b"Metadata-Version: 2.1\nName: extra\nVersion: 1\n"
        b"Requires-Dist: mflctl\n",
        "extra-1.dist-info/WHEEL": b"Wheel-Version: 1.0\nTag: py3-none-any\n",
    }
    (folder / "extra-1-py3-none-any.whl").write_bytes(zipped(files))
    (folder / "extra.py").write_text("BIAS = True\n")


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lab")
    faketime = next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"), None)
    if faketime is None:
        pytest.skip("needs libfaketime")
    with Lab(folder) as lab:
        lab.add_board("one")
        lab.add_board("two")
        an_hour_behind = "FAKETIME=-1h FAKETIME_DONT_FAKE_MONOTONIC=1"
        lab.add_board("three", variables=f"LD_PRELOAD={faketime} {an_hour_behind}")
        lab.add_board("full", disk="64k")
        lab.add_board("small", disk="30m", tunnels="no")
        lab.ip("three", f"rule add ipproto tcp dport {BLOCKED_PORT} prohibit")
        rigs.ina226(folder / "sys", 4.2, 0)
        save_samples(folder / "all.npz", 300)
        save_samples(lab.home("two") / "my data.npz", 37)
        yield lab


def inventory(lab, name, *devices, **shared):
    path = lab.folder / f"{name}.toml"
    path.write_text(tomli_w.dumps({"ssh_config": "ssh_config", **shared, "device": devices}))
    return path


def ready_made(lab, name="one", **more):
    """A board whose Python has the packages already, which spares most tests an installation."""
    device = {"name": name, "ssh": lab.addresses[name], "python": sys.executable}
    return device | {"install": False} | more


@pytest.fixture(scope="module")
def fleet(lab):
    """The first run of three boards that hold nothing, beside an emulated client."""
    wheels = Wheelhouse(Experiment(), lab.folder).wheels(agent.facts()).values()
    own = lab.folder / "own"
    own.mkdir()
    extra_wheel(own)
    (own / "task.py").write_text(TASK.format(data=str(lab.folder / "all.npz")))
    lab.environment |= {
        "PIP_NO_INDEX": "1",
        "PIP_FIND_LINKS": " ".join({str(own), *(str(path.parent) for path in wheels)}),
        "PYTHONPATH": f"{lab.folder}/source:{own}",
    }
    meter = {"name": "ina226", "sysfs": str(lab.folder / "sys")}
    boards = inventory(
        lab,
        "fleet",
        {"name": "one", "ssh": "alias-of-one", "meter": meter},
        {"name": "two", "ssh": f"root@{lab.addresses['two']}", "data": "~/my data.npz"},
        {"name": "three", "ssh": f"ssh://root@{lab.addresses['three']}:22", "profile": "pi5"},
        meter="none",
    )
    common = ["--inventory", boards, "--set", 'deploy.requirements=["extra"]']
    common += ["--set", f"broker.port={BLOCKED_PORT}"]
    arguments = ["deploy", *common, *QUICK, "--clients", 4, "--task", f"{own}/task.py:Mine"]
    folder = lab.folder / "first"
    done = lab.mflctl(*arguments, "--rounds", 10, "--out", folder, "--json")
    logins = [lab.logins(name) for name in BOARDS]
    return SimpleNamespace(
        common=common, arguments=arguments, folder=folder, done=done, logins=logins
    )


def kept_files(lab):
    """All that the boards keep, less bytecode, and when each file was written."""
    paths = (path for name in BOARDS for path in lab.home(name).rglob("*"))
    return {
        path: path.lstat().st_ino
        for path in paths
        if "__pycache__" not in path.parts and not path.is_dir()
    }


def test_three_empty_boards_and_an_emulated_client_complete_a_run(lab, fleet):
    summary, grants = json.loads(fleet.done.stdout), rows(fleet.folder / "clients.jsonl")
    assert (summary["status"], summary["backend"], summary["clients"]) == ("completed", "ssh", 4)
    assert summary["accuracy"]["fused"] > 0.9
    assert [row["outcome"] for row in grants] == ["ok"] * 40
    sources = {row["client"]: row["energy_source"] for row in grants}
    assert sources == {"one": "measured"} | dict.fromkeys(["two", "three", "client-01"], "modelled")
    (meter,) = summary["meters"]
    assert meter["total_j"] / meter["window_s"] == pytest.approx(4.2, rel=0.02)
    assert all(0 < row["latency_s"] < 600 for row in grants)
    assert lab.is_clean()


def test_a_board_gets_only_what_a_client_needs(lab, fleet):
    (packages,) = lab.home("one").glob(".cache/mflctl/board/environments/*/lib/*/site-packages")
    names = {path.name for path in packages.iterdir()}
    assert {"torch", "extra.py"} <= names
    assert not names & {"pip", "scipy", "matplotlib", "nvidia", "typer"}
    assert not (packages / "torch/include").exists()
    assert (lab.home("one") / ".cache/mflctl/board").stat().st_mode & 0o077 == 0


def test_own_data_is_trained_on_where_it_is(lab, fleet):
    assert "two holds 37 samples" in (fleet.folder / "logs/two.log").read_text()
    shards = [len(list(lab.home(name).glob(".cache/mflctl/board/shards/*"))) for name in BOARDS]
    assert shards == [1, 0, 1]


def test_one_connection_serves_a_board_and_a_firewall_gets_a_tunnel(fleet):
    assert fleet.logins == [1, 1, 2]
    (note,) = [note for note in json.loads(fleet.done.stdout)["notes"] if "through ssh" in note]
    assert note.startswith(f"three: It cannot dial the broker at {STATION}, port {BLOCKED_PORT}")


def test_a_second_run_sends_nothing_and_outlasts_a_reboot_and_a_killed_command(lab, fleet):
    before, folder = kept_files(lab), lab.folder / "second"
    argv = [*MFLCTL, *fleet.arguments, "--rounds", 10**6, "--out", folder]
    no_wheels = lab.environment | {"PIP_FIND_LINKS": "", "XDG_CACHE_HOME": str(lab.folder / "new")}
    command = lab.start("station", argv, env=no_wheels, stderr=subprocess.DEVNULL)
    wait_until(lambda: rows(folder / "rounds.jsonl"), 200)
    assert json.loads(lab.mflctl("status", folder, "--json").stdout)["parts"]["one"] == (
        "running on alias-of-one"
    )
    (plan,) = lab.home("one").glob(".cache/mflctl/board/runs/*/*/client.json")
    access = json.loads(plan.read_text())["access"]
    assert (access["host"], access["tls"]) == (STATION, True)
    assert plan.stat().st_mode & 0o077 == 0
    lines = [line for name in ("station", *BOARDS) for line in lab.processes(name).values()]
    assert not any(access["password"] in line for line in lines)
    sockets = subprocess.check_output(lab.inside("station", ["ss", "-Hltn"]), text=True)
    assert set(re.findall(r"(\S+):\d+ ", sockets)) == {"127.0.0.1", STATION}

    lab.kill_all("one")
    lab.boot("one")
    # Two's network drops without its noticing, so its earlier client is still there.
    on_two = lab.processes("two")
    (session,) = (pid for pid, line in on_two.items() if "sshd" in line and "notty" in line)
    (old_client,) = (pid for pid, line in on_two.items() if "-m edge_client" in line)
    os.kill(session, signal.SIGSTOP)
    (ssh,) = (pid for pid, line in lab.processes("station").items() if "@10.77.0.3" in line)
    os.kill(ssh, signal.SIGKILL)
    wait_until(lambda: old_client not in lab.processes("two"))
    os.kill(session, signal.SIGCONT)

    # No row need say `lost`: a board may deliver, die and be back within one round.
    log = folder / "logs/station.log"
    notes = [f"{name} has restarted and rejoined" for name in ("one", "two")]
    wait_until(lambda: all(note in log.read_text() for note in notes), 200)
    done = len(rows(folder / "rounds.jsonl"))
    wait_until(lambda: any(r["arrived"] == 4 for r in rows(folder / "rounds.jsonl")[done + 3 :]))
    command.kill()
    wait_until(lab.is_clean)
    assert json.loads(lab.mflctl("status", folder, "--json").stdout)["parts"]["one"] == "ended"
    assert "Stopped" in lab.mflctl("down", folder).stdout
    assert "one holds" in lab.mflctl("logs", folder, "one").stdout

    total = len(rows(folder / "rounds.jsonl")) + 2
    lab.mflctl("resume", folder, "--rounds", total)
    assert [row["round"] for row in rows(folder / "rounds.jsonl")] == list(range(1, total + 1))
    assert lab.is_clean()
    assert kept_files(lab) == before
    for path in filter(Path.is_file, folder.rglob("*")):
        assert b"Sending" not in path.read_bytes()
        assert access["password"].encode() not in path.read_bytes()


def test_doctor_tries_torch_the_meter_the_clock_and_the_way_back(lab, fleet):
    answer = json.loads(lab.mflctl("doctor", *fleet.common, "--json").stdout)
    found = {name: {f["check"]: f for f in own} for name, own in answer["machines"].items()}
    assert all(own["torch"]["level"] == "ok" for own in found.values())
    assert "4.2 W" in found["one"]["meter"]["text"]
    assert [found[name]["broker"]["level"] for name in BOARDS] == ["ok", "ok", "warning"]
    assert [found[name]["clock"]["level"] for name in BOARDS] == ["ok", "ok", "warning"]
    assert "60 min behind" in found["three"]["clock"]["text"]
    assert lab.is_clean()


def test_profile_measures_the_boards_that_answer_and_an_inventory_takes_the_folder(lab):
    gone = {"name": "gone", "ssh": f"ssh://{lab.addresses['one']}:1"}
    path, out = inventory(lab, "measured", ready_made(lab), gone), lab.folder / "profiles"
    arguments = ["--task", lab.folder / "all.npz", "--seconds", 0.2, "--out", out, "--json"]
    done = lab.mflctl("profile", "--inventory", path, *arguments, status=1)
    assert "gone: It is unreachable" in done.stderr
    (entry,) = load_inventory(inventory(lab, "profiled", ready_made(lab), profile="profiles"))
    profile = entry.device().profile
    assert json.loads(done.stdout) == {"one": profile.model_dump(mode="json")}
    assert profile.source == "measured"
    assert profile.seconds_per_sample["signal"] > 0
    wait_until(lab.is_clean)


def broken_boards(lab):
    one = {"ssh": lab.addresses["one"]}
    return {
        "unreachable": {"ssh": f"ssh://{lab.addresses['one']}:1"},
        "refused your key": one | {"ssh_config": lab.ssh_config("stranger", key="other_key")},
        "host key is unknown": one | {"ssh_config": lab.ssh_config("new_host", hosts="none")},
        "host key has changed": one | {"ssh_config": lab.ssh_config("odd", hosts="wrong_hosts")},
        "disk is full": {"ssh": lab.addresses["full"]},
        "No Python": one | {"python": "~/no such python"},
        "no readable file": one | {"data": "nothing.npz"},
    }


def test_each_failure_names_its_board_and_cause_before_a_run_starts(lab):
    broken = broken_boards(lab)
    devices = [{"name": f"bad{n}", **device} for n, device in enumerate(broken.values())]
    path, folder = inventory(lab, "broken", *devices), lab.folder / "never"
    lines = lab.mflctl("deploy", "--inventory", path, "--out", folder, status=1).stderr.splitlines()
    for number, cause in enumerate(broken):
        assert any(f"bad{number} (" in line and cause in line for line in lines), lines
    assert "allow_missing" in lines[-1]
    assert not folder.exists()
    wait_until(lab.is_clean)


def test_doctor_gives_each_failure_its_fix(lab):
    devices = [{"name": f"bad{n}", **each} for n, each in enumerate(broken_boards(lab).values())]
    path = inventory(lab, "sick", *devices[:-1])
    report = lab.mflctl("doctor", "--inventory", path, status=1).stdout
    assert report.count("PROBLEM") == 6
    assert all(fix in report for fix in ("ssh-copy-id", "accept the key", "Make room"))


def test_a_run_starts_without_boards_if_allowed_also_when_a_disk_fills_up_late(lab):
    big = lab.folder / "big.npz"
    np.savez(big, label=np.arange(3000) % 2, signal=np.ones((3000, 11_000), np.float32))
    gone = {"name": "gone", "ssh": f"ssh://{lab.addresses['one']}:1"}
    path = inventory(lab, "some", gone, ready_made(lab, "small"))
    arguments = ["--clients", 3, "--task", big, "--rounds", 1, *QUICK, "--out", lab.folder / "some"]
    allowed = ["--set", "station.allow_missing=true", "--json"]
    summary = json.loads(lab.mflctl("deploy", "--inventory", path, *arguments, *allowed).stdout)
    big.unlink()
    gone_note, small_note = (note for note in summary["notes"] if "Started without" in note)
    assert "unreachable" in gone_note
    assert "small" in small_note
    assert "disk is full" in small_note
    assert [row["client"] for row in rows(lab.folder / "some/clients.jsonl")] == ["client-01"]


def test_a_board_that_can_neither_dial_back_nor_tunnel_is_told_both_ways_out(lab):
    path = inventory(lab, "walled", ready_made(lab, "small"), station="127.0.0.1")
    arguments = ["--inventory", path, "--task", "payload", "--out", lab.folder / "walled"]
    done = lab.mflctl("deploy", *arguments, status=1)
    assert re.search("small .*cannot dial the broker.*firewall.*AllowTcpForwarding", done.stderr)


def test_a_client_that_cannot_start_ends_the_run_at_once(lab):
    path = inventory(lab, "bare", ready_made(lab, python="python3"))
    arguments = ["--inventory", path, "--task", "payload", "--out", lab.folder / "bare"]
    done = lab.mflctl("deploy", *arguments, status=1)
    assert re.search("one: Its client failed: .*No module named", done.stderr)
    wait_until(lab.is_clean)


def test_a_device_joins_with_the_printed_command_and_only_client_packages(lab, fleet):
    """It has a board's environment and typer, but none of the base station's packages."""
    light = lab.folder / "light"
    light.mkdir()
    for name in ("typer", "click", "annotated_doc", "shellingham"):
        (light / name).symlink_to(Path(__import__(name).__file__).parent)
    (python,) = lab.home("two").glob(".cache/mflctl/board/environments/*/bin/python")
    path, folder = inventory(lab, "joining", {"name": "roamer"}), lab.folder / "joined"
    argv = [*MFLCTL, "deploy", "--inventory", path, "--task", lab.folder / "all.npz", *QUICK]
    station = lab.start("station", [*argv, "--rounds", 2, "--out", folder], stderr=subprocess.PIPE)
    printed = next(line for line in station.stderr if "mflctl join" in line)
    (token,) = re.fullmatch(r"  roamer:  echo (\S+) \| mflctl join\n", printed).groups()
    variables = {"PYTHONPATH": f"{lab.folder}/source:{light}", "HOME": str(lab.home("two"))}
    device = lab.start("two", [python, "-P", "-m", "mflctl", "join", token], env=variables)
    wait_until(lambda: any("edge_client" in line for line in lab.processes("two").values()))
    assert not any(token in line for line in lab.processes("two").values())
    assert (device.wait(200), station.wait(200)) == (0, 0)
    assert [row["outcome"] for row in rows(folder / "clients.jsonl")] == ["ok", "ok"]
    assert "roamer holds" in (folder / "logs/roamer.log").read_text()
    assert not any(token.encode() in p.read_bytes() for p in folder.rglob("*") if p.is_file())
    assert lab.is_clean()


def test_ctrl_c_leaves_nothing_on_the_board(lab):
    """The broker is on loopback alone here, as it is for boards behind NAT."""
    path = inventory(lab, "stopped", ready_made(lab), station="127.0.0.1")
    folder = lab.folder / "stopped"
    argv = [*MFLCTL, "deploy", "--inventory", path, "--task", "payload", "--rounds", 10**6]
    command = lab.start("station", [*argv, "--out", folder], stderr=subprocess.DEVNULL)
    wait_until(lambda: rows(folder / "rounds.jsonl"), 200)
    command.send_signal(signal.SIGINT)
    assert command.wait(60) == 130
    wait_until(lab.is_clean, 5)
