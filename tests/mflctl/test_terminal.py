import os

import pytest

from tests.support import mflctl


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
