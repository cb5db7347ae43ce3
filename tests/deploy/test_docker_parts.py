"""What the Docker backend works out without an engine."""

import hashlib
import json
import random
import re
import socket
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from deploy.docker import image, quota
from deploy.docker.backend import DockerBackend
from deploy.experiment import Experiment
from mfl_base.packages import PACKAGES
from tests.support import CHECKOUT, mflctl


def test_the_periods_of_a_quarter_and_a_twentieth_of_a_core():
    assert quota.cfs_us(0.25) == (1000, 4000)
    assert quota.cfs_us(0.05) == (1000, 20000)


@given(st.floats(quota.MIN_CORES, 1))
def test_every_share_is_one_that_the_kernel_takes(cores):
    quota_us, period_us = quota.cfs_us(cores)
    assert quota_us == quota.MIN_QUOTA_US
    assert 1000 <= period_us <= 1_000_000
    assert quota_us / period_us == pytest.approx(cores, rel=1e-3)


@given(st.floats(1.2, 200), st.floats(0.02, 1), st.integers())
def test_calibration_matches_a_noisy_device_that_throttling_slows_unevenly(slower, first, seed):
    noise = random.Random(seed)

    def true_s(cores):
        return cores**-1.15

    cores, _ = quota.calibrate(lambda c: true_s(c) * noise.uniform(0.97, 1.03), slower, first)
    assert true_s(cores) == pytest.approx(slower, rel=quota.TOLERANCE)


def test_calibration_stops_at_one_core():
    assert quota.calibrate(lambda cores: 1 / cores, 0.5, 0.25) == (1.0, 1.0)


def test_the_dockerfile_by_itself_installs_what_mflctl_would():
    text = (CHECKOUT / "Dockerfile").read_text()
    assert dict(re.findall(r'^ARG (\w+)="(.*)"', text, re.M)) == image.build_arguments()
    kept = re.findall(r"^!(\w+)", (CHECKOUT / ".dockerignore").read_text(), re.M)
    assert sorted(kept) == sorted(PACKAGES)


def test_without_an_engine_the_answer_needs_no_docker_package(tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none.sock")
    script = (
        "import sys; from deploy.docker.backend import DockerBackend;"
        "print(DockerBackend.obstacle(None), 'docker' in sys.modules)"
    )
    said = subprocess.check_output([sys.executable, "-P", "-c", script], text=True)
    assert said == f"no Docker engine answers at unix://{tmp_path}/none.sock False\n"
    done = mflctl("deploy", "--backend", "docker", "--out", tmp_path / "run", status=1)
    assert "no Docker engine answers" in done.stderr
    assert not (tmp_path / "run").exists()


def test_contexts_are_followed_and_never_swapped_for_the_default(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    meta = tmp_path / "contexts/meta" / hashlib.sha256(b"desk").hexdigest()
    meta.mkdir(parents=True)
    (tmp_path / "config.json").write_text('{"currentContext": "desk"}')
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    monkeypatch.delenv("DOCKER_HOST", raising=False)
    monkeypatch.delenv("DOCKER_CONTEXT", raising=False)
    monkeypatch.setattr("deploy.docker.engine._FIRST_ANSWER_S", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        endpoint = {"Host": f"tcp://127.0.0.1:{silent.getsockname()[1]}", "SkipTLSVerify": False}
        described = {"Name": "desk", "Metadata": {}, "Endpoints": {"docker": endpoint}}
        (meta / "meta.json").write_text(json.dumps(described))
        assert "answers in the context 'desk'" in DockerBackend.obstacle(Experiment())
        silent.settimeout(5)
        with silent.accept()[0] as caller:
            assert caller.recv(12) == b"GET /version"
    monkeypatch.setenv("DOCKER_CONTEXT", "gone")
    assert "no context 'gone'" in DockerBackend.obstacle(Experiment())
