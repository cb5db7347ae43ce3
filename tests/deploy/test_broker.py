"""Both brokers, as real processes, met by real MQTT clients."""

import queue
import socket
import ssl
import stat
import subprocess
import uuid
from contextlib import ExitStack

import psutil
import pytest
from paho.mqtt import client as mqtt

from deploy.broker import local
from deploy.broker.certificates import issue
from deploy.broker.settings import BrokerSettings
from mfl_base.errors import InputError, RunError
from mfl_base.settings import validated
from protocol.tls import client_context
from protocol.topics import Topics
from tests.support import wait_until

RUN = "run-1"
TOPICS = Topics(RUN)
NAMES = ["ann", "bob", "station", *(f"c{index}" for index in range(1000))]


def opened(folder, names=("ann",), public_host=None, **settings):
    settings = validated(BrokerSettings, settings, "broker")
    return local.open_broker(settings, RUN, names, folder, folder / "broker.log", public_host)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("broker é: 'x'")


@pytest.fixture(scope="module", params=["mosquitto", "amqtt"])
def broker(request, folder):
    if request.param == "mosquitto" and not local.find_mosquitto():
        pytest.skip("needs Mosquitto")
    broker = opened(folder, NAMES, "127.0.0.1", kind=request.param)
    try:
        broker.start()
        yield broker
    finally:
        broker.stop()


class Peer:
    def __init__(self, access, will=None):
        self.events = queue.Queue()
        self.client = client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2, uuid.uuid4().hex)
        client.username_pw_set(access.username, access.password)
        client.on_connect = lambda *event: self.events.put(not event[3].is_failure)
        client.on_subscribe = lambda *event: self.events.put("answered")
        client.on_message = lambda *event: self.events.put(event[2].payload)
        if will:
            client.will_set(will, b"will", qos=1)
        if access.tls:
            context = client_context(access)
            context.verify_flags |= ssl.VERIFY_X509_STRICT
            client.tls_set_context(context)
        client.connect(access.host, access.port)
        self.admitted = self.next()

    def next(self):
        wait_until(lambda: self.client.loop(0.05) or not self.events.empty(), 30)
        return self.events.get_nowait()

    def listen(self, *topics):
        for topic in topics:
            self.client.subscribe(topic, qos=1)
            assert self.next() == "answered"
        return self

    def say(self, topic, payload):
        """Return once the broker has acknowledged the message or hung up."""
        sent = self.client.publish(topic, payload, qos=1)
        wait_until(lambda: self.client.loop(0.05) or sent.is_published(), 30)


@pytest.fixture
def connect():
    with ExitStack() as stack:

        def connect(access, will=None):
            peer = Peer(access, will)
            stack.callback(peer.client.disconnect)
            return peer

        yield connect


def listens(address):
    with socket.socket() as probe:
        return probe.connect_ex(address) == 0


def process_of(broker):
    port = broker.access(None).port
    return next(
        child
        for child in psutil.Process().children(recursive=True)
        if child.status() != psutil.STATUS_ZOMBIE
        and any(c.status == "LISTEN" and c.laddr.port == port for c in child.net_connections())
    )


@pytest.mark.parametrize("remote", [False, True])
def test_only_the_right_password_is_admitted(broker, connect, remote):
    ann = broker.access("ann", remote)
    assert connect(ann).admitted
    for wrong in (
        {"username": None, "password": None},
        {"password": None},
        {"password": broker.access("bob").password},
        {"username": "eve"},
    ):
        assert not connect(ann.model_copy(update=wrong)).admitted


def test_a_client_speaks_only_as_itself(broker, connect):
    station = connect(broker.access(None)).listen(TOPICS.from_anyone)
    bob = connect(broker.access("bob")).listen(TOPICS.beacon, TOPICS.to_client("bob"))
    impostor = connect(broker.access("station"), will=TOPICS.from_client("bob"))
    if impostor.admitted:
        impostor.client.socket().shutdown(socket.SHUT_RDWR)
    for topic in (TOPICS.from_client("bob"), TOPICS.beacon, TOPICS.to_client("bob")):
        connect(broker.access("ann")).say(topic, b"forged")
    connect(broker.access("ann")).say(TOPICS.from_client("ann"), b"honest")
    assert station.next() == b"honest"
    station.say(TOPICS.to_client("bob"), b"grant")
    assert bob.next() == b"grant"


def test_a_client_reads_nothing_of_another(broker, connect):
    others = ("#", TOPICS.from_anyone, TOPICS.from_client("bob"), TOPICS.to_client("bob"))
    ann = connect(broker.access("ann")).listen(*others, TOPICS.model(0))
    station = connect(broker.access(None)).listen(TOPICS.from_anyone)
    connect(broker.access("bob")).say(TOPICS.from_client("bob"), b"update")
    assert station.next() == b"update"
    station.say(TOPICS.to_client("bob"), b"grant")
    station.say(TOPICS.model(0), b"model")
    assert ann.next() == b"model"


def test_a_whole_chunk_and_a_will_cross_tls(broker, connect):
    station = connect(broker.access(None)).listen(TOPICS.from_anyone)
    board = connect(broker.access("c999", remote=True), will=TOPICS.from_client("c999"))
    chunk = bytes(range(256)) * 4100
    board.say(TOPICS.from_client("c999"), chunk)
    assert station.next() == chunk
    board.client.socket().shutdown(socket.SHUT_RDWR)
    assert station.next() == b"will"


def test_another_runs_authority_is_not_trusted(broker, connect):
    access = broker.access("ann", remote=True)
    with pytest.raises(ssl.SSLCertVerificationError):
        connect(access.model_copy(update={"ca_pem": issue(RUN).ca_pem}))


