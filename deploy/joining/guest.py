"""The device's side of `mflctl join`. It needs only the standard library."""

import contextlib
import hmac
import io
import secrets
import socket
import ssl
import sys
import tempfile
import zipfile
from pathlib import Path

from deploy.doctor.findings import of_death
from deploy.joining.token import ADMITTED, LENGTH, SECRET_BYTES, TAKEN, Token, pin_of
from deploy.ssh.agent import kill, start_module
from mfl_base.errors import RunError
from mfl_base.files import user_folder, write_whole

_CONNECT_TIMEOUT_S = 15.0
_SILENCE_TIMEOUT_S = 120.0
_LOG_TIMEOUT_S = 1.0


def join(token: Token) -> None:
    """Be the token's client until its run ends, with the base station's own version of mflctl."""
    with tempfile.TemporaryDirectory(prefix="mflctl-") as scratch, dial(token) as connection:
        fetch(connection, token, Path(scratch))
        print(f"Joined the run at {token.host}.", file=sys.stderr)
        argv = ["edge_client", str(Path(scratch, "bundle"))]
        client, last = start_module(sys.executable, Path(scratch, "source"), argv), ""
        connection.settimeout(_LOG_TIMEOUT_S)
        try:
            for line in client.stdout or ():
                last = line.decode(errors="replace")
                print(last, end="", file=sys.stderr)
                try:
                    connection.sendall(line)
                except OSError:
                    connection.close()  # The log stays here from now on; the client goes on.
            status = client.wait()
        finally:
            kill(client)
    if status:
        raise RunError(of_death("client", "The client", status, [last]).text)


def dial(token: Token) -> ssl.SSLSocket:
    """Connect to the one certificate that the token pins. No clock or authority has a say."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    place = f"{token.host}, port {token.port}"
    try:
        with socket.create_connection((token.host, token.port), _CONNECT_TIMEOUT_S) as plain:
            connection = context.wrap_socket(plain)
    except OSError as error:
        raise RunError(
            f"Cannot reach the base station at {place} ({error.strerror or error}). Check that the "
            "run is still going, and that its firewall lets this port and the broker's through."
        ) from None
    if not hmac.compare_digest(pin_of(connection.getpeercert(binary_form=True) or b""), token.pin):
        connection.close()
        raise RunError(
            f"The certificate at {place} is not the one in the token, so nothing was sent. "
            "Each run and each resumption prints new tokens."
        )
    return connection


def fetch(connection: ssl.SSLSocket, token: Token, folder: Path) -> None:
    """Unpack `source` and `bundle` into `folder`."""
    greeting = token.secret + _device_key()
    connection.settimeout(_SILENCE_TIMEOUT_S)
    with contextlib.suppress(ConnectionError, TimeoutError, ssl.SSLError, zipfile.BadZipFile):
        connection.sendall(greeting)
        with connection.makefile("rb") as incoming:
            verdict, length = incoming.read(1), incoming.read(LENGTH.size)
            if verdict == TAKEN:
                raise RunError("Another device has joined with this token. Each needs its own.")
            if verdict not in (ADMITTED, b""):
                raise RunError("The base station does not know this token. Copy it again.")
            archive = incoming.read(int.from_bytes(length))
        with zipfile.ZipFile(io.BytesIO(archive)) as files:
            files.extractall(folder)
        return
    raise RunError("The connection to the base station broke. Run the same command again.")


def _device_key() -> bytes:
    """Return what tells this device from another with the same token, also after a reboot."""
    path = user_folder("state") / "device-key"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        write_whole(path, secrets.token_bytes(SECRET_BYTES), private=True, durable=True)
    return path.read_bytes()
