"""Limits a client's uplink in the Linux kernel, with a token bucket on its way to the broker."""

import contextlib
import errno
import socket
from collections.abc import Iterator

from mfl_base.errors import InputError, RunError

_HANDLE = 0x6D66 << 16
_ROOT = 0xFFFFFFFF
_IFF_LOOPBACK = 0x8
_UNLIMITED_BYTES_PER_S = 4e9  # tbf's rate is a 32-bit number
_QUEUE_BYTES = 2**26  # deep enough that TCP is slowed and loses nothing
_BURST_S = 250e-6
_ETHERNET_BYTES, _TCP_BYTES = 14, 32
_INSTEAD = 'Or set radio.shaping = "client".'


class KernelShaper:
    """Shapes everything that leaves by that interface, so it suits a container's own network."""

    def __init__(self, broker_host: str, broker_port: int) -> None:
        try:
            from pyroute2 import IPRoute
        except ImportError:
            raise InputError(
                f"Kernel shaping needs Linux and: pip install 'mflctl[shaping]'. {_INSTEAD}"
            ) from None
        with _explained(), contextlib.ExitStack() as undo:
            family, *_, address = socket.getaddrinfo(
                broker_host, broker_port, type=socket.SOCK_STREAM
            )[0]
            self._netlink = undo.enter_context(IPRoute())
            (route,) = self._netlink.route("get", dst=address[0])
            self._index = route.get_attr("RTA_OIF")
            (link,) = self._netlink.link("get", index=self._index)
            self.interface: str = link.get_attr("IFLA_IFNAME")
            if link["flags"] & _IFF_LOOPBACK:
                raise InputError(
                    "Kernel shaping needs a network interface for each client, but the broker at "
                    f"{broker_host} is reached over loopback, which every program here shares. "
                    f"Use --backend docker. {_INSTEAD}"
                )
            for queue in self._netlink.get_qdiscs(self._index):
                if queue["parent"] == _ROOT and queue["handle"] not in (0, _HANDLE):
                    raise InputError(
                        f"{self.interface} already has traffic control set up, which kernel shaping"
                        f" would erase. Run: tc qdisc del dev {self.interface} root. {_INSTEAD}"
                    )
            mtu = link.get_attr("IFLA_MTU")
            self._frame_bytes = mtu + _ETHERNET_BYTES
            self._payload_bytes = mtu - _TCP_BYTES - (40 if family == socket.AF_INET6 else 20)
            self._open = True
            self.set_rate(None)
            undo.pop_all()

    def set_rate(self, rate_bps: float | None) -> None:
        """Let TCP's payload flow at this rate, with headers on top; None lifts the limit."""
        bytes_per_s = _UNLIMITED_BYTES_PER_S
        if rate_bps is not None:
            framed = rate_bps / 8 * self._frame_bytes / self._payload_bytes
            bytes_per_s = min(max(framed, 100), bytes_per_s)
        with _explained():
            # Replaced in place, since deleting the queue would drop the packets in it.
            self._netlink.tc(
                "replace",
                "tbf",
                self._index,
                _HANDLE,
                rate=round(bytes_per_s),
                burst=round(self._frame_bytes + 64 + bytes_per_s * _BURST_S),
                limit=_QUEUE_BYTES,
            )

    def close(self) -> None:
        """Give the interface its default queue back. It is safe to repeat."""
        if self._open:
            self._open = False
            with contextlib.suppress(RunError), _explained(), self._netlink:
                self._netlink.tc("del", index=self._index, handle=_HANDLE, parent=_ROOT)


@contextlib.contextmanager
def _explained() -> Iterator[None]:
    from pyroute2 import NetlinkError

    try:
        yield
    except NetlinkError as error:
        if error.code == errno.EPERM:
            raise InputError(
                f"Kernel shaping needs the NET_ADMIN capability, and it is missing. {_INSTEAD}"
            ) from None
        hint = " Load its module: sudo modprobe sch_tbf." if error.code == errno.ENOENT else ""
        raise RunError(f"The kernel refused to shape: {error.args[1]}.{hint} {_INSTEAD}") from None
    except OSError as error:
        raise RunError(f"Cannot find the way to the broker, to shape it: {error}.") from None
