"""How far a run has come, kept up to date from its folder."""

import contextlib
import json
from collections import deque
from pathlib import Path
from typing import Any

from bs_server import records
from mfl_base.units import with_prefix
from mflctl.display.text import duration, percent
from mflctl.runs import parse_rows, whole_lines

_LOOKS_IN_PACE = 100


class Progress:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.live: records.Live | None = None
        self.last: records.RoundRow | None = None
        self.accuracy: float | None = None
        self._offset = 0
        self._last_line = b""
        self._pace: deque[tuple[float, int]] = deque(maxlen=_LOOKS_IN_PACE)
        self._notes_told: set[str] = set()

    @property
    def done(self) -> int:
        return self.last["round"] if self.last else 0

    def follow(self, now_s: float) -> list[records.RoundRow]:
        """Catch up with the folder, and return the rounds that are new."""
        self.live = self._read(records.LIVE) or self.live
        rows = self._new_rows()
        for row in rows:
            self.last = row
            self.accuracy = self.accuracy if row["accuracy"] is None else row["accuracy"]
        if rows:
            self._pace.append((now_s, self.done))
        return rows

    def forget_pace(self) -> None:
        self._pace.clear()

    def forget_notes(self) -> None:
        """Take those of a resumed run's earlier part as told."""
        self._notes_told.update(self._summary_notes())

    def new_notes(self, *, ended: bool = False) -> list[str]:
        notes = list(self.live["notes"]) if self.live else []
        if ended:
            notes += self._summary_notes()
        new = [note for note in dict.fromkeys(notes) if note not in self._notes_told]
        self._notes_told.update(new)
        return new

    def phrases(self) -> list[str]:
        """Say where the run stands, most important first."""
        if not self.last:
            clients = self.live["clients"] if self.live else []
            joined = sum(client["state"] != "absent" for client in clients)
            if self.live and self.live["round"]:
                return [f"Round 1/{self.live['rounds']} has begun"]
            return [f"{joined} of {len(clients)} clients have joined"]
        phrases = [f"Round {self.done}" + (f"/{self.live['rounds']}" if self.live else "")]
        if self.accuracy is not None:
            phrases.append(f"accuracy {percent(self.accuracy)}")
        if (left_s := self._left_s()) is not None:
            phrases.append(f"about {duration(max(round(left_s), 1))} left")
        phrases.append(f"{self.last['arrived']}/{self.last['scheduled']} arrived")
        return [*phrases, f"{with_prefix(self.last['total_energy_j'], 'J')} so far"]

    def _summary_notes(self) -> list[str]:
        return list((self._read(records.SUMMARY) or {}).get("notes", []))

    def _left_s(self) -> float | None:
        if not self.live or len(self._pace) < 2:
            return None
        (first_s, first), (last_s, last) = self._pace[0], self._pace[-1]
        to_go = self.live["rounds"] - last
        return to_go * (last_s - first_s) / (last - first) if last > first and to_go > 0 else None

    def _read(self, name: str) -> Any:
        with contextlib.suppress(OSError, ValueError):
            return json.loads((self.folder / name).read_bytes())
        return None

    def _new_rows(self) -> list[records.RoundRow]:
        try:
            with (self.folder / records.ROUNDS).open("rb") as file:
                file.seek(self._offset - len(self._last_line))
                if file.read(len(self._last_line)) != self._last_line:
                    # Resuming cuts the file back to the checkpoint.
                    self._offset, self._last_line = file.seek(0), b""
                    self.forget_pace()
                lines = whole_lines(file.read())
        except FileNotFoundError:
            return []
        if lines:
            self._offset += len(lines)
            self._last_line = lines[lines.rfind(b"\n", 0, -1) + 1 :]
        return parse_rows(lines)
