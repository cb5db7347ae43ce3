"""A station joined to its recorder, from the checkpoint to the summary, under either clock."""

import errno
import logging
import queue
import secrets
import signal
import threading
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from bs_server.plan import Plan
from bs_server.recording.recorder import Recorder
from bs_server.recording.summary_file import amend_summary
from bs_server.records import Live, Status
from bs_server.rounds.reception import Record
from bs_server.rounds.station import Station
from mfl_base.errors import InputError, RunError
from mfl_base.process import BAD_INPUT, DISK_FULL, DISK_FULL_REASON, DONE, FAILED, INTERRUPTED
from mfl_base.signals import on_interrupt
from protocol.messages import MAX_CHUNK_BYTES
from workloads.shard import Shard

if TYPE_CHECKING:
    from workloads.learner import Learner

log = logging.getLogger(__name__)

_LIVE_EVERY_S = 0.25
_BACKLOG_BYTES = 2**26


class Session:
    def __init__(
        self,
        plan: Plan,
        folder: Path,
        learner: "Learner",
        test: Shard,
        clock_s: Callable[[], float],
    ) -> None:
        self._plan, self._learner, self._clock_s = plan, learner, clock_s
        self._recorder = Recorder(plan, folder, learner, test)
        self._station: Station | None = None
        self.signal: int | None = None
        """Set by an interrupt. After SIGTERM the clients stay, for a station that comes back."""
        self._live_s = 0.0
        model_bytes = 4 * sum(layout.size for layout in learner.layouts.values())
        self._backlog = queue.Queue[tuple[list[Record], Live | None] | None](
            min(max(_BACKLOG_BYTES // model_bytes, 1), 64)
        )
        self._writer = None if plan.virtual else threading.Thread(target=self._write, daemon=True)
        self._write_error: Exception | None = None
        self._logged_notes = 0

    def run(self, drive: Callable[[Station], None]) -> int:
        """Call `drive`, which loops while `going()`. Returns the exit status."""
        status: Status = "completed"
        reason, code = None, DONE
        with on_interrupt(lambda number: setattr(self, "signal", number)):
            steps: list[Callable[[], None]] = [lambda: drive(self._open()), self._close]
            for step in steps:
                try:
                    step()
                except Exception as error:
                    if status != "failed":
                        status, (code, reason) = "failed", _explained(error)
                        log.error("%s", reason)
            last = self._recorder.snapshot
            if status != "failed" and not (last and last.round >= self._plan.study.rounds):
                reason = self._recorder.stop_reason
                status, code = ("completed", DONE) if reason else ("interrupted", INTERRUPTED)
            try:
                self._recorder.write_summary(self._station, status, reason)
            except OSError as error:
                return _explained(error)[0]
        return code

    def going(self) -> bool:
        """Pass the station's records on, and say whether the run goes on."""
        assert self._station is not None
        self._hand_over(self._station)
        if self._write_error:
            raise self._write_error
        return not (self._station.done or self.signal or self._recorder.stop_reason)

    def _open(self) -> Station:
        first = self._learner.initial_weights(self._plan.study.seed)
        self._station = Station(
            self._plan,
            self._learner.layouts,
            first,
            secrets.token_hex(6),
            self._clock_s(),
            self._recorder.snapshot,
            2**40 if self._plan.virtual else MAX_CHUNK_BYTES,
        )
        if self._writer:
            self._writer.start()
        return self._station

    def _close(self) -> None:
        if (station := self._station) is None:
            return
        station.stop(self._clock_s(), dismiss=self.signal != signal.SIGTERM)
        self._hand_over(station)
        if self._writer:
            self._backlog.put(None)
            self._writer.join()
        self._recorder.close(station)
        if self._write_error:
            raise self._write_error

    def _hand_over(self, station: Station) -> None:
        live: Live | None = None
        if time.monotonic() >= self._live_s:
            self._live_s = time.monotonic() + _LIVE_EVERY_S
            live = {
                "round": station.round_index,
                "rounds": self._plan.study.rounds,
                "notes": list(station.notes),
                "clients": station.live(),
            }
        for note in station.notes[self._logged_notes :]:
            self._logged_notes += 1
            log.info("%s", note)
        if station.records or live:
            batch = station.records.copy(), live
            station.records.clear()
            if self._writer:
                self._backlog.put(batch)
            else:
                self._record(*batch)

    def _record(self, finished: list[Record], live: Live | None) -> None:
        assert self._station is not None
        for record in finished:
            self._recorder.take(record)
        self._recorder.keep_up(self._station, live)

    def _write(self) -> None:
        for batch in iter(self._backlog.get, None):
            try:
                if not self._write_error:
                    self._record(*batch)
            except Exception as error:
                self._write_error = error


def guarded(folder: Path, work: Callable[[], int]) -> int:
    """Run `work`. If it fails before there is a session to say so, put the cause in the summary."""
    try:
        return work()
    except Exception as error:
        code, reason = _explained(error)
        log.error("%s", reason)
        amend_summary(folder, status="failed", reason=reason)
        return code


def _explained(error: Exception) -> tuple[int, str]:
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return DISK_FULL, DISK_FULL_REASON
    if isinstance(error, InputError | RunError):
        return (BAD_INPUT if isinstance(error, InputError) else FAILED), str(error)
    return FAILED, "The base station failed:\n" + "".join(traceback.format_exception(error))
