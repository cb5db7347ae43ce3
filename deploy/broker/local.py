"""The broker of a run whose base station is on this machine."""

import os
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from deploy import children
from deploy.broker import config
from deploy.broker.certificates import issue
from deploy.broker.config import Listener
from deploy.broker.credentials import Accounts
from deploy.broker.own import OwnBroker
from deploy.broker.settings import BrokerSettings
from mfl_base.errors import InputError, RunError
from mfl_base.files import write_whole
from protocol.access import Access

LOOPBACK = "127.0.0.1"
_SYSTEM_FOLDERS = ("/usr/sbin", "/usr/local/sbin", "/opt/homebrew/sbin")
_ROLE = "broker"
_START_TIMEOUT_S = 60.0
_REVIVE_EVERY_S = 0.5


class Broker(Protocol):
    kind: str
    """`mosquitto`, `amqtt` or `own`; settled once `start` has returned."""

    def start(self) -> None:
        """Return when the broker listens."""

    def access(self, name: str | None, remote: bool = False) -> Access:
        """Let a client in, or the station if `name` is None; `remote` is for another machine."""

    def revive(self) -> None:
        """Restart a dead broker on the same ports, without waiting for it."""

    def stop(self) -> None:
        """End the broker and delete its secrets. Safe to repeat, and before `start`."""


def open_broker(
    settings: BrokerSettings,
    run_id: str,
    names: Sequence[str],
    state_folder: Path,
    log_path: Path,
    public_host: str | None = None,
) -> Broker:
    """Prepare the broker. It listens on loopback and, with TLS, on `public_host` if given."""
    if settings.url is not None:
        return OwnBroker(settings, names)
    listeners = [Listener(LOOPBACK, _free_port(LOOPBACK))]
    if public_host is not None:
        port = _free_port(public_host, settings.port)
        listeners.append(Listener(public_host, port, issue(run_id)))
    return _ChildBroker(settings.kind, Accounts(run_id, names), listeners, state_folder, log_path)


def find_mosquitto() -> str | None:
    folders = os.pathsep.join([*os.get_exec_path(), *_SYSTEM_FOLDERS])
    return shutil.which("mosquitto", path=folders)


class _ChildBroker:
    def __init__(
        self,
        wanted: str,
        accounts: Accounts,
        listeners: list[Listener],
        state_folder: Path,
        log_path: Path,
    ) -> None:
        self._mosquitto = find_mosquitto() if wanted != "amqtt" else None
        if wanted == "mosquitto" and self._mosquitto is None:
            raise InputError(
                "broker.kind is 'mosquitto', which is not installed. "
                "Install it (`apt install mosquitto`, `brew install mosquitto`) or choose 'auto'."
            )
        self.kind = "mosquitto" if self._mosquitto else "amqtt"
        self._wanted, self._accounts, self._listeners = wanted, accounts, listeners
        self._state_folder, self._log_path = state_folder, log_path
        self._folder = state_folder.absolute() / "broker"
        self._process: subprocess.Popen[bytes] | None = None
        self._spawned_s = 0.0

    def start(self) -> None:
        _allow_open_files(2 * len(self._accounts) + 256)
        if self._listens(self._spawn()):
            return
        self.stop()
        if self._wanted == "auto" and self._mosquitto:
            # Such as a snap, or one under AppArmor, which may not read our private files.
            self._mosquitto, self.kind = None, "amqtt"
            self.start()
            return
        last_words = self._log_path.read_text(errors="replace").strip().rpartition("\n")[2]
        raise RunError(f"The broker did not start: {last_words} (see {self._log_path})")

    def access(self, name: str | None, remote: bool = False) -> Access:
        listener = self._listeners[1 if remote else 0]
        ca_pem = listener.certificates.ca_pem if listener.certificates else None
        return self._accounts.access(name, listener.host, listener.port, ca_pem)

    def revive(self) -> None:
        is_dead = self._process is not None and self._process.poll() is not None
        if is_dead and time.monotonic() > self._spawned_s + _REVIVE_EVERY_S:
            self._spawn()

    def stop(self) -> None:
        self._process = None
        children.stop(self._state_folder, _ROLE)
        shutil.rmtree(self._folder, ignore_errors=True)

    def _spawn(self) -> "subprocess.Popen[bytes]":
        described = self._accounts, self._listeners, self._folder
        if self._mosquitto:
            files = config.mosquitto_files(*described, as_root=True)
            argv = [self._mosquitto, "-c", str(self._folder / config.MOSQUITTO_CONFIG)]
        else:
            files = config.amqtt_files(*described)
            path = str(self._folder / config.AMQTT_CONFIG)
            argv = [sys.executable, "-P", "-m", "deploy.broker.embedded", path]
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        for name, text in files.items():
            write_whole(self._folder / name, os.fsencode(text), private=True)
        self._spawned_s = time.monotonic()
        self._process = children.spawn(self._state_folder, _ROLE, argv, self._log_path)
        return self._process

    def _listens(self, process: "subprocess.Popen[bytes]") -> bool:
        last = self._listeners[-1]
        while process.poll() is None and time.monotonic() < self._spawned_s + _START_TIMEOUT_S:
            try:
                socket.create_connection((last.host, last.port), timeout=1).close()
                return True
            except OSError:
                time.sleep(0.005)
        return False


def _free_port(host: str, port: int = 0) -> int:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        with socket.create_server((host, port), family=family) as probe:
            return int(probe.getsockname()[1])
    except OSError as error:
        raise InputError(
            f"The broker cannot listen on {host}, port {port or 'any'}: {error.strerror}. "
            "It needs an address of this machine, and a broker.port that is free."
        ) from None


def _allow_open_files(count: int) -> None:
    """Raise the limit that the broker inherits; 256 and 1,024 are common defaults."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= soft < count:
            resource.setrlimit(resource.RLIMIT_NOFILE, (min(count, hard % 2**63), hard))
