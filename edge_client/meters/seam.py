"""What a meter is."""

import contextlib
import hashlib
import socket
import uuid
from pathlib import Path

from edge_client.meters.settings import MeterSettings
from mfl_base.errors import InputError
from protocol.device import Covers


class NoSuchMeterError(InputError):
    """The device has no meter of this kind, as opposed to one that cannot be used."""


class Meter:
    """A source of power or energy readings. Override either `watts` or `joules`.

    One thread at a time reads it. A reading that raises makes the energy unknown until the next
    good one. A constructor that cannot find or read the meter raises InputError.
    """

    covers: Covers = "board"
    resolution_s: float = 0.1
    """The shortest window over which its readings mean anything."""

    def __init__(self, settings: MeterSettings) -> None:
        self.settings = settings

    def watts(self) -> float:
        """Return the power now, idle power included."""
        raise NotImplementedError

    def joules(self) -> float:
        """Return a counter that never falls, idle energy included. It may start anywhere."""
        raise NotImplementedError

    def identity(self) -> str:
        """Name the physical meter, so that clients who share it are counted once."""
        which = self.settings.model_dump_json(include={"name", "command", "options"})
        return on_this_host(which)

    def close(self) -> None:
        """Let go of whatever the constructor opened."""


def on_this_host(which: str) -> str:
    """Name a meter of this machine.

    The kernel draws its boot id at random, so containers of one host share it, and boards cloned
    from one image, with one host name and machine id, do not.
    """
    host = ""
    with contextlib.suppress(OSError):
        host = Path("/proc/sys/kernel/random/boot_id").read_text()
    host = host or f"{socket.gethostname()} {uuid.getnode()}"
    return hashlib.sha256(f"{host} {which}".encode(errors="replace")).hexdigest()[:16]
