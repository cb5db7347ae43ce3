"""The broker for machines without Mosquitto: `python -m deploy.broker.embedded CONFIG`."""

import asyncio
import hmac
import json
import logging
import ssl
import sys
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from amqtt.broker import Broker
from amqtt.contexts import Action
from amqtt.plugins.base import BaseAuthPlugin, BaseTopicPlugin

_BACKLOG = 2048


def _covers(filters: list[str], topic: str) -> bool:
    parent, _, last = topic.rpartition("/")
    return topic in filters or (last != "#" and f"{parent}/+" in filters)


class Doorkeeper(BaseAuthPlugin, BaseTopicPlugin):  # type: ignore[misc]
    """Admits the run's accounts, each to its own topics."""

    @dataclass
    class Config:
        accounts: dict[str, Any] = field(default_factory=dict, repr=False)

    async def authenticate(self, *, session: Any) -> bool:
        account = self._get_config_option("accounts").get(session.username)
        given = (session.password or "").encode()
        if account is None or not hmac.compare_digest(given, account["password"].encode()):
            return False
        # amqtt sends a will without asking `topic_filtering`.
        return not session.will_flag or _covers(account["write"], session.will_topic)

    async def topic_filtering(
        self, *, session: Any = None, topic: str | None = None, action: Action | None = None
    ) -> bool:
        account = self._get_config_option("accounts")[session.username]
        return _covers(account["write" if action == Action.PUBLISH else "read"], topic or "")


class _Payload(bytes):
    """amqtt formats each payload for a debug line, even with the log off."""

    def __repr__(self) -> str:
        return f"<{len(self)} bytes>"


class _Broker(Broker):  # type: ignore[misc]
    async def _broadcast_message(
        self, session: Any, topic: str | None, data: Any, force_qos: int | None = None
    ) -> None:
        await super()._broadcast_message(session, topic, _Payload(data or b""), force_qos)


async def serve(config: dict[str, Any]) -> None:
    broker = _Broker(
        {
            "listeners": {"default": {"type": "external"}},
            "plugins": {f"{__name__}.Doorkeeper": {"accounts": config["accounts"]}},
        }
    )
    await broker.start()
    admit = partial(broker.stream_connected, listener_name="default")
    for listener in config["listeners"]:
        context = None
        if "certfile" in listener:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(listener["certfile"], listener["keyfile"])
        address = listener["host"], listener["port"]
        await asyncio.start_server(admit, *address, ssl=context, backlog=_BACKLOG, limit=2**20)
    await asyncio.Future()


if __name__ == "__main__":
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(message)s")
    asyncio.run(serve(json.loads(Path(sys.argv[1]).read_bytes())))
