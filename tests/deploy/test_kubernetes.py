"""Runs on a real cluster, as a user with role.json's rights in one `restricted` namespace.

MFLCTL_TEST_CLUSTER=1 says that KUBECONFIG names a cluster for tests, whose node has the images
localhost/mflctl:latest, built from this checkout, and eclipse-mosquitto:2.
"""

import json
import os
import re
import secrets
import shutil
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from safetensors.numpy import load_file

from deploy.broker.credentials import STATION
from deploy.site import Site
from mfl_base.packages import PACKAGES
from tests.deploy.fleet import Fleet
from tests.support import CHECKOUT, MFLCTL, mflctl, rows, wait_until

pytestmark = pytest.mark.kubernetes

ON_CLUSTER = "--backend", "kubernetes"
EVERYONE = "--policy", "all", "--set", "radio.deadline_s=inf"
BARE = "--task", "payload", "--policy", "all", "--set", "radio.emulate=false"
PATIENCE_S = 240
KINDS = "all,secrets,configmaps,endpoints,endpointslices,serviceaccounts,roles,rolebindings"


class Cluster:
    """The administrator's view of the tests' namespace."""

    def __init__(self, kubeconfig):
        self.kubeconfig, self.namespace = kubeconfig, f"mflctl-test-{secrets.token_hex(3)}"

    def __call__(self, *arguments, given=""):
        place = f"--kubeconfig={self.kubeconfig}", f"--namespace={self.namespace}"
        command = "kubectl", *place, *arguments
        done = subprocess.run(command, input=given, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def objects(self):
        items = json.loads(self("get", KINDS, "--output=json"))["items"]
        return {
            (each["kind"], each["metadata"]["name"], each["metadata"]["resourceVersion"])
            for each in items
        }

    def evict(self, pod):
        """As `kubectl drain` does."""
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
        path = f"/api/v1/namespaces/{self.namespace}/pods/{pod}/eviction"
        self("create", f"--raw={path}", "--filename=-", given=json.dumps(eviction))


def pods(folder):
    return {part: said.split()[1].rstrip(",") for part, said in status(folder)["parts"].items()}


def status(folder):
    return json.loads(mflctl("status", folder, "--json").stdout)


def until(condition):
    """For conditions that start a process each time."""
    return wait_until(lambda: time.sleep(0.5) or condition(), timeout_s=PATIENCE_S)


@pytest.fixture(scope="module")
def namespace(tmp_path_factory):
    if not (os.environ.get("MFLCTL_TEST_CLUSTER") and os.environ.get("KUBECONFIG")):
        pytest.skip("needs MFLCTL_TEST_CLUSTER=1, and a KUBECONFIG that names a cluster for tests")
    admin = Cluster(os.environ["KUBECONFIG"])
    admin("create", "namespace", admin.namespace)
    admin("label", "namespace", admin.namespace, "pod-security.kubernetes.io/enforce=restricted")
    admin("create", f"--filename={CHECKOUT / 'deploy/kubernetes/role.json'}")
    admin("create", "rolebinding", "mflctl", "--role=mflctl", "--user=researcher")
    admin("create", "secret", "generic", "bystander", "--from-literal=key=value")
    admin("label", "secret", "bystander", "app.kubernetes.io/name=mflctl", "mflctl/run=another")
    admin("wait", "--for=create", "serviceaccount/default", "configmap/kube-root-ca.crt")
    config = json.loads(admin("config", "view", "--minify", "--flatten", "--output=json"))
    config["users"][0]["user"]["as"] = "researcher"
    config["contexts"][0]["context"]["namespace"] = admin.namespace
    (path := tmp_path_factory.mktemp("kube") / "config").write_text(json.dumps(config))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KUBECONFIG", str(path))
        yield admin
    admin("delete", "namespace", admin.namespace, "--wait=false")


@pytest.fixture
def cluster(namespace):
    """Every test also shows that its run leaves nothing, and touches nothing else."""
    before = namespace.objects()
    yield namespace
    left = [site for site in Site.all() if site.backend == "kubernetes"]
    for site in left:
        mflctl("down", site.folder)
    assert not left
    wait_until(lambda: namespace.objects() == before, timeout_s=30)  # the cluster drops endpoints


@pytest.fixture
def empty_registry():
    with ThreadingHTTPServer(("127.0.0.1", 0), BaseHTTPRequestHandler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
def newer_than_the_image(tmp_path, monkeypatch):
    for package in PACKAGES:
        shutil.copytree(CHECKOUT / package, tmp_path / "newer" / package)
    (tmp_path / "newer/deploy/added.py").touch()
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "newer"))


def test_ten_clients_reach_the_model_of_the_process_backend(cluster, tmp_path):
    study = "deploy", "--rounds", 2, *EVERYONE, "--json"
    summary = json.loads(mflctl(*study, *ON_CLUSTER, "--out", tmp_path / "pods").stdout)
    mflctl(*study, "--backend", "process", "--out", tmp_path / "processes")
    assert (summary["status"], summary["backend"]) == ("completed", "kubernetes")
    assert not [note for note in summary["notes"] if "image" in note or "pod" in note]
    assert [row["arrived"] for row in rows(tmp_path / "pods/rounds.jsonl")] == [10, 10]
    ours, theirs = (load_file(each / "model.safetensors") for each in sorted(tmp_path.iterdir()))
    assert ours.keys() == theirs.keys()
    for name in ours:
        np.testing.assert_array_equal(ours[name], theirs[name])
    files = [
        {path.relative_to(folder) for path in folder.rglob("*") if path.name != "host.log"}
        for folder in tmp_path.iterdir()
    ]
    assert files[0] == files[1]


