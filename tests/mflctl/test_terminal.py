import json
import os
import subprocess
import sys

import pytest

from tests.support import MFLCTL, mflctl


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("sim", "simulate"),
        ("deploy --policy jcsba-", "jcsba-immune"),
        ("deploy --backend do", "docker"),
        ("simulate --task smart", "smartwatch"),
        ("compare --set radio.dead", "radio.deadline_s"),
    ],
)
def test_the_shell_completes_commands_names_and_settings(typed, offered):
    asked = {"COMP_WORDS": f"mflctl {typed}", "COMP_CWORD": str(len(typed.split()))}
    done = mflctl(env=os.environ | asked | {"_MFLCTL_COMPLETE": "complete_bash"})
    assert done.stdout.split() == [offered]


def test_a_terminal_that_lacks_a_sign_still_gets_the_text(tmp_path):
    done = mflctl("init", "λ.toml", cwd=tmp_path, env=os.environ | {"PYTHONIOENCODING": "latin-1"})
    assert "?.toml" in done.stdout


SMALL = ("simulate", "--task", "payload", "--clients", "2", "--rounds", "3", "--out", "run")


def test_what_a_users_code_prints_stays_out_of_the_json(tmp_path):
    (tmp_path / "chatty.py").write_text(
        "import mflctl\nprint('imported')\nclass Chatty(mflctl.Policy):\n"
        "    def decide(self, view, state, rng):\n"
        "        print('deciding')\n"
        "        return mflctl.Decision([])\n"
    )
    done = mflctl(*SMALL, "--policy", "chatty.py:Chatty", "--json", cwd=tmp_path)
    assert json.loads(done.stdout)["rounds"] == 3
    assert done.stderr.count("deciding") == 3


def test_a_run_goes_on_when_nobody_reads_its_progress(tmp_path):
    reading, writing = os.pipe()
    os.close(reading)
    command = [*MFLCTL, *SMALL, "--json"]
    printed = subprocess.check_output(command, stderr=writing, cwd=tmp_path)
    os.close(writing)
    assert json.loads(printed)["status"] == "completed"


def test_a_home_that_cannot_be_written_is_explained(tmp_path):
    (tmp_path / "home").touch()
    environment = os.environ | {"XDG_STATE_HOME": str(tmp_path / "home")}
    assert "Set XDG_STATE_HOME" in mflctl(*SMALL, cwd=tmp_path, env=environment, status=1).stderr
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("script", "said"),
    [
        ("import mflctl\nprint(mflctl.deploy.__name__, mflctl.Policy.__name__)", "deploy Policy"),
        ("import protocol, mflctl\nmflctl.deploy", "protocol.py. Rename yours."),
    ],
)
def test_a_script_may_have_the_name_of_one_of_our_packages(tmp_path, script, said):
    (tmp_path / "deploy.py").write_text(script)
    (tmp_path / "protocol.py").touch()
    command = [sys.executable, tmp_path / "deploy.py"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (done.stdout + done.stderr).strip().endswith(said)
