"""A broker that the user runs: we only read its credentials and check that it takes them."""

import os
import re
import secrets
import ssl
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from deploy.broker.settings import BrokerSettings, Login, is_loopback
from mfl_base.errors import InputError, RunError, unknown
from mfl_base.files import read_text
from protocol.access import Access
from protocol.tls import client_context

_ANSWER_S = 10


class OwnBroker:
    kind = "own"

    def __init__(self, settings: BrokerSettings, names: Sequence[str]) -> None:
        for name in settings.clients.keys() - set(names):
            raise InputError(f"broker.clients: {unknown('client', name, names)}")
        self._station = _access(settings, settings)
        self._clients = {name: _access(settings, login) for name, login in settings.clients.items()}

    def start(self) -> None:
        """Log in with each account now, or a wrong password would show only as a long silence."""
        from paho.mqtt import client as mqtt
        from paho.mqtt.enums import CallbackAPIVersion

        for access in {self._station, *self._clients.values()}:
            answers: list[Any] = []
            client = mqtt.Client(
                CallbackAPIVersion.VERSION2, secrets.token_hex(8), userdata=answers
            )
            client.on_connect = lambda _, answers, __, reason, ___: answers.append(reason)
            client.username_pw_set(access.username, access.password)
            place = f"Your broker at {access.host}:{access.port}"
            try:
                if access.tls:
                    client.tls_set_context(client_context(access))
                client.connect(access.host, access.port, keepalive=_ANSWER_S)
                while not (answers or client.loop()):  # it hangs up after the keepalive
                    pass
                client.disconnect()
            except ssl.SSLError as error:
                raise InputError(
                    f"{place} is not trusted ({error}). Check broker.ca_file."
                ) from None
            except OSError as error:
                raise RunError(f"{place} does not answer ({error}). Check broker.url.") from None
            if not answers or answers[0].is_failure:
                raise InputError(
                    f"{place} refused the account '{access.username or ''}' "
                    f"({answers[0] if answers else 'it hung up'}). "
                    "Check the password, the client certificate and the port."
                )

    def access(self, name: str | None, remote: bool = False) -> Access:
        if remote and is_loopback(self._station.host):
            raise InputError(
                f"Only this machine's own processes can reach a broker at {self._station.host}. "
                "Set broker.url to mqtts:// and an address that the clients can dial."
            )
        return self._station if name is None else self._clients.get(name, self._station)

    def revive(self) -> None:
        """It is the user's to restart."""

    def stop(self) -> None:
        """It is the user's to stop."""


def _access(settings: BrokerSettings, login: Login) -> Access:
    host, port, tls = settings.address
    access = Access(
        host=host,
        port=port,
        tls=tls,
        username=login.username,
        password=_password(login),
        ca_pem=_pem(settings.ca_file, "CERTIFICATE"),
        certificate_pem=_pem(login.certificate_file, "CERTIFICATE"),
        key_pem=_pem(login.key_file, "PRIVATE KEY"),
    )
    if login.certificate_file:
        try:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            context.load_cert_chain(login.certificate_file, login.key_file, password="")
        except ssl.SSLError:
            raise InputError(
                f"{login.key_file} is not the key of {login.certificate_file}, or it has a "
                "passphrase. Give the matching key, without one."
            ) from None
    return access


def _password(login: Login) -> str | None:
    if login.password_file:
        lines = [line for line in read_text(login.password_file).split("\n") if line.strip()]
        if len(lines) != 1:
            raise InputError(f"{login.password_file} must hold one line: the password.")
        return lines[0]
    if login.password_env and not os.environ.get(login.password_env):
        raise InputError(
            "The environment variable that broker.password_env names is not set. "
            "Give its name there, and export it with the broker's password."
        )
    return os.environ[login.password_env] if login.password_env else None


def _pem(path: Path | None, label: str) -> str | None:
    if path is None:
        return None
    pattern = rf"-----BEGIN [A-Z ]*{label}-----[^-]+-----END [A-Z ]*{label}-----"
    if not (blocks := re.findall(pattern, read_text(path))):
        raise InputError(f"{path} holds no {label.lower()} in the PEM format.")
    return "\n".join(blocks) + "\n"