def test_a_run_bears_the_loss_of_any_pod_and_of_its_terminal(cluster, tmp_path):
    folder = tmp_path / "run"
    own_task = "--task", f"{CHECKOUT / 'examples/my_task.py'}:Spectra"
    study = "--clients", 3, "--rounds", 10**6, *EVERYONE, "--set", "devices.cpu_shares=0.1"
    with Fleet(folder, *ON_CLUSTER, *own_task, *study) as fleet:
        until(lambda: fleet.rounds_done() or fleet.process.poll() is not None)
        fleet.wait_for_more_rounds()
        first = pods(folder)
        seen = (
            "cat /secrets/login; echo; cat /dev/shm/client.json; echo;"
            "find /secrets /tmp /var/run/secrets/ ! -type d; true"
        )
        login, plan, *files = cluster("exec", first["client-02"], "--", "sh", "-c", seen).split(
            "\n"
        )
        assert login.startswith("client-02 ")
        assert json.loads(plan)["access"]["tls"]
        assert {name.rpartition("/")[2] for name in filter(None, files)} == {
            *("login", "authority.pem", "client.json", "shard.safetensors", "my_task.py", "log")
        }

        def has_rejoined(client):
            grants = [row for row in rows(folder / "clients.jsonl") if row["client"] == client]
            arrived = [row["round"] for row in grants if row["outcome"] == "ok"]
            return arrived[-1] > len(arrived)

        cluster("delete", "pod", first["client-02"], "--wait=false")
        cluster.evict(first["client-03"])
        until(lambda: has_rejoined("client-02") and has_rejoined("client-03"))
        assert set(fleet.outcomes("client-01")) == {"ok"}
        assert not has_rejoined("client-01")

        finished = rows(folder / "rounds.jsonl")
        cluster("delete", "pod", first["station"], "--force", "--grace-period=0")
        until(lambda: cluster("logs", first["broker"]).count(f"'{STATION}'") > 1)
        fleet.wait_for_more_rounds(2)

        cluster("delete", "pod", first["keeper"], first["broker"])
        fleet.wait_for_more_rounds(2)

        fleet.process.send_signal(signal.SIGHUP)
        fleet.process.communicate(timeout=60)
        left_at = fleet.rounds_done()
        until(lambda: status(folder)["rounds"] >= left_at + 2)
        assert status(folder)["status"] == "running"
        assert "client-02 is connected" in mflctl("logs", folder, "client-02").stdout

        pipes = dict.fromkeys(("stdout", "stderr"), subprocess.PIPE)
        fleet.process = subprocess.Popen([*MFLCTL, "resume", folder, "--json"], text=True, **pipes)
        fleet.wait_for_more_rounds(3)
        assert [part for part, pod in pods(folder).items() if pod == first[part]] == ["client-01"]
        fleet.process.send_signal(signal.SIGINT)
        summary = fleet.finish(130)
    done = rows(folder / "rounds.jsonl")
    assert done[: len(finished)] == finished
    assert [row["round"] for row in done] == list(range(1, summary["rounds"] + 1))
    assert summary["status"] == "interrupted"
    assert (folder / "model.safetensors").exists()
    password = login.split()[1].encode()
    assert not any(password in path.read_bytes() for path in folder.rglob("*") if path.is_file())


def test_down_fetches_a_run_that_ended_alone_and_resume_starts_it_anew(
    cluster, newer_than_the_image, tmp_path
):
    folder, code = tmp_path / "run", tmp_path / "mine.py"
    code.write_text(
        "from bs_server.policies.baselines import Everyone\nclass Mine(Everyone): ...\n"
    )
    large = *BARE, "--policy", f"{code}:Mine", "--set", "task.params=2000000"
    with Fleet(folder, *ON_CLUSTER, "--clients", 1, "--rounds", 3, *large) as fleet:
        assert any("goes on if this terminal closes" in line for line in fleet.process.stderr)
        assert "holds another mflctl than this one" in fleet.process.stderr.readline()
        fleet.process.kill()
        cluster("wait", "--for=condition=Complete", "job", "--all", f"--timeout={PATIENCE_S}s")
    assert not rows(folder / "rounds.jsonl")
    mflctl("down", folder)
    summary = status(folder)
    assert (summary["status"], summary["rounds"]) == ("completed", 3)
    assert summary["wall_s"] > summary["elapsed_s"]
    assert (folder / "model.safetensors").stat().st_size > 8_000_000
    finished = rows(folder / "rounds.jsonl")
    assert json.loads(mflctl("resume", folder, "--rounds", 5, "--json").stdout)["rounds"] == 5
    assert rows(folder / "rounds.jsonl")[:3] == finished


def test_pods_that_cannot_run_are_named_with_the_cause(cluster, empty_registry, tmp_path):
    faults = {
        "kubernetes.client_nodes={board='none'}": "client-01 .*cannot be scheduled: .*selector",
        f"kubernetes.image={empty_registry}/absent:1": r"cannot pull its image \S+/absent:1",
        "devices.memory_mb=48": "client-01 .*out of memory .*48Mi.*devices.memory_mb",
    }

    def refused(number, setting):
        small = "--clients", 1, "--set", "kubernetes.cores=0.2", "--out", tmp_path / str(number)
        return mflctl("deploy", *ON_CLUSTER, *BARE, *small, "--set", setting, status=1).stderr

    with ThreadPoolExecutor() as pool:
        for said, cause in zip(pool.map(refused, range(3), faults), faults.values(), strict=True):
            assert re.search(r"\(pod mflctl-\w+-", said), said
            assert re.search(cause, said), said
