"""A device's `meter` setting."""

from typing import Any, Self
from urllib.parse import urlsplit

from pydantic import (
    ConfigDict,
    Field,
    SecretStr,
    SerializationInfo,
    field_serializer,
    model_validator,
)

from mfl_base.settings import Section
from mfl_base.units import Seconds
from protocol.device import Covers, Power

WITH_SECRETS = {"secrets": True}
"""The `context` under which a dump keeps the password: for the device's private file alone."""


class MeterSettings(Section):
    model_config = ConfigDict(hide_input_in_errors=True, coerce_numbers_to_str=True)

    name: str = Field(
        default="auto",
        min_length=1,
        description="auto, none, rapl, ina219, ina226, ina3221, jetson, pi5-pmic, shelly, tasmota, "
        "command, or your own as file.py:Name.",
    )
    sysfs: str = Field(default="/sys", description="Where the kernel's device files are mounted.")
    device: str | None = Field(
        default=None, description="Which of several INA chips, by I2C address such as 1-0040."
    )
    shunt_ohms: float | None = Field(
        default=None, gt=0, le=10, description="An INA chip's shunt resistor, such as 0.1."
    )
    channel: int | None = Field(
        default=None, ge=0, le=15, description="An INA3221's input (1 to 3), or a plug's outlet."
    )
    command: str | None = Field(
        default=None, min_length=1, description="A program that prints watts, once or line by line."
    )
    broker: str | None = Field(
        default=None, description="A plug's own broker, as mqtt://host:port or mqtts://host:port."
    )
    topic: str | None = Field(
        default=None, pattern=r"^[^+#\x00]+$", description="A plug's MQTT topic or prefix."
    )
    username: str | None = Field(default=None, description="The user name at the plug's broker.")
    password: SecretStr | None = Field(default=None, description="That user's password.")
    ca_file: str | None = Field(
        default=None, description="The authority that signed the plug's broker, on the device."
    )
    covers: Covers | None = Field(
        default=None, description="What the meter is wired to, if not what is usual for its kind."
    )
    resolution_s: Seconds | None = Field(
        default=None, gt=0, le=3600, description="The shortest window that the meter can resolve."
    )
    idle_w: Power | None = Field(
        default=None, description="The device's idle power, if it is not to be measured at start."
    )
    identity: str | None = Field(
        default=None, max_length=200, description="Devices that give one name here share a meter."
    )
    options: dict[str, str | int | float | bool] = Field(
        default={}, description="Settings for a meter of your own."
    )

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, given: Any) -> Any:
        return {"name": given} if isinstance(given, str) else given

    @property
    def kind(self) -> str:
        """The name, in the letter case of the built-in ones."""
        return self.name.strip().lower()

    @model_validator(mode="after")
    def _complete(self) -> Self:
        needs = {"command": ["command"]} | {p: ["broker", "topic"] for p in ("shelly", "tasmota")}
        if missing := [key for key in needs.get(self.kind, []) if getattr(self, key) is None]:
            raise ValueError(f"the {self.kind} meter also needs {' and '.join(missing)}")
        if self.kind == "auto" and (self.command or self.broker or self.topic):
            raise ValueError("also give the meter's name: command, shelly or tasmota")
        if self.broker is not None:
            self.broker_address()
        return self

    def broker_address(self) -> tuple[str, int, bool]:
        """Return the plug broker's host and port, and whether it speaks TLS."""
        text = self.broker or ""
        if "@" in text:
            raise ValueError("give the broker's login as username and password, not in its address")
        url = urlsplit(text if "://" in text else f"mqtt://{text}")
        if url.scheme not in ("mqtt", "mqtts") or not url.hostname:
            raise ValueError("write the broker as mqtt://host:port or mqtts://host:port")
        tls = url.scheme == "mqtts"
        return url.hostname, url.port or (8883 if tls else 1883), tls

    @field_serializer("password")
    def _withhold(self, password: SecretStr | None, info: SerializationInfo) -> str | None:
        return password.get_secret_value() if password and info.context == WITH_SECRETS else None
