"""Evaluates finished rounds, and writes the run folder."""

import json
import math
import time
from pathlib import Path
from typing import TYPE_CHECKING

from safetensors.numpy import save

from bs_server import records
from bs_server.plan import Plan
from bs_server.recording.ledger import Ledger, Saved
from bs_server.recording.stopping import StopRules
from bs_server.recording.summary_file import read_summary
from bs_server.recording.totals import Totals
from bs_server.records import Live, PowerRow, RoundRow, Status
from bs_server.rounds.model import weights_in
from bs_server.rounds.reception import Reading, Record, Rejection
from bs_server.rounds.round import FinishedRound, Snapshot
from bs_server.rounds.station import Station
from mfl_base.cpu import CpuSeconds, cpu_load, cpu_seconds
from mfl_base.files import write_json, write_whole
from workloads.settings import FUSED
from workloads.shard import Shard

if TYPE_CHECKING:
    from workloads.learner import Learner

_COMMIT_SHARE = 0.03
"""Commits take at most this share of the time, so quick rounds are committed several at once."""
_SUMMARY_SHARE = 0.005
_LONGEST_REST_S = 5.0
_SUMMARY_EVERY_S = 1.0


class Recorder:
    def __init__(self, plan: Plan, folder: Path, learner: "Learner", test: Shard) -> None:
        self._plan, self._folder, self._learner, self._test = plan, folder, learner, test
        self._ledger, self._totals = Ledger(folder), Totals(plan)
        self._rules = StopRules(plan.study.stop)
        self.stop_reason: str | None = None
        self.snapshot: Snapshot | None = None
        """That of the last round recorded."""
        self._uncommitted = False
        self._commit_s = self._summary_s = -math.inf
        self._first_cpu_s: CpuSeconds | None = None
        self._round_ended_s: float | None = None
        self._earlier = read_summary(folder) if (folder / records.SUMMARY).exists() else None
        self._started_s = time.monotonic()
        if saved := self._ledger.recover():
            self.snapshot = saved.snapshot
            self._totals.beyond_rows |= saved.totals
            self._totals.add_clients(self._ledger.rows(records.CLIENTS))
            for row in self._ledger.rows(records.ROUNDS):
                self._totals.add_round(row)
                self.stop_reason = self._rules.reason(row)

    def take(self, record: Record) -> None:
        if self.stop_reason:
            return
        if isinstance(record, FinishedRound):
            self._take_round(record)
        elif isinstance(record, Rejection):
            self._ledger.add(records.REJECTIONS, record.row)
            self._uncommitted = True
        else:
            self._take_reading(record)

    def keep_up(self, station: Station, live: Live | None) -> None:
        """Write whatever is due."""
        if self._uncommitted and time.monotonic() >= self._commit_s:
            self._commit()
        if live:
            write_whole(self._folder / records.LIVE, json.dumps(live, allow_nan=False))
        now_s = time.monotonic()
        if station.limits and not self._uncommitted and now_s >= self._summary_s:
            self.write_summary(station, "running", None)
            self._summary_s = max(_rested_s(now_s, _SUMMARY_SHARE), now_s + _SUMMARY_EVERY_S)

    def close(self, station: Station) -> None:
        """Write the last rows, the model and the profiles."""
        (self._folder / records.LIVE).unlink(missing_ok=True)
        if self.snapshot is None:
            return
        self._commit()
        weights = weights_in(self.snapshot.arrays, self._learner.layouts)
        scores = self._learner.evaluate(weights, self._test)
        if scores.accuracy.get(FUSED) is not None:
            self._totals.accuracy, self._totals.loss = scores.accuracy, _finite(scores.loss)
        write_whole(self._folder / records.MODEL, save(self._learner.named_tensors(weights)))
        if not self._plan.virtual:
            (self._folder / records.PROFILES).mkdir(exist_ok=True)
            for index, name in enumerate(self._plan.names):
                if index in station.costs.profiles:
                    profile = station.costs.profile(index).model_dump(mode="json") | {"name": name}
                    write_json(self._folder / records.PROFILES / f"{name}.json", profile)

    def _take_round(self, finished: FinishedRound) -> None:
        study, index, last = self._plan.study, finished.snapshot.round, self._totals.last
        accuracy, loss = None, None
        if index % study.station.evaluate_every == 0 or index == study.rounds:
            weights = weights_in(finished.snapshot.arrays, self._learner.layouts)
            scores = self._learner.evaluate(weights, self._test)
            accuracy, loss = dict(scores.accuracy), _finite(scores.loss)
        idle_j = self._totals.add_beyond_rows(finished)
        active_j = sum((row["compute_j"] or 0) + (row["radio_j"] or 0) for row in finished.clients)
        energy_j = active_j + (idle_j or 0.0)
        row: RoundRow = {
            "round": index,
            "round_s": finished.round_s,
            "solve_s": finished.solve_s,
            "deadline_s": finished.deadline_s,
            "scheduled": len(finished.clients),
            "arrived": sum(row["outcome"] == "ok" for row in finished.clients),
            "accuracy": accuracy.pop(FUSED) if accuracy else None,
            "loss": loss,
            "accuracy_by_modality": accuracy,
            "download_bits": finished.download_bits,
            "download_s": finished.download_s,
            "energy_j": energy_j,
            "idle_j": idle_j,
            "elapsed_s": (last["elapsed_s"] if last else 0.0) + finished.round_s,
            "total_energy_j": (last["total_energy_j"] if last else 0.0) + energy_j,
        }
        for each in finished.clients:
            self._ledger.add(records.CLIENTS, each)
        self._ledger.add(records.ROUNDS, row)
        self._totals.add_clients(finished.clients)
        self._totals.add_round(row)
        self._round_ended_s = finished.started_s + finished.round_s
        self.snapshot, self._uncommitted = finished.snapshot, True
        self.stop_reason = self._rules.reason(row)

    def _take_reading(self, reading: Reading) -> None:
        self._totals.add_reading(reading)
        if self._totals.last and self._round_ended_s is not None:
            telemetry = reading.telemetry
            row: PowerRow = {
                "client": reading.client,
                "elapsed_s": self._totals.last["elapsed_s"]
                + reading.received_s
                - self._round_ended_s,
                "power_w": telemetry.power_w,
                "cpu_load": telemetry.cpu_load,
                "temperature_c": telemetry.temperature_c,
                "throttled": telemetry.throttled,
            }
            self._ledger.add(records.POWER, row)

    def _commit(self) -> None:
        if self.snapshot:
            started_s = time.monotonic()
            self._ledger.commit(Saved(self.snapshot, self._totals.beyond_rows))
            self._uncommitted, self._commit_s = False, _rested_s(started_s, _COMMIT_SHARE)

    def write_summary(self, station: Station | None, status: Status, reason: str | None) -> None:
        known = (station.notes, station.limits, station.costs, self._host_load()) if station else ()
        summary = self._totals.summary(status, reason, *known)
        summary["wall_s"] = time.monotonic() - self._started_s
        if earlier := self._earlier:
            summary["wall_s"] += earlier["wall_s"]
            summary["launch_s"] = earlier["launch_s"]
            summary["notes"] = earlier["notes"] + summary["notes"]
        write_json(self._folder / records.SUMMARY, summary)

    def _host_load(self) -> float | None:
        """Return the share of all cores that was busy since the first round began."""
        now = cpu_seconds()
        self._first_cpu_s = self._first_cpu_s or now
        return cpu_load(self._first_cpu_s, now, least_s=0.5)


def _rested_s(started_s: float, share: float) -> float:
    """Return when a chore that has just ended may run again, to take only `share` of the time."""
    now_s = time.monotonic()
    return now_s + min((now_s - started_s) / share, _LONGEST_REST_S)


def _finite(value: float | None) -> float | None:
    return value if value is not None and math.isfinite(value) else None
