"""Every test here runs in network namespaces of its own, which end with it."""

import json
import shutil
import subprocess
import sys

import pytest

pytest.importorskip("pyroute2")

SCRIPT = """
import json, os, socket, subprocess, sys, time
from edge_client.shaping import KernelShaper
from mfl_base.errors import InputError, RunError

SINK = '''
import socket
server = socket.create_server(("", 1883))
print(flush=True)
peer = server.accept()[0]
while peer.recv(100_000, socket.MSG_WAITALL):
    peer.send(b".")
'''

def shell(line):
    return subprocess.run(line, shell=True, check=True, capture_output=True, text=True).stdout

def refusal(host):
    try:
        KernelShaper(host, 1883).close()
    except (InputError, RunError) as error:
        return str(error)

def upload_s():
    start_s = time.monotonic()
    link.sendall(bytes(100_000))
    link.recv(1)
    return time.monotonic() - start_s

sink = subprocess.Popen(["unshare", "-n", sys.executable, "-c", SINK], stdout=subprocess.PIPE)
try:
    sink.stdout.readline()
    shell(f"ip link add near type veth peer name far netns {sink.pid}")
    shell("ip link set lo up && ip addr add 192.0.2.1/24 dev near && ip link set near up")
    there = f"nsenter -t {sink.pid} -n ip"
    shell(f"{there} addr add 192.0.2.2/24 dev far && {there} link set far up")
    link = socket.create_connection(("192.0.2.2", 1883))
    link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    seen = {"queue before": shell("tc qdisc show dev near")}
    shaper = KernelShaper("192.0.2.2", 1883)
    for rate_bps in (4e6, 16e6, None):
        shaper.set_rate(rate_bps)
        seen[str(rate_bps)] = min(upload_s() for _ in range(3))
    shaper.set_rate(8e6)
    seen["queue"] = json.loads(shell("tc -s -j qdisc show dev near"))[0]
    shaper.close()
    shaper.close()
    seen["queue after"] = shell("tc qdisc show dev near")
    seen["loopback"] = [refusal("127.0.0.1"), refusal("192.0.2.1")]
    os.seteuid(65534)
    seen["not allowed"] = refusal("192.0.2.2")
    os.seteuid(0)
    shell("tc qdisc add dev near root handle 1: pfifo")
    seen["taken"] = refusal("192.0.2.2")
    print(json.dumps(seen))
finally:
    sink.kill()
"""


@pytest.fixture(scope="module")
def seen():
    if not all(map(shutil.which, ["unshare", "nsenter", "ip", "tc"])):
        pytest.skip("needs util-linux and iproute2")
    if subprocess.run(["unshare", "-n", "true"], capture_output=True).returncode:
        pytest.skip("needs root, to make network namespaces")
    command = ["unshare", "-n", sys.executable, "-c", SCRIPT]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_the_kernel_holds_an_upload_to_its_rate(seen):
    """A busy machine can only slow an upload, so the kernel's own figures bound the other side."""
    for rate_bps in (4e6, 16e6):
        assert seen[str(rate_bps)] >= 0.97 * 800_000 / rate_bps
    assert seen["None"] < seen["4000000.0"]
    assert seen["queue"]["options"]["rate"] == pytest.approx(1e6 * 1514 / 1448, abs=1)
    assert seen["queue"]["drops"] == 0


def test_closing_restores_the_interface(seen):
    assert seen["queue after"] == seen["queue before"]


def test_it_refuses_where_it_cannot_or_must_not_shape(seen):
    assert all("loopback" in refusal for refusal in seen["loopback"])
    assert "NET_ADMIN" in seen["not allowed"]
    assert "already has traffic control" in seen["taken"]
