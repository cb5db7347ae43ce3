"""Which one address of this machine the devices are to dial."""

import ipaddress
import socket
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

import psutil

from deploy.broker.local import LOOPBACK
from deploy.ssh.inventory import Entry
from mfl_base.errors import InputError


def station_addresses(entries: Sequence[Entry], callers: Iterable[str]) -> tuple[str, str]:
    """Return the address to listen on and the one to dial. `callers` is how boards see us.

    The two differ where the inventory names a router that forwards ports to this machine.
    Boards that see none of our addresses get a tunnel, for which loopback is enough.
    """
    own = _own_addresses()
    if named := next((entry.station for entry in entries if entry.station), None):
        try:
            found = [str(each[4][0]) for each in socket.getaddrinfo(named, None)]
        except OSError:
            raise InputError(f"The inventory's station, {named}, is no known host.") from None
        mine = [address for address in found if address in own]
        return (mine[0], mine[0]) if mine else (_outward(own), named)
    seen = Counter(address for address in callers if address in own and not _is_loopback(address))
    if seen:
        address = seen.most_common(1)[0][0]
    else:
        address = LOOPBACK if all(entry.ssh for entry in entries) else _outward(own)
    return address, address


def _own_addresses() -> dict[str, str]:
    """Return the interface of each. A link-local IPv6 address means nothing to another host."""
    return {
        each.address: interface
        for interface, addresses in psutil.net_if_addrs().items()
        for each in addresses
        if each.family in (socket.AF_INET, socket.AF_INET6) and not each.address.startswith("fe80")
    }


def _is_loopback(address: str) -> bool:
    return ipaddress.ip_address(address).is_loopback


def _outward(own: dict[str, str]) -> str:
    choices = [address for address in own if "." in address and not _is_loopback(address)]
    table = Path("/proc/net/route")
    routes = [line.split() for line in table.read_text().splitlines()] if table.exists() else []
    default = [route[0] for route in routes if route[1] == "00000000"][:1]
    likely = [address for address in choices if own[address] in default] or choices
    if len(likely) != 1:
        raise InputError(
            "Devices that join need this machine's address. Write it at the top of the inventory, "
            f'as station = "...". It has: {", ".join(choices) or "none"}.'
        )
    return likely[0]
