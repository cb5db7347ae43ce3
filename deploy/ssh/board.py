"""One board: connecting to it, setting it up, and running our modules there."""

import base64
import io
import tempfile
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, TypeVar

from deploy import children
from deploy.doctor.findings import BoardError, Finding, of_facts
from deploy.ssh.agent import Facts
from deploy.ssh.inventory import Entry
from deploy.ssh.progress import say
from deploy.ssh.session import Session
from deploy.ssh.wheels import Wheelhouse, file_hash, zipped
from edge_client.plan import SHARD_FILE
from mfl_base.files import files_in
from protocol.access import Access

if TYPE_CHECKING:
    from deploy.experiment import Experiment

Result = TypeVar("Result")

_SLOWEST_BYTES_PER_S = 20e3
_DISK_TIMEOUT_S = 900.0
_LAST_LINES = 20


class Board:
    """One thread works with a board. Another may `close` it, which fails that work."""

    def __init__(self, entry: Entry, state_folder: Path, log: Callable[[str], None]) -> None:
        self.entry, self.name, self.log = entry, entry.name, log
        self.facts: Facts
        self.clock_ahead_s = 0.0
        self._state_folder = state_folder
        self._session: Session | None = None
        self._lock, self._closed = threading.Lock(), False
        self._environment: str | None = None
        self._source = ""
        self._shard_item: str | None = None

    def connect(self, forward: str | None = None) -> None:
        if self._session:
            self._session.close()
        with self._lock:
            if self._closed:
                raise BoardError.of("ssh", "The run is over.", "")
            self._session = Session(self.entry, self._state_folder, forward)
        self.facts = self._ask("facts")
        self.clock_ahead_s = self.facts["clock_s"] - time.time()

    def findings(self) -> list[Finding]:
        found = of_facts(self.facts, install=self.entry.install)
        if self.entry.data and not self._ask("readable", path=self.entry.data):
            text = f"It has no readable file {self.entry.data}."
            fix = "`data` is a path on the board, which starts at its home folder."
            found.append(Finding("data", "problem", text, fix))
        return found

    def check(self) -> list[Finding]:
        """Connect, and return the warnings. A problem is raised."""
        self.connect()
        findings = self.findings()
        for finding in findings:
            if finding.level == "problem":
                raise BoardError(finding)
        return [finding for finding in findings if finding.level == "warning"]

    def install(self, house: Wheelhouse) -> None:
        """See to the packages and our source, sending only what the board lacks."""
        self._source = house.source_item
        self._environment = house.environment_item(self.facts) if self.entry.install else None
        if self._environment and self._ask("missing", items=[self._environment]):
            wheels = house.wheels(self.facts)
            lacking = self._ask("missing", items=list(wheels))
            size_mb = sum(wheels[item].stat().st_size for item in lacking) / 1e6
            say(f"{self.name}: installing {size_mb:.0f} MB of packages; later runs reuse them.")
            for item in lacking:
                with wheels[item].open("rb") as file:
                    self._put(item, file, unpack=True)
            self._ask("keep", timeout_s=_DISK_TIMEOUT_S)
            details = {"item": self._environment, "wheels": list(wheels)}
            self._ask("make_environment", timeout_s=_DISK_TIMEOUT_S, **details)
            self._ask("keep", timeout_s=_DISK_TIMEOUT_S)
        if self._ask("missing", items=[self._source]):
            self._put(self._source, io.BytesIO(zipped(house.source_files)), unpack=True)
            self._ask("keep", timeout_s=_DISK_TIMEOUT_S)

    def send_shard(self, bundle: Path) -> None:
        shard = bundle / SHARD_FILE
        self._shard_item = f"shards/{file_hash(shard)}" if shard.exists() else None
        if self._shard_item and self._ask("missing", items=[self._shard_item]):
            with shard.open("rb") as file:
                self._put(self._shard_item, file, unpack=False)
            self._ask("keep", timeout_s=_DISK_TIMEOUT_S)

    def route(self, access: Access) -> tuple[Access, str]:
        """Return a way to the broker, and why it is a tunnel if it is one."""
        obstacle = self._ask("dial", host=access.host, port=access.port)
        if not obstacle:
            return access, ""
        obstacle = f"It cannot dial the broker at {access.host}, port {access.port} ({obstacle})"
        near = {"host": "127.0.0.1", "port": self._ask("free_port")}
        self.connect(f"{near['host']}:{near['port']}:[{access.host}]:{access.port}")
        if self._ask("dial", **near):
            raise BoardError.of(
                "broker",
                f"{obstacle}, and its sshd allows no tunnel.",
                "Set broker.port and open that port in this machine's firewall, or set "
                "`AllowTcpForwarding yes` in the board's sshd_config.",
            )
        name = {"server_name": access.server_name or access.host}
        return access.model_copy(update=near | name), obstacle

    def run(
        self,
        label: str,
        bundle: Path,
        argv: Sequence[str],
        timeout_s: float = threading.TIMEOUT_MAX,
    ) -> tuple[int, list[str]]:
        """Run `python -m argv[0] BUNDLE argv[1:]`, and return its status and last lines."""
        lines: deque[str] = deque(maxlen=_LAST_LINES)

        def log(line: str) -> None:
            lines.append(line)
            self.log(line)

        files = files_in(bundle, leave_out=SHARD_FILE)
        status = self._ask(
            "run",
            log=log,
            timeout_s=timeout_s,
            label=label,
            environment=self._environment,
            source=self._source,
            argv=list(argv),
            files={name: base64.b64encode(content).decode() for name, content in files.items()},
            links={SHARD_FILE: self._shard_item} if self._shard_item else {},
        )
        return status, list(lines)

    def close(self) -> None:
        with self._lock:
            self._closed = True
        if self._session:
            self._session.close()

    def _put(self, item: str, file: IO[bytes], *, unpack: bool) -> None:
        size = file.seek(0, io.SEEK_END)
        file.seek(0)
        self.log(f"Sending {item} ({size:,} bytes)")
        timeout_s = _DISK_TIMEOUT_S + size / _SLOWEST_BYTES_PER_S
        self._ask("put", payload=file, timeout_s=timeout_s, item=item, size=size, unpack=unpack)

    def _ask(self, do: str, **arguments: Any) -> Any:
        assert self._session is not None
        return self._session.ask(do, **arguments)


def on_each(
    boards: Sequence[Board], work: Callable[[Board], Result]
) -> tuple[dict[Board, Result], dict[Board, BoardError]]:
    """Work on all boards at once. Unlike a pool's, these threads do not hold up Ctrl-C."""
    outcomes: dict[Board, Result | Exception] = {}

    def attempt(board: Board) -> None:
        try:
            outcomes[board] = work(board)
        except Exception as error:
            outcomes[board] = error

    threads = [threading.Thread(target=attempt, args=[each], daemon=True) for each in boards]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    results, errors = {}, {}
    for board in boards:
        if isinstance(outcome := outcomes[board], BoardError):
            errors[board] = outcome
        elif isinstance(outcome, Exception):
            raise outcome
        else:
            results[board] = outcome
    return results, errors


@contextmanager
def visiting(
    entries: Sequence[Entry], experiment: "Experiment"
) -> Iterator[tuple[list[Board], Wheelhouse]]:
    """Yield the boards that have an ssh destination, not yet connected, for work outside a run."""
    with tempfile.TemporaryDirectory() as scratch:
        boards = [Board(entry, Path(scratch), lambda _: None) for entry in entries if entry.ssh]
        try:
            yield boards, Wheelhouse(experiment, Path(scratch))
        finally:
            on_each(boards, Board.close)
            children.stop(Path(scratch))
