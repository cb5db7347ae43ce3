"""One round's grants and their fates.

A round is open until every grant has an outcome or the deadline passes. It then waits a little for
the reports of late clients, whose energy counts, while the next round already runs.
"""

import math
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from bs_server.aggregation import Update as Contribution
from bs_server.records import ClientRow, Outcome
from bs_server.rounds.award import Award
from bs_server.rounds.costs import Costs
from bs_server.rounds.model import Arrays
from bs_server.rounds.scheduler import Schedule, Scheduler
from bs_server.rounds.spool import Spool
from bs_server.uplink import Floats
from protocol.device import Covers, EnergySource
from protocol.messages import Update
from protocol.tensors import FULL_PRECISION, BadMessage

REPORT_GRACE_S = 2.0


@dataclass(frozen=True)
class Snapshot:
    """All that outlives a round, from which a station can go on."""

    round: int
    arrays: Arrays
    facts: dict[str, Any]


@dataclass(frozen=True)
class FinishedRound:
    snapshot: Snapshot
    started_s: float
    round_s: float
    solve_s: float
    deadline_s: float | None
    download_bits: int
    download_s: float
    idle_w: Floats
    """By client; NaN where unknown, as for one that was gone when the round closed."""
    clients: list[ClientRow]
    core_wait_s: float
    watched_s: float
    """The computing time of those who can tell how much of it they waited for a core."""


class Round:
    def __init__(
        self,
        index: int,
        started_s: float,
        schedule: Schedule,
        download: tuple[int, float],
        scheduler: Scheduler,
        costs: Costs,
        *,
        refresh: bool,
    ) -> None:
        self.index, self.started_s, self.schedule = index, started_s, schedule
        self.download_bits, self.download_s = download
        self._scheduler, self._costs, self._refresh = scheduler, costs, refresh
        self.awards: dict[str, Award] = {}
        self.opened_s = self.deadline_at_s = self.grace_at_s = math.inf
        self.round_s: float | None = None
        self.snapshot: Snapshot | None = None
        """Set when the round closes."""
        self._undecided = 0
        self._rows: dict[str, ClientRow] = {}

    def open(self, awards: list[Award], now_s: float, limit_s: float) -> None:
        self.awards = {award.member.name: award for award in awards}
        self._undecided = len(awards)
        self.opened_s, self.deadline_at_s = now_s, now_s + limit_s
        if self._refresh:
            self._costs.open_round([award.terms.client for award in awards])

    @property
    def closes_s(self) -> float:
        """An idle round lasts until its deadline, as the channel needs time to change."""
        idle = not self.awards and self.schedule.deadline_s < math.inf
        return self.deadline_at_s if self._undecided or idle else -math.inf

    @property
    def settled(self) -> bool:
        return self.round_s is not None and len(self._rows) == len(self.awards)

    def take(
        self, award: Award, update: Update, chunk: memoryview, spool: Spool, now_s: float
    ) -> None:
        if award.member.name in self._rows:
            return
        award.report = update.report or award.report
        if update.report and award.outcome is None:
            award.latency_s = now_s - self.opened_s
        if award.outcome is None and self.snapshot is None and now_s <= self.deadline_at_s:
            try:
                if update.part:
                    award.add(update.part, chunk, spool, now_s - self.opened_s)
                if award.whole:
                    award.check()
                    award.latency_s = now_s - self.opened_s
                    award.member.accepted_round = self.index
                    self.decide(award, "ok")
                elif award.report and not award.report.complete:
                    self.decide(award, "late", "stopped at the deadline")
            except BadMessage as fault:
                self.decide(award, "rejected", str(fault))
        elif update.report and award.outcome is None:
            cause = "arrived after" if update.report.complete else "stopped at"
            self.decide(award, "late", f"{cause} the deadline")
        elif update.report:
            self._write_row(award)

    def decide(self, award: Award, outcome: Outcome, reason: str | None = None) -> None:
        """Give a grant its outcome, unless it has one."""
        if award.outcome is None:
            award.decide(outcome, reason)
            self._undecided -= 1
            if award.report or outcome == "lost":
                self._write_row(award)

    def contributions(self) -> dict[str, list[Contribution]]:
        """Return the accepted updates by modality, in client order."""
        by_modality = defaultdict(list)
        for award in self.awards.values():
            if award.outcome == "ok":
                for modality, update in award.updates().items():
                    by_modality[modality].append(update)
        return by_modality

    def close(self, snapshot: Snapshot, gone: list[int], now_s: float) -> None:
        self._idle_w = self._costs.idle_w.copy()
        self._idle_w[gone] = math.nan
        self.snapshot, self.grace_at_s = snapshot, now_s + REPORT_GRACE_S
        for award in self.awards.values():
            award.release()

    def stop_waiting(self) -> None:
        self.grace_at_s = math.inf
        for name, award in self.awards.items():
            if award.report:
                self.decide(award, "late", "chunks were missing at the deadline")
            self.decide(award, "lost", "no answer")
            if name not in self._rows:
                self._write_row(award)

    def finished(self) -> FinishedRound:
        assert self.snapshot is not None
        assert self.round_s is not None
        deadline_s = self.schedule.deadline_s
        reports = [award.report for award in self.awards.values() if award.report]
        watched = [report for report in reports if report.core_wait_s is not None]
        return FinishedRound(
            snapshot=self.snapshot,
            started_s=self.started_s,
            round_s=self.round_s,
            solve_s=self.schedule.solve_s,
            deadline_s=deadline_s if deadline_s < math.inf else None,
            download_bits=self.download_bits,
            download_s=self.download_s,
            idle_w=self._idle_w,
            clients=[self._rows[name] for name in self.awards],
            core_wait_s=sum(report.core_wait_s or 0 for report in watched),
            watched_s=sum(report.compute_s for report in watched),
        )

    def _write_row(self, award: Award) -> None:
        report, client = award.report, award.terms.client
        energy: tuple[float, EnergySource, Covers] | None = None
        if report and (meter := self._costs.meter_for(client, report)):
            energy = report.measured_j or 0.0, "measured", meter.covers
        elif report:
            modelled_j = report.compute_s * award.terms.compute_w
            energy = modelled_j, "modelled", self._costs.profiles[client].covers
        row = self._rows[award.member.name] = award.row(energy)
        if energy:
            self._scheduler.charge(award.terms, energy[0] + (row["radio_j"] or 0))
        if self._refresh and award.outcome in ("ok", "late"):
            self._learn(award)

    def _learn(self, award: Award) -> None:
        terms, report, latency_s = award.terms, award.report, award.latency_s
        assert report is not None
        # A short turn is mostly setting up, and says little about the speed of a whole one.
        fixed_share = 1 - terms.work if terms.bits_per_weight < FULL_PRECISION else 0.0
        self._costs.learn_compute(
            terms.client, terms.modalities, terms.compute_s, report, fixed_share
        )
        if award.outcome == "ok" and latency_s and award.grant.rate_bps:
            overhead_s = latency_s - self.download_s - report.compute_s - terms.uplink_s
            self._costs.learn_latency(terms.client, latency_s, terms.latency_s, overhead_s)
        elif award.outcome == "late" and terms.latency_s <= self.schedule.deadline_s < math.inf:
            self._costs.learn_miss(terms.client, self.schedule.deadline_s)
