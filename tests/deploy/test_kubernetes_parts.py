"""What the Kubernetes backend works out without a cluster."""

import contextlib
import io
import json
import socket
import ssl
import threading

import pytest

from deploy.broker.certificates import issue
from deploy.broker.credentials import SERVER_NAME
from deploy.experiment import Experiment
from deploy.kubernetes import layout, mirror
from deploy.kubernetes.keeper import Keeper, digest, pod_server
from deploy.kubernetes.mirror import ANY_FILE, RUN_FILE, hear, say
from deploy.kubernetes.needs import pod_devices
from deploy.kubernetes.watch import Watch
from mfl_base.errors import InputError, RunError
from tests.support import mflctl


def test_a_dry_run_prints_the_manifests_without_secrets_and_makes_nothing(tmp_path):
    (tmp_path / "lab.toml").write_text(
        "clients = 3\ntask.name = 'payload'\ndevices.memory_mb = 300\n"
        "[kubernetes]\nnamespace = 'lab'\nimage = 'lab/mflctl:1'\npull_secret = 'key'\n"
        "boards = true\nclient_nodes = {board = 'pi4'}\nstation_nodes = {role = 'server'}\n"
    )
    shown = mflctl("deploy", "lab.toml", "--backend", "kubernetes", "--dry-run", cwd=tmp_path)
    items = json.loads(shown.stdout)["items"]
    assert [path.name for path in tmp_path.iterdir()] == ["lab.toml"]
    kinds = [each["kind"] for each in items]
    assert kinds == 4 * ["Secret"] + 2 * ["Service"] + 3 * ["Deployment"] + ["Job"]
    for each in items:
        assert each["metadata"]["namespace"] == "lab"
        assert layout.RUN_LABEL in each["metadata"]["labels"]
        assert not any(each.get("stringData", {}).values())
    job = items[-1]["spec"]
    assert (job["completionMode"], job["completions"], job["parallelism"]) == ("Indexed", 3, 3)
    *servers, client = (each["spec"]["template"]["spec"] for each in items[-4:])
    assert [pod["nodeSelector"] for pod in servers] == 3 * [{"role": "server"}]
    assert client["nodeSelector"] == {"board": "pi4"}
    assert client["imagePullSecrets"] == [{"name": "key"}]
    assert "podAntiAffinity" in client["affinity"]
    (container,) = client["containers"]
    assert container["image"] == "lab/mflctl:1"
    assert container["resources"]["limits"] == {"cpu": "1", "memory": "300Mi"}


def test_without_kubectl_the_answer_says_so(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    done = mflctl("deploy", "--backend", "kubernetes", "--out", tmp_path / "run", status=1)
    assert "kubectl is not on PATH" in done.stderr
    assert not (tmp_path / "run").exists()


def test_emulated_clients_keep_their_speed_by_waiting_rather_than_by_a_limit():
    shares = pod_devices(Experiment(clients=4, devices={"cpu_shares": [0.9, 0.05]}))
    assert [(each.speed, each.cpu_share) for each in shares] == 2 * [
        ("share", 0.9),
        ("share", 0.05),
    ]
    boards = pod_devices(Experiment(devices={"profiles": "pi4"}))
    assert {each.speed for each in boards} == {"profile"}
    real = pod_devices(Experiment(devices={"profiles": "pi4"}, kubernetes={"boards": True}))
    assert {(each.speed, each.profile.name) for each in real} == {("own", "pi4")}


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"clients": 2001}, "at most 2000"),
        ({"radio": {"shaping": "kernel"}}, "restricted pods"),
        ({"broker": {"kind": "amqtt"}}, "its own Mosquitto"),
        ({"kubernetes": {"boards": True}, "devices": {"cpu_shares": 0.1}}, "any node"),
    ],
)
def test_what_pods_cannot_do_is_refused(settings, cause):
    with pytest.raises(InputError, match=cause):
        pod_devices(Experiment(**settings))


def sent(folder, known=None, files=RUN_FILE):
    stream = io.BytesIO()
    mirror.send(stream, folder, files, known or {})
    return stream.getvalue()


def test_a_mirror_sends_only_what_is_new_and_a_torn_transfer_changes_nothing(tmp_path):
    source, copy = tmp_path / "source", tmp_path / "copy"
    source.mkdir()
    (source / "model.safetensors").write_bytes(bytes(range(256)) * 10_000)
    (source / "rounds.jsonl").write_text("1\n" * 10_000)
    (source / "experiment.toml").touch()
    mirror.receive(io.BytesIO(sent(source)), copy, RUN_FILE)
    with (source / "rounds.jsonl").open("a") as file:
        file.write("2\n")
    (source / "checkpoint.safetensors").write_text("two rounds")
    news = sent(source, before := mirror.versions(copy, RUN_FILE))
    assert len(news) < 200
    for length in range(len(news) - 1):
        with pytest.raises(ConnectionError):
            mirror.receive(io.BytesIO(news[:length]), copy, RUN_FILE)
        assert mirror.versions(copy, RUN_FILE) == before
    mirror.receive(io.BytesIO(news), copy, RUN_FILE)
    (source / "experiment.toml").unlink()
    ours, theirs = ({p.name: p.read_bytes() for p in each.iterdir()} for each in (source, copy))
    assert ours == theirs


@pytest.mark.parametrize("name", ["../outside", "a/../../outside", "{}/outside"])
@pytest.mark.parametrize("files", [ANY_FILE, RUN_FILE])
def test_a_mirror_writes_only_inside_its_folder(tmp_path, name, files):
    stream = io.BytesIO(json.dumps([name.format(tmp_path), 0, 0, 0]).encode() + b"\nnull\n")
    with pytest.raises(ConnectionError, match="does not belong"):
        mirror.receive(stream, tmp_path / "copy", files)


