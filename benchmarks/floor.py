"""A round on Mosquitto alone: paho clients get the bytes in mflctl's chunks, and send them back."""

import json
import math
import os
import shutil
import signal
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import paho.mqtt.client as mqtt
from harness import Figures, Job, scratch
from paho.mqtt.enums import CallbackAPIVersion

from mfl_base.process import KEEP_FREED_MEMORY
from protocol.messages import MAX_CHUNK_BYTES
from protocol.topics import QOS

_CONFIG = (
    "allow_anonymous true\nset_tcp_nodelay true\nmax_queued_messages 0\nlistener {} 127.0.0.1\n"
)


def measure(clients: int, weights: int, rounds: int, timeout_s: float) -> Figures:
    """The allocator is set as mflctl sets it, or this would be no floor."""
    argv = [sys.executable, Path(__file__).resolve(), clients, weights, rounds]
    with (
        scratch() as folder,
        Job(argv, folder, timeout_s, KEEP_FREED_MEMORY, signal.SIGKILL) as job,
    ):
        job.until((folder / "result.json").exists, 0.1)
        return json.loads((folder / "result.json").read_text())


def _subscriber(port: int, topic: str, take: Callable[[bytes], None]) -> mqtt.Client:
    client, subscribed = mqtt.Client(CallbackAPIVersion.VERSION2), []
    client.max_inflight_messages_set(0)
    client.on_message = lambda _, __, message: take(message.payload)
    client.on_subscribe = lambda *_: subscribed.append(True)
    while client.socket() is None:
        try:
            client.connect("127.0.0.1", port, keepalive=600)
        except ConnectionRefusedError:
            time.sleep(0.02)
    client.socket().setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    client.subscribe(topic, QOS)
    while not subscribed:
        client.loop()
    return client


def _echo(port: int, chunks: int) -> None:
    """Answer once the model is whole, as a client that trains must."""
    model: list[bytes] = []
    client = _subscriber(port, "down", model.append)
    client.publish("up", b"", QOS)
    while client.loop() == mqtt.MQTT_ERR_SUCCESS:
        if len(model) == chunks:
            while model:
                client.publish("up", model.pop(), QOS)


def _serve(clients: int, weights: int, rounds: int) -> None:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    Path("mosquitto.conf").write_text(_CONFIG.format(port))
    program = shutil.which("mosquitto") or "/usr/sbin/mosquitto"
    subprocess.Popen([program, "-c", "mosquitto.conf"])
    size, sizes = 4 * weights, list[int]()
    server = _subscriber(port, "up", lambda payload: sizes.append(len(payload)))
    for _ in range(clients):
        if os.fork() == 0:
            _echo(port, math.ceil(size / MAX_CHUNK_BYTES))
            os._exit(0)
    while len(sizes) < clients:
        server.loop()
    model = [os.urandom(min(MAX_CHUNK_BYTES, size - at)) for at in range(0, size, MAX_CHUNK_BYTES)]
    rounds_ms = []
    for _ in range(rounds + 1):
        sizes.clear()
        started_s = time.monotonic()
        for chunk in model:
            server.publish("down", chunk, QOS)
        while len(sizes) < clients * len(model):
            server.loop()
        rounds_ms.append(1e3 * (time.monotonic() - started_s))
    timed = rounds_ms[1:]
    result = {"round_ms": statistics.median(timed), "wall_ms": statistics.mean(timed)}
    Path("result").write_text(json.dumps(result))
    Path("result").rename("result.json")
    signal.pause()


if __name__ == "__main__":
    _serve(*map(int, sys.argv[1:]))
