"""The base station's state machine: messages and the time go in, packets and records come out.

A driver calls `receive` for each message and `tick` whenever `wake_s` has come, then empties
`outbox` and `records`. Deciding, announcing and closing a round each take a tick of their own, so
that real time spent on one is never charged to the clients' deadline.
"""

import math
from collections import deque
from collections.abc import Mapping
from typing import Literal

import numpy as np

from bs_server.plan import Limits, Plan
from bs_server.policies.registry import policy_class
from bs_server.radio.cell import Cell
from bs_server.records import LiveClient
from bs_server.rounds.award import Award
from bs_server.rounds.costs import Costs
from bs_server.rounds.model import GlobalModel
from bs_server.rounds.reception import Reception
from bs_server.rounds.roster import Member
from bs_server.rounds.round import Round, Snapshot
from bs_server.rounds.scheduler import Scheduler
from bs_server.rounds.spool import Spool
from mfl_base.units import with_prefix
from protocol import messages, tensors
from protocol.chunks import split
from protocol.messages import MAX_CHUNK_BYTES, Ack, ClientMessage, ModelChunk, Packet, Pulse, Update
from protocol.tensors import Layout, Weights

Step = Literal["decide", "announce", "close", "settle", "done"]


class Station:
    def __init__(
        self,
        plan: Plan,
        layouts: Mapping[str, Layout],
        first: Weights,
        epoch: str,
        now_s: float,
        snapshot: Snapshot | None = None,
        chunk_bytes: int = MAX_CHUNK_BYTES,
    ) -> None:
        study = plan.study
        self._plan, self._layouts, self._chunk_bytes = plan, layouts, chunk_bytes
        policy = policy_class(study.policy.name)(study.policy)
        self.costs = Costs(study.clients, layouts, study.training.epochs)
        self._door = Reception(plan, layouts, self.costs, epoch, now_s, self._lose)
        self.outbox, self.records, self.notes = (
            self._door.outbox,
            self._door.records,
            self._door.notes,
        )
        self._model = GlobalModel(study, layouts, first, uses_gradients=policy.uses_gradients)
        cell = Cell(study.radio, study.seed, plan.names)
        self._scheduler = Scheduler(plan, layouts, policy, cell, self.costs)
        self._spool = Spool()
        self._rounds: deque[Round] = deque()
        """Those not yet recorded, oldest first."""
        self._published: dict[str, int] = {}
        self._step: Step = "decide"
        self.round_index = 0
        if snapshot:
            self._restore(snapshot)

    @property
    def done(self) -> bool:
        return self._step == "done"

    @property
    def limits(self) -> Limits | None:
        return self._scheduler.limits

    @property
    def current(self) -> Round | None:
        return self._rounds[-1] if self._step == "close" else None

    @property
    def wake_s(self) -> float:
        if self._step == "announce" or (self._step == "decide" and self._door.ready):
            return -math.inf
        if self._step == "settle" and not self._rounds:
            return -math.inf
        if self._rounds and self._rounds[0].settled:
            return -math.inf
        waits_s = [self._door.wake_s, *(each.grace_at_s for each in self._rounds)]
        return min(*waits_s, self.current.closes_s if self.current else math.inf)

    def tick(self, now_s: float) -> None:
        self._door.tick(now_s)
        if self._step == "decide" and self._door.ready:
            self._decide(now_s)
        elif self._step == "announce":
            self._announce(self._rounds[-1], now_s)
        elif self.current and self.current.closes_s <= now_s:
            self._close(self.current, now_s)
        for each in self._rounds:
            if each.grace_at_s <= now_s:
                each.stop_waiting()
        while self._rounds and self._rounds[0].settled:
            self.records.append(self._rounds.popleft().finished())
        if self._step == "settle" and not self._rounds:
            self._step = "done"

    def stop(self, now_s: float, *, dismiss: bool = True) -> None:
        """Record the rounds that have closed, forget an open one, and tell the clients to go."""
        while self._rounds and (each := self._rounds.popleft()).snapshot:
            each.stop_waiting()
            each.round_s = now_s - each.started_s if each.round_s is None else each.round_s
            self.records.append(each.finished())
        self._rounds.clear()
        self._step = "done"
        if dismiss:
            self._door.say_goodbye()

    def link_changed(self, up: bool, now_s: float) -> None:
        self._door.link_changed(up, now_s)

    def receive(self, sender: str, message: ClientMessage, chunk: memoryview, now_s: float) -> None:
        member = self._door.receive(sender, message, self.round_index, now_s)
        if member and isinstance(message, Update):
            self._take_update(member, message, chunk, now_s)
        elif member and isinstance(message, Pulse):
            self._mend(member, message)

    def refuse(self, sender: str, reason: str) -> None:
        """Take note of a message that could not even be decoded."""
        award = self.current.awards.get(sender) if self.current else None
        if self.current and award and award.outcome is None:
            self.current.decide(award, "rejected", reason)
        else:
            self._door.reject(sender, self.round_index, reason)

    def live(self) -> list[LiveClient]:
        """Return each client's part in the round in progress."""
        latest = self._rounds[-1] if self._rounds else None
        rows: list[LiveClient] = []
        for name, member in self._door.roster.members.items():
            award = latest.awards.get(name) if latest else None
            row: LiveClient = {
                "client": name,
                "state": "idle" if member.online else "absent",
                "gain": float(latest.schedule.gains[member.index]) if latest else None,
                "bandwidth_hz": award.terms.bandwidth_hz if award else None,
                "energy_j": float(self._scheduler.spent_j[member.index]),
            }
            if award:
                row["energy_j"] -= 0 if award.report else award.terms.most_j
                row["state"] = award.outcome or ("uploading" if award.uploading else "working")
            rows.append(row)
        return rows

    def _decide(self, now_s: float) -> None:
        study = self._plan.study
        if self._rounds:
            self._rounds[-1].round_s = now_s - self._rounds[-1].started_s
        if self.round_index >= study.rounds:
            self._step = "settle"
            return
        if self.limits is None:
            self._note_limits(self._scheduler.calibrate())
        self.round_index += 1
        changed = [self._layouts[modality] for modality in self._changed()]
        bits = 8 * sum(map(tensors.blob_bytes, changed))
        downlink_bps = study.radio.downlink_bps if study.radio.emulate else None
        download_s = bits / downlink_bps if downlink_bps else 0.0
        hurried = self.limits is not None and self.limits.deadline_s < math.inf
        online = np.array(self._door.grantable(now_s, hurried=hurried))
        schedule = self._scheduler.decide(
            self.round_index, online, self._model.gradients, download_s
        )
        parts = schedule, (bits, download_s), self._scheduler, self.costs
        refresh = study.station.refresh_profiles and not self._plan.virtual
        self._rounds.append(Round(self.round_index, now_s, *parts, refresh=refresh))
        self._step = "announce"

    def _announce(self, opening: Round, now_s: float) -> None:
        for modality in self._changed():
            self._publish(modality, to=None)
        self._published = dict(self._model.versions)
        study, modalities = self._plan.study, list(self._layouts)
        members = list(self._door.roster.members.values())
        deadline_s = opening.schedule.deadline_s
        limit_s = deadline_s if deadline_s < math.inf else study.station.patience_s
        awards = []
        for terms in opening.schedule.terms:
            member = members[terms.client]
            grant = messages.Grant(
                **self._door.signature,
                instance=member.instance or "",
                round=opening.index,
                versions={modalities[i]: self._published[modalities[i]] for i in terms.modalities},
                deadline_s=limit_s,
                download_s=opening.download_s,
                rate_bps=terms.rate_bps if study.radio.emulate else None,
                bits_per_weight=terms.bits_per_weight,
                clock=terms.clock,
                work=terms.work,
                accepted_round=member.accepted_round,
            )
            self.outbox.append(Packet(grant, to=member.name))
            samples = int(self.costs.samples[terms.client])
            awards.append(Award(member, terms, grant, samples, self._layouts, self._door.beacon))
        opening.open(awards, now_s, limit_s)
        self._step = "close"

    def _close(self, closing: Round, now_s: float) -> None:
        self._model.absorb(closing.index, closing.contributions())
        self._spool.clear()
        assert self.limits is not None
        energies = {"spent_j": self._scheduler.spent_j, "unseen_j": self._scheduler.unseen_j}
        arrays = self._model.snapshot() | {name: each.copy() for name, each in energies.items()}
        facts = {"policy": self._scheduler.policy_state, "limits": self.limits.model_dump_json()}
        gone = [member.index for member in self._door.roster.missing()]
        closing.close(Snapshot(closing.index, arrays, facts), gone, now_s)
        self._step = "decide"

    def _restore(self, snapshot: Snapshot) -> None:
        self.round_index, scheduler = snapshot.round, self._scheduler
        self._model.restore(snapshot.arrays)
        scheduler.spent_j = snapshot.arrays["spent_j"].copy()
        scheduler.unseen_j = snapshot.arrays["unseen_j"].copy()
        scheduler.policy_state = snapshot.facts["policy"]
        scheduler.limits = Limits.model_validate_json(snapshot.facts["limits"])
        if self.round_index >= self._plan.study.rounds:
            self._step = "settle"

    def _changed(self) -> list[str]:
        versions = self._model.versions.items()
        return [name for name, version in versions if self._published.get(name) != version]

    def _publish(self, modality: str, to: str | None) -> None:
        blob = tensors.encode(self._model.weights[modality], self._layouts[modality])
        version = self._model.versions[modality]
        for part, pieces in split(blob, self._chunk_bytes):
            chunk = ModelChunk(
                **self._door.signature, modality=modality, version=version, part=part
            )
            self.outbox.append(Packet(chunk, pieces, to))

    def _take_update(self, member: Member, update: Update, chunk: memoryview, now_s: float) -> None:
        for each in self._rounds:
            award = each.awards.get(member.name)
            if award and (each.index, award.grant.instance) == (update.round, update.instance):
                each.take(award, update, chunk, self._spool, now_s)
                return
        if update.round != member.accepted_round:
            old = update.round < self.round_index
            reason = f"from old round {update.round}" if old else "not granted"
            self._door.reject(member.name, self.round_index, reason)

    def _mend(self, member: Member, pulse: Pulse) -> None:
        """Grant again if the pulse proves a loss; acknowledge an update that is done with."""
        award = self.current.awards.get(member.name) if self.current else None
        if award and award.outcome is None:
            grant = award.grant
            stuck = pulse.round != grant.round or pulse.phase != "working"
            answers = (pulse.round, pulse.attempt) == (grant.round, grant.attempt)
            if stuck and (answers or pulse.beacon > award.beacon):
                for modality in grant.versions:
                    if modality in pulse.missing:
                        self._publish(modality, to=member.name)
                award.grant = grant.model_copy(update={"attempt": grant.attempt + 1})
                award.beacon = self._door.beacon
                self.outbox.append(Packet(award.grant, to=member.name))
        elif pulse.phase == "sent":
            accepted = pulse.round == member.accepted_round
            ack = Ack(
                **self._door.signature,
                instance=pulse.instance,
                round=pulse.round,
                accepted=accepted,
            )
            self.outbox.append(Packet(ack, to=member.name))

    def _lose(self, member: Member, reason: str) -> None:
        for each in self._rounds:
            if award := each.awards.get(member.name):
                each.decide(award, "lost", reason)

    def _note_limits(self, limits: Limits) -> None:
        study = self._plan.study
        figures = {
            "band": (limits.bandwidth_hz, study.radio.bandwidth_hz, "Hz"),
            "deadline": (limits.deadline_s, study.radio.deadline_s, "s"),
            "energy budget": (limits.budget_j, study.energy.budget_j, "J a round"),
        }
        chosen = [
            f"{name} {with_prefix(value, unit)}"
            for name, (value, given, unit) in figures.items()
            if given is None and value < math.inf
        ]
        if chosen and study.radio.emulate:
            self.notes.append(f"Chosen for this fleet: {', '.join(chosen)}.")
