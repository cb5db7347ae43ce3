"""Smart plugs, read through the MQTT broker that they report to.

Their power is polled and integrated. Their own counters move in steps of up to 3,600 J.
"""

import json
import secrets
import ssl
import threading
from typing import Any

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.reasoncodes import ReasonCode

from edge_client.meters.feed import Feed
from edge_client.meters.settings import MeterSettings
from mfl_base.errors import InputError


class _Plug(Feed):
    resolution_s = 10.0
    poll_s = 1.0

    def __init__(self, settings: MeterSettings) -> None:
        super().__init__(settings)
        host, port, tls = settings.broker_address()
        self._where = f"{host}:{port}"
        self._topic = (settings.topic or "").strip("/")
        self._id = f"mflctl-meter-{secrets.token_hex(4)}"
        self._client = client = Client(CallbackAPIVersion.VERSION2, client_id=self._id)
        client.on_connect, client.on_message = self._on_connect, self._on_message
        client.on_subscribe = lambda *_: self._poll()
        client.reconnect_delay_set(max_delay=5)
        if settings.username is not None:
            password = settings.password.get_secret_value() if settings.password else None
            client.username_pw_set(settings.username, password)
        try:
            if tls:
                client.tls_set_context(ssl.create_default_context(cafile=settings.ca_file))
            client.connect(host, port, keepalive=20)
        except OSError as error:
            raise InputError(
                f"Cannot reach the plug's broker at {self._where}: {error}. "
                f"Check the meter's broker{' and ca_file' if tls else ''}."
            ) from None
        client.loop_start()
        self._poller = threading.Thread(target=self._keep_polling, name="plug", daemon=True)
        self._poller.start()
        self._wait_until(
            lambda: self._count,
            lambda: (
                f"No plug answered as '{self._topic}' at {self._where} in {self.patience_s:g} s. "
                "Check the meter's topic, and that the plug has MQTT on and uses this broker."
            ),
        )

    def identity(self) -> str:
        plug = self._topic.removeprefix("shellies/")
        return f"{self._where}/{plug}/{self._outlet}"[-500:]

    def close(self) -> None:
        self._closed.set()
        self._poller.join()
        self._client.disconnect()
        self._client.loop_stop()

    @property
    def _outlet(self) -> int:
        return self.settings.channel or 0

    def _topics(self) -> list[str]:
        raise NotImplementedError

    def _poll(self) -> None:
        raise NotImplementedError

    def _power_w(self, topic: str, content: Any) -> Any:
        """Return the power that a message holds, or raise LookupError if it holds none."""
        raise NotImplementedError

    def _keep_polling(self) -> None:
        while not self._closed.wait(self.poll_s):
            self._poll()

    def _on_connect(self, client: Client, _: Any, __: Any, reason: ReasonCode, ___: Any) -> None:
        if reason.is_failure:
            self._fail(
                f"The plug's broker at {self._where} refused the connection: {reason}. "
                "Check the meter's username and password."
            )
        else:
            client.subscribe([(topic, 0) for topic in self._topics()])

    def _on_message(self, _: Client, __: Any, message: MQTTMessage) -> None:
        if message.retain:  # of any age
            return
        try:
            self._report(float(self._power_w(message.topic, json.loads(message.payload))))
        except InputError as error:
            self._fail(str(error))
        except (LookupError, TypeError, ValueError, OverflowError, RecursionError):
            return  # a message about something else


class Shelly(_Plug):
    """Asks in the ways of both generations, until one of them answers."""

    _generation: int | None = None

    @property
    def _gen1(self) -> str:
        return f"shellies/{self._topic.removeprefix('shellies/')}"

    def _topics(self) -> list[str]:
        return [
            f"{self._gen1}/relay/{self._outlet}/power",
            f"{self._id}/rpc",
            f"{self._topic}/status/switch:{self._outlet}",
            f"{self._topic}/events/rpc",
        ]

    def _poll(self) -> None:
        if self._generation != 2:
            self._client.publish(f"{self._gen1}/command", "update")
        if self._generation != 1:
            call = {"id": 1, "src": self._id, "method": "Switch.GetStatus"}
            self._client.publish(
                f"{self._topic}/rpc", json.dumps(call | {"params": {"id": self._outlet}})
            )

    def _power_w(self, topic: str, content: Any) -> Any:
        self._generation = 1 if topic.endswith("/power") else 2
        if self._generation == 1:
            return content
        if topic.endswith("/events/rpc"):
            return content["params"][f"switch:{self._outlet}"]["apower"]
        if topic != f"{self._id}/rpc":
            return content["apower"]
        if "error" in content or "apower" not in content["result"]:
            raise InputError(
                f"The Shelly '{self._topic}' tells no power for switch {self._outlet}. Check the "
                "meter's channel, that the model measures power, and that it allows RPC over MQTT."
            )
        return content["result"]["apower"]


class Tasmota(_Plug):
    """Asks for decimals while it runs, since Tasmota rounds to whole watts by default."""

    _raised_decimals = False

    @property
    def _outlet(self) -> int:
        return self.settings.channel or 1

    def close(self) -> None:
        self._closed.set()
        if self._raised_decimals:
            self._client.publish(f"cmnd/{self._topic}/WattRes", "0")
        super().close()

    def _topics(self) -> list[str]:
        return [f"stat/{self._topic}/STATUS10", f"tele/{self._topic}/SENSOR"]

    def _poll(self) -> None:
        self._client.publish(f"cmnd/{self._topic}/Status", "10")

    def _power_w(self, topic: str, content: Any) -> Any:
        sensors = content["StatusSNS"] if topic.startswith("stat/") else content
        if topic.startswith("stat/") and "ENERGY" not in sensors:
            raise InputError(f"The Tasmota '{self._topic}' has no power sensor set up.")
        power = sensors["ENERGY"]["Power"]
        outlets = power if isinstance(power, list) else [power]
        if self._outlet > len(outlets) or (len(outlets) > 1 and not self.settings.channel):
            raise InputError(
                f"Set the meter's channel to the outlet of '{self._topic}' that feeds this device,"
                f" from 1 to {len(outlets)}."
            )
        watts = outlets[self._outlet - 1]
        if isinstance(watts, int) and watts and not self._closed.is_set():
            self._raised_decimals = True
            self._client.publish(f"cmnd/{self._topic}/WattRes", "3")
        return watts
