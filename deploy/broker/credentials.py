"""A run's accounts: one for the base station and one for each client."""

import secrets
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from protocol.access import Access
from protocol.topics import Rights, Topics

STATION = "@station"
"""No client can have this name: theirs start with a letter or a digit."""
SERVER_NAME = "broker.mflctl.internal"
"""The name in the broker's certificate, whatever address it is dialled at."""


@dataclass(frozen=True)
class Account:
    username: str
    rights: Rights
    password: str = field(default_factory=lambda: secrets.token_hex(16), repr=False)


class Accounts:
    def __init__(self, run_id: str, names: Iterable[str]) -> None:
        topics = Topics(run_id)
        self._by_name: dict[str | None, Account] = {None: Account(STATION, topics.station_rights())}
        self._by_name |= {name: Account(name, topics.client_rights(name)) for name in names}

    def __iter__(self) -> Iterator[Account]:
        return iter(self._by_name.values())

    def __len__(self) -> int:
        return len(self._by_name)

    def access(self, name: str | None, host: str, port: int, ca_pem: str | None = None) -> Access:
        """Let a client, or the station if `name` is None, in; over TLS if `ca_pem` is given."""
        account = self._by_name[name]
        return Access(
            host=host,
            port=port,
            username=account.username,
            password=account.password,
            tls=ca_pem is not None,
            ca_pem=ca_pem,
            server_name=None if ca_pem is None else SERVER_NAME,
        )
