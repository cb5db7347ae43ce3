"""Helpers for tests of any package."""

import json
import subprocess
import sys
import time
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parent.parent
MFLCTL = [sys.executable, "-P", "-m", "mflctl"]


def shared(relative):
    """Return a file of the reference material beside the checkout, or skip the test."""
    path = CHECKOUT.parent / "shared" / relative
    if not path.exists():
        pytest.skip(f"needs ../shared/{relative}")
    return path


def mflctl(*arguments, status=0, timeout_s=300, **options):
    """Run the real command, and check its exit status and that bad input shows no traceback."""
    command = [*MFLCTL, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=timeout_s, **options)
    assert done.returncode == status, done.stderr
    if status == 2:
        assert "Traceback" not in done.stderr
    return done


def rows(path):
    """Return the whole lines of a JSON-lines file, which may still be growing."""
    text = path.read_text() if path.exists() else ""
    return [json.loads(line) for line in text.split("\n")[:-1]]


def wait_until(condition, timeout_s=90):
    give_up_s = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < give_up_s, "waited in vain"
        time.sleep(0.02)
    return value