def test_it_listens_only_where_asked_and_keeps_secrets_private(broker, folder):
    process = process_of(broker)
    listening = {tuple(c.laddr) for c in process.net_connections() if c.status == "LISTEN"}
    assert listening == {("127.0.0.1", broker.access(None, each).port) for each in (False, True)}
    modes = {stat.S_IMODE(path.stat().st_mode) for path in (folder / "broker").iterdir()}
    assert modes == {0o600}
    public = (folder / "broker.log").read_text() + " ".join(process.cmdline())
    assert not any(broker.access(name).password in public for name in (None, "ann", "bob"))


def test_a_killed_broker_comes_back_with_the_same_access(broker, connect):
    access, dead = broker.access("ann", remote=True), process_of(broker)
    dead.kill()

    def is_back():
        broker.revive()
        return not dead.is_running() and listens((access.host, access.port))

    wait_until(is_back)
    assert connect(access).admitted


def test_the_users_own_broker_is_reached_with_a_password_from_outside(
    broker, connect, tmp_path, monkeypatch
):
    station, ann = broker.access(None), broker.access("ann")
    monkeypatch.setenv("STATION_PASSWORD", station.password)
    (tmp_path / "ann").write_bytes(f"\ufeff{ann.password}\r\n\r\n".encode())
    own = opened(
        tmp_path,
        url=f"MQTT://localhost:{station.port}/",
        username=station.username,
        password_env="STATION_PASSWORD",
        clients={"ann": {"username": "ann", "password_file": tmp_path / "ann"}},
    )
    own.start()
    assert own.kind == "own"
    assert own.access("ann").username == "ann"
    assert connect(own.access(None)).admitted
    assert connect(own.access("ann")).admitted
    with pytest.raises(InputError, match="mqtts://"):
        own.access("ann", remote=True)
    with pytest.raises(InputError, match="refused the account 'bob'"):
        url = f"mqtt://127.0.0.1:{station.port}"
        opened(tmp_path, url=url, username="bob", password_env="STATION_PASSWORD").start()


@pytest.mark.skipif(not local.find_mosquitto(), reason="needs Mosquitto")
def test_the_users_own_broker_may_ask_for_a_client_certificate(tmp_path):
    pem, key = tmp_path / "localhost.pem", tmp_path / "localhost.key"
    request = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=me"
    named = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", pem, "-keyout", key]
    subprocess.run([*request.split(), *named], check=True, capture_output=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = free.getsockname()
    (tmp_path / "conf").write_text(
        f"user root\nlistener {address[1]} 127.0.0.1\ncafile {pem}\ncertfile {pem}\n"
        f"keyfile {key}\nrequire_certificate true\nuse_identity_as_username true\n"
    )
    url = f"mqtts://127.0.0.1:{address[1]}"
    own = opened(tmp_path, url=url, ca_file=pem, certificate_file=pem, key_file=key)
    with pytest.raises(RunError, match="does not answer"):
        own.start()
    with subprocess.Popen([local.find_mosquitto(), "-c", tmp_path / "conf"]) as mosquitto:
        try:
            wait_until(lambda: listens(address))
            own.start()
            with pytest.raises(InputError, match="client certificate"):
                opened(tmp_path, url=url, ca_file=pem).start()
            with pytest.raises(InputError, match="ca_file"):
                opened(tmp_path, url=url, certificate_file=pem, key_file=key).start()
        finally:
            mosquitto.kill()


def test_auto_takes_amqtt_if_mosquitto_cannot_start_and_stop_leaves_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(local, "find_mosquitto", lambda: "/bin/false")
    with pytest.raises(RunError, match="did not start"):
        opened(tmp_path, kind="mosquitto").start()
    broker = opened(tmp_path)
    broker.stop()
    broker.start()
    process = process_of(broker)
    for step in (broker.stop, broker.stop, broker.revive):
        step()
    assert broker.kind == "amqtt"
    assert not process.is_running()
    assert not (tmp_path / "broker").exists()


def test_a_taken_port_is_named(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(InputError, match=f"port {port}"):
            opened(tmp_path, public_host="127.0.0.1", port=port)


def test_no_clock_is_too_wrong_for_the_certificates():
    from cryptography import x509

    issued = issue(RUN)
    for pem in (issued.ca_pem, issued.certificate_pem):
        certificate = x509.load_pem_x509_certificate(pem.encode())
        assert certificate.not_valid_before_utc.timestamp() == 0
        assert certificate.not_valid_after_utc.year == 9999


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"url": "mqtt://broker.example"}, "not be encrypted"),
        ({"url": "mqtts://me:hunter2@localhost"}, "password_env"),
        ({"url": "localhost:8883"}, "mqtts://HOST"),
        ({"url": "mqtts://localhost", "password": "hunter2"}, "password_"),
        ({"url": "mqtts://localhost", "username": "me", "password_env": "hunter2"}, "not set"),
        ({"url": "mqtts://localhost", "ca_file": __file__}, "no certificate"),
        ({"url": "mqtts://localhost", "key_file": "key.pem"}, "together"),
        ({"url": "mqtts://localhost", "clients": {"anne": {}}}, "Did you mean 'ann'"),
        ({"username": "me"}, "url"),
        ({"kind": "mosquito"}, "Did you mean 'mosquitto'"),
    ],
)
def test_bad_settings_name_the_cause_and_no_secret(tmp_path, settings, cause):
    with pytest.raises(InputError, match=cause) as refused:
        opened(tmp_path, **settings)
    assert "hunter2" not in str(refused.value)
