"""Builds and parses the versioned topics, and says who may use which.

    mfl/1/RUN/beacon        station to all     the station is alive, or the run is over
    mfl/1/RUN/model/INDEX   station to holders a submodel, in chunks
    mfl/1/RUN/to/CLIENT     station to one     welcome, grant, acknowledgement, a missed submodel
    mfl/1/RUN/from/CLIENT   one to station     hello, pulse, update, failure, goodbye (the will)

Everything goes with QoS 1 and nothing is retained: the beacon repeats. A client sends on one
topic only, so its messages keep their order and the broker vouches for the sender.
"""

import re
from dataclasses import dataclass

ROOT = "mfl/1"
QOS = 1
NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$"


def checked_name(name: str) -> str:
    if not re.fullmatch(NAME_PATTERN, name):
        raise ValueError(
            f"'{name}' cannot be a name: use up to 63 letters, digits, dots, dashes and underscores"
        )
    return name


@dataclass(frozen=True)
class Rights:
    """The topic filters that one account may subscribe and publish to."""

    read: tuple[str, ...]
    write: tuple[str, ...]


class Topics:
    def __init__(self, run_id: str) -> None:
        self._root = f"{ROOT}/{checked_name(run_id)}"
        self.beacon = f"{self._root}/beacon"
        self.from_anyone = f"{self._root}/from/+"

    def model(self, modality_index: int) -> str:
        return f"{self._root}/model/{modality_index}"

    def to_client(self, name: str) -> str:
        return f"{self._root}/to/{checked_name(name)}"

    def from_client(self, name: str) -> str:
        return f"{self._root}/from/{checked_name(name)}"

    def sender(self, topic: str) -> str:
        return topic.removeprefix(f"{self._root}/from/")

    def station_rights(self) -> Rights:
        writes = (self.beacon, f"{self._root}/model/+", f"{self._root}/to/+")
        return Rights(read=(self.from_anyone,), write=writes)

    def client_rights(self, name: str) -> Rights:
        reads = (self.beacon, f"{self._root}/model/+", self.to_client(name))
        return Rights(read=reads, write=(self.from_client(name),))