@pytest.fixture
def ask(tmp_path):
    """Ask a keeper that has its bundles, as a pod does."""
    tls, names = issue("test"), ("station", "client-01", "client-02")
    (tmp_path / layout.CERTIFICATE).write_text(tls.certificate_pem + tls.key_pem)
    (tmp_path / layout.DIGESTS).write_text(json.dumps({n: digest(f"{n}-word") for n in names}))
    for name in names:
        (bundle := tmp_path / "given" / layout.bundle_name(name)).mkdir(parents=True)
        (bundle / "shard").write_text(name)
    request = b'{"stop": false}\n' + sent(tmp_path / "given", files=ANY_FILE) + b"null\n0\n"
    keeper = Keeper(tmp_path / "keeper")
    keeper.serve_owner(io.BufferedRWPair(io.BytesIO(request), io.BytesIO()))
    context = ssl.create_default_context(cadata=tls.ca_pem)

    @contextlib.contextmanager
    def asking(name, verb, **details):
        with (
            socket.create_connection(server.server_address, 30) as plain,
            context.wrap_socket(plain, server_hostname=SERVER_NAME) as secure,
            secure.makefile("rwb") as stream,
        ):
            say(stream, {"name": name, "password": f"{name}-word", "verb": verb} | details)
            hear(stream)
            yield stream

    with pod_server(keeper, tmp_path, ("127.0.0.1", 0)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield asking
        server.shutdown()


def test_the_keeper_gives_a_client_its_own_bundle_and_nothing_else(ask, tmp_path):
    with ask("client-02", "bundle") as stream:
        mirror.receive(stream, tmp_path / "got", ANY_FILE)
    assert [path.read_text() for path in (tmp_path / "got").iterdir()] == ["client-02"]
    with pytest.raises(ConnectionError), ask("client-01", "bundle", password="client-02-word"):
        pass
    for verb in ("claim", "push"):
        with ask("client-01", verb, holder="me", code=0) as stream:
            assert stream.read() == b""


def test_the_keeper_ignores_a_station_that_has_been_replaced(ask, tmp_path):
    for holder in ("old", "new"):
        with ask("station", "claim", holder=holder) as stream:
            mirror.receive(stream, tmp_path / holder, RUN_FILE)
    for holder in ("new", "old"):
        (tmp_path / holder / "summary.json").write_text(holder)
        with ask("station", "push", holder=holder, code=None) as stream:
            mirror.send(stream, tmp_path / holder, RUN_FILE, hear(stream))
            assert hear(stream)["holder"] == "new"
    assert (tmp_path / "keeper/run/summary.json").read_text() == "new"


class Answers:
    """In place of kubectl, for states that a one-node cluster cannot be brought into."""

    def __init__(self, statuses, events=()):
        self.items = {"events": events, "pods": [self.pod(*each) for each in statuses.items()]}

    @staticmethod
    def pod(part, status):
        index = {"batch.kubernetes.io/job-completion-index": "0"} if part == "clients" else {}
        about = {"labels": {layout.PART_LABEL: part}, "annotations": index}
        return {
            "metadata": {"name": f"{part}-x", "creationTimestamp": "", **about},
            "spec": {"containers": [{"resources": {"limits": {"memory": "64Mi"}}}]},
            "status": status,
        }

    def json(self, _, kind, *options):
        return {"items": self.items[kind]}

    def run(self, *_):
        return "deployment/keeper"


RUNNING = {"containerStatuses": [{"state": {"running": {}}}]}
KILLED = {"containerStatuses": [{"state": {"terminated": {"reason": "OOMKilled"}}}]}
EVICTED = {"phase": "Failed", "reason": "Evicted", "message": "The node was low on memory."}


def watching(events=(), **statuses):
    everyone = dict.fromkeys((*layout.SERVERS, layout.CLIENTS), RUNNING) | statuses
    present = {part: status for part, status in everyone.items() if status}
    watch = Watch(Answers(present, events), "id", 1)
    watch.look()
    return watch


def test_a_run_under_way_bears_a_client_out_of_memory_but_not_a_station():
    (note,) = watching(clients=KILLED).check(under_way=True, allow_missing=False)
    assert note.startswith("client-01 (pod clients-x) ran out of memory")
    with pytest.raises(RunError, match=r"station .*64Mi.*kubernetes.station_memory_mb"):
        watching(station=KILLED).check(under_way=True, allow_missing=False)


def test_a_node_that_evicts_a_pod_fails_no_run():
    assert watching(clients=EVICTED).check(under_way=False, allow_missing=False) == [
        "client-01 (pod clients-x) was evicted: The node was low on memory."
    ]


def test_pods_that_a_quota_forbids_are_explained_by_this_runs_events_alone():
    events = [
        {"involvedObject": {"name": f"mflctl-{run}-clients"}, "message": f"exceeded quota {run}"}
        for run in ("other", "id")
    ]
    with pytest.raises(RunError, match=r"^mflctl-id-clients cannot .*: exceeded quota id$"):
        watching(events, clients=None).check(under_way=False, allow_missing=False)


def test_results_are_not_given_up_while_the_keeper_is_being_replaced():
    assert watching(keeper={"phase": "Pending"}).awaits_keeper
    assert not watching(keeper=None, station=None).awaits_keeper
    assert not watching().awaits_keeper
