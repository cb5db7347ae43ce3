"""The `[broker]` section: which broker a run starts, or how to reach the user's own."""

import ipaddress
from pathlib import Path
from typing import Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, model_validator

from mfl_base.settings import Section

_DEFAULT_PORTS = {"mqtt": 1883, "mqtts": 8883}


class Login(Section):
    """One account on the user's own broker. Settings name where a secret is, never the secret."""

    username: str | None = Field(None, description="The account on your own broker.")
    password_env: str | None = Field(
        None, description="The environment variable that holds its password."
    )
    password_file: Path | None = Field(None, description="The file that holds its password.")
    certificate_file: Path | None = Field(None, description="Its client certificate, as PEM.")
    key_file: Path | None = Field(None, description="That certificate's private key, as PEM.")

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if self.password_env and self.password_file:
            raise ValueError("give password_env or password_file, not both")
        if (self.password_env or self.password_file) and not self.username:
            raise ValueError("a password needs a username")
        if (self.certificate_file is None) != (self.key_file is None):
            raise ValueError("give certificate_file and key_file together")
        return self


class BrokerSettings(Login):
    kind: Literal["auto", "mosquitto", "amqtt"] = Field(
        "auto", description="The broker to start; auto takes Mosquitto where it is installed."
    )
    port: int = Field(
        0, ge=0, le=65535, description="The TLS port that boards dial; 0 takes a free one."
    )
    url: str | None = Field(
        None, description="Use your own broker instead of starting one: mqtts://HOST:PORT."
    )
    ca_file: Path | None = Field(
        None, description="The authority that signed your broker's certificate, as PEM."
    )
    clients: dict[str, Login] = Field(
        {}, description="Accounts on your own broker by client name; others use the one above."
    )

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.url is None:
            for key in (*Login.model_fields, "ca_file", "clients"):
                if getattr(self, key):
                    raise ValueError(f"{key} is for your own broker; give its url too")
            return self
        if self.kind != "auto" or self.port:
            raise ValueError("kind and port are for a broker that mflctl starts; drop them or url")
        host, _, tls = self.address
        if not tls and not is_loopback(host):
            raise ValueError(f"traffic to {host} would not be encrypted; use mqtts:// in url")
        if not tls and (self.ca_file or self.certificate_file):
            raise ValueError("certificates need TLS; use mqtts:// in url")
        return self

    @property
    def address(self) -> tuple[str, int, bool]:
        """The host and port of the user's own broker, and whether it speaks TLS."""
        url = urlsplit((self.url or "").strip())
        if "@" in (self.url or ""):
            raise ValueError("url is saved with the run; use username and password_env instead")
        if url.scheme not in _DEFAULT_PORTS or not url.hostname or url.path.strip("/"):
            raise ValueError("write url as mqtts://HOST or mqtts://HOST:PORT")
        return url.hostname, url.port or _DEFAULT_PORTS[url.scheme], url.scheme == "mqtts"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
