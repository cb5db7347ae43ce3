"""One MQTT connection that mends itself, and the loop that drives any number of them.

paho's own loop uses select(), which fails past 1,024 descriptors, and runs handlers on its network
thread. Here a selector drives paho, and callers collect what arrived afterwards. Nothing is queued
across a disconnection: the protocol asks again for what it misses.
"""

import contextlib
import logging
import selectors
import socket
import ssl
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import paho.mqtt.client as mqtt
from paho.mqtt.enums import CallbackAPIVersion

from protocol.access import Access
from protocol.messages import Packet, frame
from protocol.tls import client_context
from protocol.topics import QOS

log = logging.getLogger(__name__)

KEEPALIVE_S = 60
_RETRY_S = 0.2
_CONNECT_TIMEOUT_S = 20
_UPKEEP_S = 0.2
_WINDOW_BYTES = 2**21
"""Unacknowledged bytes. Beyond this, packets wait unframed, so a model is never copied whole."""


class Link:
    def __init__(
        self,
        loop: "Loop",
        access: Access,
        client_id: str,
        subscriptions: Sequence[str],
        will: tuple[str, Packet] | None = None,
    ) -> None:
        self.up = False
        """True from the moment the subscriptions are acknowledged."""
        self.connections = 0
        self.trouble = "no answer yet"
        """Why the link is not up."""
        self.inbox: deque[tuple[str, bytes | bytearray]] = deque()
        self._loop, self._access, self._client_id = loop, access, client_id
        self._subscriptions, self._will = subscriptions, will
        self._tls = client_context(access) if access.tls else None
        self._waiting: deque[tuple[str, Packet]] = deque()
        self._unacknowledged: dict[int, int] = {}
        self._client: mqtt.Client | None = None
        self._descriptor, self._events = -1, 0
        self._dialled_s = -_RETRY_S
        loop.links.append(self)

    def send(self, topic: str, packet: Packet) -> None:
        if self.up:
            self._waiting.append((topic, packet))

    def discard(self, stale: Callable[[Packet], bool]) -> None:
        """Drop packets that have not left yet."""
        if self._waiting:
            self._waiting = deque(entry for entry in self._waiting if not stale(entry[1]))

    @property
    def drained(self) -> bool:
        return not (self._waiting or self._unacknowledged)

    def flush(self) -> None:
        client = self._client
        if client is None:
            return
        while self._waiting and sum(self._unacknowledged.values()) < _WINDOW_BYTES:
            topic, packet = self._waiting.popleft()
            payload = frame(packet)
            self._unacknowledged[client.publish(topic, payload, QOS).mid] = len(payload) + 4096
        if client.want_write():
            client.loop_write()
        if client.socket() is None:
            self._drop()
            return
        events = selectors.EVENT_READ | (selectors.EVENT_WRITE if client.want_write() else 0)
        if events != self._events:
            self._loop.selector.modify(self._descriptor, events, self)
            self._events = events

    def pump(self) -> None:
        """Read what the socket has, and write what now fits."""
        assert self._client is not None
        self._client.loop_read()
        # TLS may hold decrypted bytes that the selector cannot see.
        while isinstance(open_socket := self._client.socket(), ssl.SSLSocket):
            if not open_socket.pending():
                break
            self._client.loop_read()
        self.flush()

    def upkeep(self, now_s: float) -> None:
        if self._client is None:
            if now_s - self._dialled_s >= _RETRY_S:
                self._dial()
        elif not self.up and now_s - self._dialled_s > _CONNECT_TIMEOUT_S:
            self._drop()
        else:
            self._client.loop_misc()
            self.flush()

    def close(self) -> None:
        """Leave without MQTT's goodbye, so that the broker publishes the will."""
        self.up = False
        self._drop()
        self._loop.links.remove(self)

    def _dial(self) -> None:
        access = self._access
        client = mqtt.Client(CallbackAPIVersion.VERSION2, self._client_id, protocol=mqtt.MQTTv311)
        client.max_inflight_messages_set(0)
        client.username_pw_set(access.username, access.password)
        if self._tls:
            client.tls_set_context(self._tls)
        if self._will:
            client.will_set(self._will[0], frame(self._will[1]), QOS)
        client.on_connect = self._on_connect
        client.on_subscribe = self._on_subscribe
        client.on_message = lambda _, __, got: self.inbox.append((got.topic, got.payload))
        client.on_publish = self._on_publish
        client.on_socket_open = _without_nagle
        try:
            client.connect(access.host, access.port, KEEPALIVE_S)
        except OSError as error:
            self._troubled(str(error))
        self._dialled_s = time.monotonic()
        if (open_socket := client.socket()) is not None:
            self._client, self._events = client, selectors.EVENT_READ
            self._descriptor = open_socket.fileno()
            self._loop.selector.register(self._descriptor, self._events, self)

    def _on_connect(self, client: mqtt.Client, _: Any, __: Any, reason: Any, ___: Any) -> None:
        if reason.is_failure:
            self._troubled(f"refused: {reason}")
        else:
            client.subscribe([(topic, QOS) for topic in self._subscriptions])

    def _on_subscribe(self, _: Any, __: Any, ___: int, reasons: Any, ____: Any) -> None:
        if any(reason.is_failure for reason in reasons):
            self._troubled("refused: this account may not subscribe to the run's topics")
        else:
            self.up = True
            self.connections += 1

    def _on_publish(self, _: Any, __: Any, message_id: int, ___: Any, ____: Any) -> None:
        self._unacknowledged.pop(message_id, None)

    def _troubled(self, trouble: str) -> None:
        if trouble != self.trouble:
            log.warning("broker %s:%d: %s", self._access.host, self._access.port, trouble)
        self.trouble = trouble

    def _drop(self) -> None:
        if self._client is None:
            return
        if self.up:
            self._troubled("the connection ended")
        self._loop.selector.unregister(self._descriptor)
        if (open_socket := self._client.socket()) is not None:
            open_socket.close()
        self._client, self.up = None, False
        self._waiting.clear()
        self._unacknowledged.clear()


def _without_nagle(_: Any, __: Any, opened: Any) -> None:
    opened.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


class Loop:
    def __init__(self) -> None:
        self.selector = selectors.DefaultSelector()
        self.links: list[Link] = []
        self._alarm, self._bell = socket.socketpair()
        self._bell.setblocking(False)
        self.selector.register(self._alarm, selectors.EVENT_READ)
        self._upkeep_s = 0.0

    def wake(self) -> None:
        """End the current wait. Safe from any thread and from a signal handler."""
        with contextlib.suppress(BlockingIOError):
            self._bell.send(b"!")

    def wait(self, until_s: float) -> list[Link]:
        """Move bytes until something happens or `until_s`, and return the links to look at."""
        now_s = time.monotonic()
        if now_s >= self._upkeep_s:
            for link in self.links:
                link.upkeep(now_s)
            self._upkeep_s = time.monotonic() + _UPKEEP_S
            return list(self.links)
        stirred = []
        for key, _ in self.selector.select(max(min(until_s, self._upkeep_s) - now_s, 0)):
            if key.data is None:
                self._alarm.recv(4096)
            else:
                key.data.pump()
                stirred.append(key.data)
        return stirred
