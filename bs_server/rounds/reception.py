"""The station's door: beacons, admission, liveness, and messages that answer no grant."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from bs_server.plan import Plan
from bs_server.records import RejectionRow
from bs_server.rounds.costs import Costs
from bs_server.rounds.roster import Member, Roster
from bs_server.rounds.round import FinishedRound
from mfl_base.errors import RunError
from mfl_base.units import with_prefix
from protocol.device import MeterInfo, Telemetry
from protocol.messages import (
    Beacon,
    ClientMessage,
    Failure,
    Goodbye,
    Hello,
    Packet,
    Pulse,
    Update,
    Welcome,
    beacon_interval_s,
)
from protocol.tensors import Layout

_MOST_NOTES = 200
_MOST_REJECTIONS_PER_ROUND = 100
_MOST_NAMES_SHOWN = 20
_MOST_CAUSE_SHOWN = 500


@dataclass(frozen=True)
class Reading:
    client: str
    instance: str
    received_s: float
    telemetry: Telemetry
    meter: MeterInfo | None


@dataclass(frozen=True)
class Rejection:
    row: RejectionRow


Record = FinishedRound | Reading | Rejection


class Reception:
    def __init__(
        self,
        plan: Plan,
        layouts: Mapping[str, Layout],
        costs: Costs,
        epoch: str,
        now_s: float,
        lose: Callable[[Member, str], None],
    ) -> None:
        self._plan, self._layouts, self._costs, self._lose = plan, layouts, costs, lose
        self._settings = plan.study.station
        self._interval_s = math.inf if plan.virtual else beacon_interval_s(plan.study.clients)
        self.roster = Roster(plan.names, max(self._settings.silence_s, 3 * self._interval_s))
        self.signature: dict[str, Any] = {"run": plan.run_id, "epoch": epoch}
        self.outbox: list[Packet] = []
        self.records: list[Record] = []
        self.notes: list[str] = []
        self.beacon = 0
        self.wake_s = now_s
        self._link_up = False
        self._quorum = len(plan.samples) - len(plan.absent)
        """Everyone at the start; afterwards one client is enough to go on."""
        self._ready_s = now_s
        self._rejected: tuple[int, set[tuple[str, str]]] = 0, set()

    @property
    def ready(self) -> bool:
        return self._link_up and self.roster.online_count >= self._quorum

    def grantable(self, now_s: float, *, hurried: bool) -> list[bool]:
        """Say who is online. With a deadline, band is not spent on a client that has gone quiet.

        Without one, such a client may only be reconnecting, and is worth waiting for.
        """
        roster, window_s = self.roster, 2.5 * self._interval_s
        return [
            member.online and (not hurried or roster.heard_within(member, window_s, now_s))
            for member in roster.members.values()
        ]

    def link_changed(self, up: bool, now_s: float) -> None:
        if self._link_up and not up:
            self._note("The broker is gone; waiting for it.")
        self._link_up, self.wake_s = up, now_s
        self.roster.forgive(now_s)

    def tick(self, now_s: float) -> None:
        if self.ready:
            self._quorum, self._ready_s = 1, now_s
        if now_s < self.wake_s:
            return
        if now_s - self.wake_s > self._interval_s:  # this process stood still, not the clients
            self.roster.forgive(now_s)
            self._ready_s += now_s - self.wake_s
        self.wake_s = now_s + self._interval_s
        if self._link_up:
            self.beacon += 1
            self.outbox.append(Packet(Beacon(**self.signature, number=self.beacon)))
            for member in self.roster.expire(now_s):
                reason = "disconnected" if member.leaving else "fell silent"
                self._note(f"{member.name} {reason}.")
                self._lose(member, reason)
        if now_s - self._ready_s > self._settings.join_timeout_s:
            self._give_up_waiting()

    def say_goodbye(self) -> None:
        self.outbox.append(Packet(Beacon(**self.signature, number=self.beacon + 1, over=True)))

    def receive(
        self, sender: str, message: ClientMessage, round_index: int, now_s: float
    ) -> Member | None:
        """Handle what concerns membership. Return the sender if the rounds should see the rest."""
        member = self.roster.members.get(sender)
        if member is None or message.run != self._plan.run_id:
            self.reject(sender, round_index, "from another run" if member else "not in the fleet")
        elif isinstance(message, Failure):
            if member.instance in (None, message.instance):
                raise RunError(f"{sender} failed:\n{message.traceback}")
            # It did work once. After a reboot, say, its meter or its data may be out of reach.
            cause = message.traceback.strip().rpartition("\n")[2][:_MOST_CAUSE_SHOWN]
            self._turn_away(member, message.instance, f"{sender} cannot start again: {cause}")
        elif isinstance(message, Hello):
            self._admit(member, message, now_s)
        elif isinstance(message, Goodbye):
            if message.instance == member.instance:
                self.roster.said_goodbye(member, now_s)
        elif message.instance != member.instance or message.epoch != self.signature["epoch"]:
            if isinstance(message, Update):
                self.reject(sender, round_index, "from an earlier life of the client or station")
            else:
                self._answer(member, message.instance, admitted=False)
        else:
            if not member.online:
                self._note(f"{sender} is back.")
            self.roster.heard(member, now_s)
            if isinstance(message, Pulse):
                member.beacon = max(member.beacon, message.beacon)
                if message.telemetry and round_index:
                    meter = self._costs.meters.get(member.index)
                    reading = Reading(sender, message.instance, now_s, message.telemetry, meter)
                    self.records.append(reading)
            return member
        return None

    def reject(self, sender: str, round_index: int, reason: str) -> None:
        if self._rejected[0] != round_index:
            self._rejected = round_index, set()
        seen = self._rejected[1]
        if (sender, reason) not in seen and len(seen) < _MOST_REJECTIONS_PER_ROUND:
            seen.add((sender, reason))
            row = RejectionRow(round=round_index, client=sender, outcome="rejected", reason=reason)
            self.records.append(Rejection(row))

    def _admit(self, member: Member, hello: Hello, now_s: float) -> None:
        free = self.roster.name_is_free(member, hello.instance, self.beacon)
        if free is None:
            return
        taken = f"Two clients are called {member.name}. The first stays; rename or stop the second."
        if refusal := (self._misfit(member, hello) if free else taken):
            self._turn_away(member, hello.instance, refusal)
            return
        if hello.instance != member.instance:
            if member.instance:
                self._note(f"{member.name} has restarted and rejoined.")
                self._lose(member, "restarted")
            member.instance, member.beacon, member.rival = hello.instance, 0, None
            self._costs.enrol(member.index, hello)
        self.roster.heard(member, now_s)
        self._answer(member, hello.instance, admitted=True)

    def _turn_away(self, member: Member, instance: str, refusal: str) -> None:
        if refusal not in self.notes:
            self._note(refusal)
        self._answer(member, instance, admitted=False, refusal=refusal)

    def _misfit(self, member: Member, hello: Hello) -> str | None:
        given = self._plan.samples[member.name]
        if given is not None and hello.samples != given:
            return f"{member.name} claims {hello.samples} samples, but was given {given}."
        ours = {modality: layout.fingerprint for modality, layout in self._layouts.items()}
        if not hello.fingerprints or not hello.fingerprints.items() <= ours.items():
            return f"{member.name} built another model. Give it this run's task and mflctl version."
        if not hello.fingerprints.keys() <= hello.profile.seconds_per_sample.keys():
            return f"{member.name} has no profile of a modality that it holds."
        return None

    def _answer(self, member: Member, instance: str, **verdict: Any) -> None:
        welcome = Welcome(**self.signature, instance=instance, **verdict)
        self.outbox.append(Packet(welcome, to=member.name))

    def _give_up_waiting(self) -> None:
        waited = with_prefix(self._settings.join_timeout_s, "s")
        if not self._link_up:
            raise RunError(f"The broker could not be reached for {waited}; see the logs.")
        missing = [member.name for member in self.roster.missing()]
        names = ", ".join(missing[:_MOST_NAMES_SHOWN])
        if len(missing) > _MOST_NAMES_SHOWN:
            names += f" and {len(missing) - _MOST_NAMES_SHOWN} more"
        if not (self._settings.allow_missing and self.roster.online_count):
            raise RunError(
                f"After {waited} these clients are missing: {names}. See their logs, raise "
                "station.join_timeout_s, or set station.allow_missing=true to start without some."
            )
        self._note(f"Starting without {names}.")
        self._quorum = 1

    def _note(self, text: str) -> None:
        if len(self.notes) < _MOST_NOTES:
            self.notes.append(text)
