"""One container of a run, held by its standard streams: orders in, replies and the log out."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from bs_server import records
from deploy.docker.engine import archive, explained
from deploy.docker.quota import cfs_us
from deploy.site import Site
from edge_client.gate import REPLY_DESCRIPTOR
from mfl_base.errors import InputError

if TYPE_CHECKING:
    from docker import APIClient

RUN_LABEL, PART_LABEL = "mflctl.run", "mflctl.part"
BUNDLE = "/bundle"

# Standard input closes when the supervisor dies, however it dies. A client watches it by itself.
# For the others a subshell does, and keeps asking, as process 1 drops signals until it is ready.
GATED = f'exec "$@" {REPLY_DESCRIPTOR}>&1 >&2'
ON_A_LIFELINE = (
    'exec 3<&0; (read -r _ <&3; while kill 1; do sleep 1; done) & exec "$@" </dev/null 3<&- >&2'
)
_STDOUT = 1
_TAIL_BYTES = 4096


class Ended(Exception):
    """The container ended while a reply was due."""


@dataclass(frozen=True)
class Ending:
    code: int
    out_of_memory: bool


def network_name(site: Site) -> str:
    return f"mflctl-{site.run_id}"


class Container:
    def __init__(self, api: "APIClient", site: Site, name: str) -> None:
        self.name = name
        self._api, self._site, self._id = api, site, f"{network_name(site)}-{name}"
        self._log_path = site.folder / records.LOGS / f"{name}.log"
        self._tail = b""
        self._replies: Iterator[bytes] = iter(())

    def create(
        self,
        image: str,
        shell: str,
        argv: Sequence[str],
        files: Mapping[str, bytes],
        owner: int,
        user: str | None = None,
        environment: Mapping[str, str] | None = None,
        **limits: Any,
    ) -> None:
        """Make it, with `files` in `BUNDLE` for `owner` alone. `limits` go to its host config."""
        api, network = self._api, network_name(self._site)
        limits |= {
            "network_mode": network,
            "cap_drop": ["ALL"],
            "security_opt": ["no-new-privileges", *limits.get("security_opt", ())],
            "log_config": {"type": "json-file", "config": {"max-size": "1m"}},
        }
        endpoints: Any = {network: api.create_endpoint_config(aliases=[self.name])}
        with explained(f"create the container of {self.name}"):
            api.create_container(
                image,
                ["-c", shell, "sh", *argv],
                entrypoint="/bin/sh",
                name=self._id,
                hostname=self.name,
                user=user or f"{owner}:{owner}",
                environment={"HOME": "/tmp", "USER": "mflctl", **(environment or {})},
                labels={RUN_LABEL: self._site.run_id, PART_LABEL: self.name},
                stdin_open=True,
                use_config_proxy=False,
                host_config=api.create_host_config(**limits),
                networking_config=api.create_networking_config(endpoints),
            )
            bundle = {f"{BUNDLE[1:]}/{name}": content for name, content in files.items()}
            api.put_archive(self._id, "/", archive(bundle, private_to=owner))

    def start(self) -> None:
        with explained(f"start {self.name}"):
            streams = dict.fromkeys(("stdin", "stdout", "stderr", "stream"), 1)
            stream: Any = self._api.attach_socket(self._id, streams)
            self._socket = getattr(stream, "_sock", stream)  # its wrapper only reads
            self._replies = self._read(stream)
            self._api.start(self._id)

    def order(self, word: str) -> None:
        with suppress(OSError):  # it has ended, which reading tells
            self._socket.sendall(f"{word}\n".encode())

    def reply(self) -> Any:
        for line in self._replies:
            return json.loads(line)
        raise Ended

    def wait(self) -> Ending:
        """Copy its log until it ends."""
        for _ in self._replies:
            pass
        with explained(f"follow {self.name}"):
            code = self._api.wait(self._id)["StatusCode"]
            return Ending(
                code, code != 0 and self._api.inspect_container(self._id)["State"]["OOMKilled"]
            )

    def limit(self, cores: float | None, memory_mb: int | None = None) -> None:
        """Set its share of a core, or lift that if None, and its memory if given."""
        quota_us, period_us = (-1, None) if cores is None else cfs_us(cores)
        memory = memory_mb and memory_mb * 2**20
        with explained(f"set the limits of {self.name}"):
            self._api.update_container(
                self._id,
                cpu_quota=quota_us,
                cpu_period=period_us,
                mem_limit=memory,
                memswap_limit=memory,
            )

    def signal(self, name: str) -> None:
        with explained(f"signal {self.name}"):
            self._api.kill(self._id, name)

    @property
    def last_words(self) -> str:
        return self._tail.decode(errors="replace").strip().rpartition("\n")[2]

    def check_imports(self) -> None:
        """Explain an end for want of a package, which the user's own machine may well have."""
        if lacking := re.search(r"No module named '[\w.]+'", self._tail.decode(errors="replace")):
            raise InputError(
                f"{lacking[0]} in the containers, which have only what a client needs. "
                "Name its package in deploy.requirements, or use --backend process."
            )

    def log(self, text: bytes) -> None:
        with (
            suppress(OSError),
            self._log_path.open("ab") as file,
        ):  # the station reports a full disk
            file.write(text)

    def _read(self, stream: Any) -> Iterator[bytes]:
        from docker.utils.socket import SocketError, frames_iter

        pending = b""
        with suppress(OSError, SocketError):
            for source, data in frames_iter(stream, tty=False):
                if source == _STDOUT:
                    *lines, pending = (pending + data).split(b"\n")
                    yield from lines
                else:
                    self._tail = (self._tail + data)[-_TAIL_BYTES:]
                    self.log(data)
        stream._response.close()
        self._socket.close()
