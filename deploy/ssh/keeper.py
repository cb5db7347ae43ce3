"""Keeps one board's client running, through crashes, lost networks and reboots."""

import threading
import time
from collections.abc import Callable
from pathlib import Path

from deploy.doctor.findings import BoardError, of_death
from deploy.launch import Launch
from deploy.ssh.board import Board
from deploy.ssh.wheels import Wheelhouse
from protocol.access import Access

_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.5, 15.0
_SETTLED_S = 60.0


class Keeper:
    def __init__(
        self,
        board: Board,
        launch: Launch,
        house: Wheelhouse,
        access: Access,
        note_state: Callable[[str, str], None],
    ) -> None:
        self.board = board
        self.failure: str | None = None
        """Why the client last ended or could not start, unless it was the network."""
        self._launch, self._house, self._access = launch, house, access
        self._note_state, self._state = note_state, ""
        self._bundle = Path()
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._keep, daemon=True)

    def make_ready(self, note: Callable[[str], None]) -> None:
        access, obstacle = self.board.route(self._access)
        if obstacle:
            note(f"{self.board.name}: {obstacle}, so its traffic goes through ssh.")
        index = self._launch.names.index(self.board.name)
        self._bundle = self._launch.client_bundle(index, access)
        self.board.send_shard(self._bundle)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        """Start the client no more. Closing the board is what ends it."""
        self._stopped.set()

    def join(self) -> None:
        if self._thread.is_alive():
            self._thread.join(timeout=5)

    def _keep(self) -> None:
        board, ready, pause_s = self.board, True, _FIRST_PAUSE_S
        while True:
            started_s = time.monotonic()
            try:
                if not ready:
                    board.connect()
                    board.install(self._house)
                    self.make_ready(board.log)
                self._tell(f"running on {board.entry.ssh}")
                label = f"{self._launch.site.run_id}-{board.name}"
                status, lines = board.run(label, self._bundle, ["edge_client"])
                if status == 0 or self._stopped.is_set():
                    self._tell("done")
                    return
                self.failure = str(of_death("client", "Its client", status, lines))
                self._tell(f"down, and will be started again. {self.failure}")
            except (BoardError, OSError) as error:
                if not isinstance(error, BoardError) or error.finding.check != "ssh":
                    self.failure = str(error)
                self._tell(f"out of reach, and will be tried again. {error}")
            if time.monotonic() - started_s > _SETTLED_S:
                pause_s = _FIRST_PAUSE_S
            if self._stopped.wait(pause_s):
                return
            ready, pause_s = False, min(2 * pause_s, _LONGEST_PAUSE_S)

    def _tell(self, state: str) -> None:
        if state != self._state and not self._stopped.is_set():
            self._state = state
            self._note_state(self.board.name, state)
