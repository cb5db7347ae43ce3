"""Runs the base station here, and clients on the inventory's devices beside emulated ones."""

import contextlib
import json
import shutil
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from bs_server import records
from deploy.process.backend import ProcessBackend
from deploy.site import Site
from deploy.ssh.progress import say
from mfl_base.errors import InputError, RunError
from mfl_base.files import write_whole

if TYPE_CHECKING:
    from deploy.broker.local import Broker
    from deploy.experiment import Experiment
    from deploy.joining.door import Door
    from deploy.launch import Launch
    from deploy.ssh.board import Board
    from deploy.ssh.inventory import Entry
    from deploy.ssh.keeper import Keeper
    from edge_client.plan import Device

_STATES_FILE = "boards.json"


class SshBackend(ProcessBackend):
    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self._entries: list[Entry] = []
        self._boards: list[Board] = []
        """Those that still take part."""
        self._keepers: list[Keeper] = []
        self._door: Door | None = None
        self._absent: list[str] = []
        self._allow_missing, self._rounds_bytes = False, 0
        self._states: dict[str, str] = {}
        self._lock = threading.Lock()

    @classmethod
    def obstacle(cls, experiment: "Experiment") -> str | None:
        if not experiment.deploy.inventory:
            raise InputError("The ssh backend needs a list of boards: --inventory FILE.")
        return None if shutil.which("ssh") else "there is no `ssh`. Install OpenSSH's client."

    def devices(self, experiment: "Experiment") -> "list[Device]":
        from deploy.ssh.board import Board
        from deploy.ssh.inventory import load_inventory

        entries = self._entries = load_inventory(Path(experiment.deploy.inventory or ""))
        wanted = experiment.clients if "clients" in experiment.model_fields_set else len(entries)
        if wanted < len(entries):
            raise InputError(
                f"clients is {wanted}, but the inventory lists {len(entries)} devices. Leave "
                "clients out, or take devices out of the inventory."
            )
        emulated = self.local_devices(experiment, wanted - len(entries))
        for name in {each.name for each in emulated} & {each.name.lower() for each in entries}:
            raise InputError(f"An emulated client is called {name}. Rename that device.")
        self._allow_missing = experiment.station.allow_missing
        self._boards = [
            Board(entry, self.site.state_folder, self._logger(entry.name))
            for entry in entries
            if entry.ssh
        ]
        self._on_each(self._check)
        models = {board.name: board.facts["model"] for board in self._boards}
        return [entry.device(models.get(entry.name, "")) for entry in entries] + emulated

    def start(self, launch: "Launch") -> None:
        from deploy.ssh.addresses import station_addresses
        from deploy.ssh.keeper import Keeper
        from deploy.ssh.wheels import Wheelhouse

        callers = [board.facts["caller"] for board in self._boards]
        listen_host, dial_host = station_addresses(self._entries, callers)
        house = Wheelhouse(launch.experiment, self.site.state_folder)
        self._on_each(lambda board: board.install(house))
        broker = self.start_broker(launch, listen_host)
        accesses = {entry.name: broker.access(entry.name, remote=True) for entry in self._entries}
        if broker.kind != "own":
            accesses = {k: v.model_copy(update={"host": dial_host}) for k, v in accesses.items()}
        keepers = {
            board: Keeper(board, launch, house, accesses[board.name], self._note_state)
            for board in self._boards
        }
        self._on_each(lambda board: keepers[board].make_ready(self.notes.append))
        if len(self._absent) == len(launch.devices):
            raise RunError("\n".join(["None of the boards can take part.", *self.notes]))
        if joining := [entry.name for entry in self._entries if not entry.ssh]:
            bundles = {
                name: launch.client_bundle(launch.names.index(name), accesses[name])
                for name in joining
            }
            self._open_door(launch, bundles, house.source_files, listen_host, dial_host)
        self._rounds_bytes = (self.site.folder / records.ROUNDS).stat().st_size
        self._start_everyone(launch, broker, [keepers[board] for board in self._boards])

    def poll(self) -> int | None:
        """A client that cannot even start fails the run now, not when the station tires."""
        code = super().poll()
        failed = [f"{each.board.name}: {each.failure}" for each in self._keepers if each.failure]
        if code is None and failed and not self._allow_missing:
            begun = (self.site.folder / records.ROUNDS).stat().st_size != self._rounds_bytes
            if not begun:
                raise RunError("\n".join([*failed, f"See {self.site.folder / records.LOGS}."]))
        return code

    def interrupt(self) -> None:
        for keeper in self._keepers:
            keeper.stop()
        super().interrupt()

    def parts(self) -> dict[str, str]:
        path = self.site.state_folder / _STATES_FILE
        states: dict[str, str] = json.loads(path.read_bytes()) if path.exists() else {}
        return super().parts() | (
            states if self.site.supervised else dict.fromkeys(states, "ended")
        )

    def down(self) -> None:
        """In another process this ends the recorded ssh commands, and with them the clients."""
        for keeper in self._keepers:
            keeper.stop()
        if self._boards:
            from deploy.ssh.board import Board, on_each

            on_each(self._boards, Board.close)
        for keeper in self._keepers:
            keeper.join()
        if self._door:
            self._door.close()
        super().down()

    def _check(self, board: "Board") -> None:
        self._note_state(board.name, "being set up")
        for warning in board.check():
            say(f"{board.name}: {warning}")

    def _start_everyone(self, launch: "Launch", broker: "Broker", keepers: "list[Keeper]") -> None:
        self._keepers = keepers
        for keeper in keepers:
            keeper.start()
        emulated = range(len(self._entries), len(launch.devices))
        self.start_local(launch, broker, emulated, self._absent)

    def _open_door(
        self,
        launch: "Launch",
        bundles: dict[str, Path],
        source_files: dict[str, bytes],
        listen_host: str,
        dial_host: str,
    ) -> None:
        from deploy.joining.door import Door
        from mfl_base.units import with_prefix

        port = launch.experiment.broker.port
        address = listen_host, port and port + 1
        self._door = Door(address, bundles, source_files, self._logger, self._note_state)
        wait = with_prefix(launch.experiment.station.join_timeout_s, "s")
        say(f"Run each command on its device within {wait} (station.join_timeout_s):")
        for name, token in self._door.tokens(dial_host).items():
            path = self.site.state_folder / f"{name}.token"
            write_whole(path, f"{token}\n", private=True)
            self._note_state(name, f"yet to join, with the token in {path}")
            say(f"  {name}:  echo {token} | mflctl join")

    def _on_each(self, work: "Callable[[Board], None]") -> None:
        """Boards on which `work` fails are left out if the user allows that."""
        from deploy.ssh.board import Board, on_each

        _, errors = on_each(self._boards, work)
        lines = [f"{board.name} ({board.entry.ssh}): {error}" for board, error in errors.items()]
        if errors and not self._allow_missing:
            way_out = "To start without such boards, add --set station.allow_missing=true."
            raise RunError("\n".join([*lines, way_out]))
        for (board, error), line in zip(errors.items(), lines, strict=True):
            self.notes.append(f"Started without {line}")
            board.log(f"Left out of the run. {error}")
            self._note_state(board.name, "left out")
            self._boards.remove(board)
            self._absent.append(board.name)
        on_each(list(errors), Board.close)

    def _logger(self, name: str) -> Callable[[str], None]:
        path = self.log_path(name)

        def log(line: str) -> None:
            # A full disk is the station's to report.
            with contextlib.suppress(OSError), path.open("ab") as file:
                file.write(f"{line}\n".encode(errors="replace"))

        return log

    def _note_state(self, name: str, state: str) -> None:
        self._logger(name)(f"{time.strftime('%Y-%m-%d %H:%M:%S')} base station: {name} is {state}")
        with self._lock, contextlib.suppress(OSError):
            self._states[name] = state
            write_whole(self.site.state_folder / _STATES_FILE, json.dumps(self._states))
