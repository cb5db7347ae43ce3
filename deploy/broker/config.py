"""Each broker's files, by name, from the run's accounts and listeners. Nothing is written here."""

import base64
import hashlib
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import PurePath

from deploy.broker.certificates import Certificates
from deploy.broker.credentials import Account, Accounts

MAX_PACKET_BYTES = 2 * 2**20
MOSQUITTO_CONFIG = "mosquitto.conf"
AMQTT_CONFIG = "amqtt.json"
_HASH_ROUNDS = 101
"""Mosquitto's own default. A random 128-bit password gains nothing from a slower hash."""


@dataclass(frozen=True)
class Listener:
    host: str
    port: int
    certificates: Certificates | None = None


def mosquitto_files(
    accounts: Accounts, listeners: Sequence[Listener], folder: PurePath, as_root: bool = False
) -> dict[str, str]:
    """Return the files for a Mosquitto that finds them in `folder`.

    Started by root, Mosquitto changes user before it opens them, unless `as_root`.
    """
    lines = [
        *(["user root"] if as_root else []),
        "allow_anonymous false",
        f"password_file {folder / 'passwords'}",
        f"acl_file {folder / 'acl'}",
        "persistence false",
        "set_tcp_nodelay true",
        "max_queued_messages 0",
        f"max_packet_size {MAX_PACKET_BYTES}",
        "sys_interval 0",
        "log_dest stderr",
        "log_timestamp_format %Y-%m-%dT%H:%M:%S",
    ]
    for listener in listeners:
        lines.append(f"listener {listener.port} {listener.host}")
        lines += [f"{key} {path}" for key, path in _tls_paths(listener, folder).items()]
    return {
        MOSQUITTO_CONFIG: "\n".join(lines) + "\n",
        "passwords": "".join(map(_password_line, accounts)),
        "acl": "".join(map(_acl_lines, accounts)),
        **_tls_files(listeners),
    }


def amqtt_files(
    accounts: Accounts, listeners: Sequence[Listener], folder: PurePath
) -> dict[str, str]:
    """Return the files for `deploy.broker.embedded`."""
    config = {
        "listeners": [
            {"host": each.host, "port": each.port, **_tls_paths(each, folder)} for each in listeners
        ],
        "accounts": {
            each.username: {"password": each.password, **asdict(each.rights)} for each in accounts
        },
    }
    return {AMQTT_CONFIG: json.dumps(config), **_tls_files(listeners)}


def _tls_paths(listener: Listener, folder: PurePath) -> dict[str, str]:
    if listener.certificates is None:
        return {}
    return dict.fromkeys(("certfile", "keyfile"), str(folder / f"{listener.port}.pem"))


def _tls_files(listeners: Sequence[Listener]) -> dict[str, str]:
    return {
        f"{each.port}.pem": tls.certificate_pem + tls.ca_pem + tls.key_pem
        for each in listeners
        if (tls := each.certificates)
    }


def _password_line(account: Account) -> str:
    password = account.password.encode()
    salt = hashlib.sha256(password).digest()[:12]
    digest = hashlib.pbkdf2_hmac("sha512", password, salt, _HASH_ROUNDS)
    encoded = "$".join(base64.b64encode(part).decode() for part in (salt, digest))
    return f"{account.username}:$7${_HASH_ROUNDS}${encoded}\n"


def _acl_lines(account: Account) -> str:
    lines = [f"user {account.username}"]
    lines += [f"topic read {topic}" for topic in account.rights.read]
    lines += [f"topic write {topic}" for topic in account.rights.write]
    return "\n".join(lines) + "\n"
