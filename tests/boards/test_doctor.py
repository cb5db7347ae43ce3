import json
import os
import socket

import pytest

from deploy.doctor.findings import of_clock, of_facts, old_python
from deploy.ssh import agent
from tests.edge_client import meter_rigs as rigs
from tests.support import mflctl

PI = {"system": "Linux", "machine": "aarch64", "bits": 64, "glibc": "2.36", "has_torch": False}
PI |= {"memory_bytes": 3 * 10**9, "free_bytes": 10**10}


def doctor(folder, *arguments, status):
    variables = {"PATH": f"{folder}:{os.environ['PATH']}", "PYTHONPATH": str(folder)}
    variables["DOCKER_HOST"] = f"unix://{folder}/no-engine"
    done = mflctl("doctor", "--json", *arguments, status=status, env=os.environ | variables)
    answer = json.loads(done.stdout)
    assert answer["ok"] == (status == 0)
    return {each["check"]: each for each in answer["machines"]["this machine"]}


def firmware(folder, bits):
    (folder / "vcgencmd").write_text(f"#!/bin/sh\necho throttled={bits}\n")
    (folder / "vcgencmd").chmod(0o755)


def test_warnings_alone_are_no_failure(tmp_path):
    rigs.ina226(tmp_path, 3.5, 0)
    firmware(tmp_path, "0x50000")
    found = doctor(tmp_path, "--set", f"meter.sysfs={tmp_path}", status=0)
    assert "took a training step" in found["torch"]["text"]
    assert "ina226 reads 3.5 W" in found["meter"]["text"]
    assert found["power"]["text"] == "Since it booted: throttled, undervoltage."
    assert found["docker"]["level"] == found["power"]["level"] == "warning"


def test_each_problem_of_a_sick_machine_comes_with_its_fix(tmp_path):
    (tmp_path / "torch.py").write_text("import signal; signal.raise_signal(signal.SIGILL)")
    firmware(tmp_path, "0x50005")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        broker = f"broker.url=mqtt://127.0.0.1:{closed.getsockname()[1]}"
        meter = ["--meter", "ina219", "--set", f"meter.sysfs={tmp_path}"]
        found = doctor(tmp_path, *meter, "--set", broker, status=1)
    causes = {
        "torch": "illegal instruction",
        "power": "undervoltage now",
        "meter": "Cannot read the ina219",
        "broker": "does not answer",
    }
    for check, cause in causes.items():
        assert found[check]["level"] == "problem"
        assert cause in found[check]["text"]
        assert found[check]["fix"]


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({}, []),
        ({"bits": 32}, [("system", "problem")]),  # a Pi 4's kernel says aarch64 all the same
        ({"glibc": "2.27"}, [("system", "problem")]),
        ({"glibc": ""}, [("system", "problem")]),
        ({"memory_bytes": 350e6}, [("memory", "warning")]),
        ({"memory_bytes": 150e6}, [("memory", "problem")]),
        ({"free_bytes": 500e6}, [("disk", "problem")]),
        ({"free_bytes": 500e6, "has_torch": True}, []),
    ],
)
def test_what_a_boards_facts_mean(change, expected):
    found = of_facts(agent.facts() | PI | change, install=True)
    assert [(each.check, each.level) for each in found if each.fix] == expected


def test_an_old_system_is_not_told_to_upgrade_only_its_python():
    assert "64-bit" in old_python("Python 3.9.2", 32).fix
    assert "Python 3.9.2" in old_python("Python 3.9.2", 64).text


def test_a_clock_that_woke_in_1970_is_found():
    assert "20,000 days behind" in of_clock(-20_000 * 86_400, "ours").text
    assert of_clock(2, "ours").level == "ok"
