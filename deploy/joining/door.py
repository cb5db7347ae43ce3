"""The base station's side of `mflctl join`: hands each device its own bundle, over TLS."""

import contextlib
import hmac
import secrets
import socket
import ssl
import tempfile
import threading
from collections.abc import Callable, Mapping
from pathlib import Path

from deploy.broker.certificates import issue
from deploy.joining.token import ADMITTED, LENGTH, SECRET_BYTES, TAKEN, UNKNOWN, Token, pin_of
from deploy.ssh.wheels import zipped
from mfl_base.errors import InputError
from mfl_base.files import files_in

_GREETING_TIMEOUT_S = 10.0
_SEND_TIMEOUT_S = 3600.0
_MOST_CALLERS = 64
"""Of those that have not shown a token yet."""
_MOST_LOG_BYTES = 2**26


class Door:
    """A token belongs to the first device that shows it, which may come again after a reboot."""

    def __init__(
        self,
        address: tuple[str, int],
        bundles: Mapping[str, Path],
        source_files: Mapping[str, bytes],
        logger: Callable[[str], Callable[[str], None]],
        note_state: Callable[[str, str], None],
    ) -> None:
        self._bundles, self._logger, self._note_state = bundles, logger, note_state
        self._source = {f"source/{name}": content for name, content in source_files.items()}
        self._secrets = {name: secrets.token_bytes(SECRET_BYTES) for name in bundles}
        self._device_keys: dict[str, bytes] = {}
        self._guests: dict[str, ssl.SSLSocket] = {}
        self._callers = threading.Semaphore(_MOST_CALLERS)
        certificates = issue("mflctl join")
        self._pin = pin_of(ssl.PEM_cert_to_DER_cert(certificates.certificate_pem))
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        with tempfile.NamedTemporaryFile("w") as private:
            print(
                certificates.certificate_pem, certificates.key_pem, sep="", file=private, flush=True
            )
            self._tls.load_cert_chain(private.name)
        family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
        try:
            self._server = socket.create_server(address, family=family)
        except (OSError, OverflowError) as error:
            raise InputError(
                f"Devices join at the port after broker.port, which is not free: {error}."
            ) from None
        threading.Thread(target=self._listen, daemon=True).start()

    def tokens(self, host: str) -> dict[str, str]:
        port = self._server.getsockname()[1]
        return {
            name: Token(self._pin, key, port, host).text() for name, key in self._secrets.items()
        }

    def close(self) -> None:
        for connection in (self._server, *self._guests.values()):
            _cut(connection)
        self._server.close()

    def _listen(self) -> None:
        while self._server.fileno() >= 0:
            with contextlib.suppress(OSError):
                connection, (host, *_) = self._server.accept()
                self._callers.acquire()
                threading.Thread(target=self._answer, args=(connection, host), daemon=True).start()

    def _answer(self, plain: socket.socket, host: str) -> None:
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            try:
                stack.enter_context(plain).settimeout(_GREETING_TIMEOUT_S)
                connection = stack.enter_context(self._tls.wrap_socket(plain, server_side=True))
                incoming = stack.enter_context(connection.makefile("rb"))
                secret, key = incoming.read(SECRET_BYTES), incoming.read(SECRET_BYTES)
            finally:
                self._callers.release()
            named = (
                name for name, own in self._secrets.items() if hmac.compare_digest(own, secret)
            )
            if (name := next(named, None)) is None or len(key) < SECRET_BYTES:
                connection.sendall(UNKNOWN)
            elif not hmac.compare_digest(self._device_keys.setdefault(name, key), key):
                self._logger(name)(f"A second device showed this token from {host}; refused.")
                connection.sendall(TAKEN)
            else:
                self._admit(name, connection, host)
                log, room = self._logger(name), _MOST_LOG_BYTES
                while line := incoming.readline(2**16):
                    if (room := room - len(line)) > 0:
                        log(line.decode(errors="replace").rstrip("\n"))
                if self._guests[name] is connection and self._server.fileno() >= 0:
                    self._note_state(name, "gone; its token admits it again")

    def _admit(self, name: str, connection: ssl.SSLSocket, host: str) -> None:
        earlier, self._guests[name] = self._guests.get(name), connection
        if earlier:
            _cut(earlier)
        own = {f"bundle/{path}": data for path, data in files_in(self._bundles[name]).items()}
        archive = zipped(self._source | own)
        connection.settimeout(_SEND_TIMEOUT_S)
        connection.sendall(ADMITTED + LENGTH.pack(len(archive)))
        connection.sendall(archive)
        connection.settimeout(None)
        self._note_state(name, f"joined from {host}")


def _cut(connection: socket.socket) -> None:
    """Wake the thread that waits on it, and leave its TLS state to that thread."""
    with contextlib.suppress(OSError):
        socket.socket.shutdown(connection, socket.SHUT_RDWR)
