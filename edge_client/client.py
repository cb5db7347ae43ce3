"""A client's state machine: messages and the time go in, packets and jobs come out.

A driver calls `receive` for each message and `tick` whenever `wake_s` has come, sends `outbox`,
has the entries of `jobs` computed, and hands each result to `computed`.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from edge_client.downloads import Downloads
from edge_client.pacing import chunk_bytes_for
from edge_client.plan import ClientPlan
from edge_client.trainer import Job, Result
from edge_client.turn import Outgoing, Turn
from mfl_base.errors import RunError
from protocol.device import MeterInfo, Profile, Telemetry
from protocol.messages import (
    MAX_TEXT,
    MIN_CHUNK_BYTES,
    Ack,
    Beacon,
    Failure,
    Grant,
    Hello,
    ModelChunk,
    Packet,
    Phase,
    Pulse,
    StationMessage,
    Update,
    Welcome,
    beacon_interval_s,
)
from protocol.tensors import FULL_PRECISION, BadMessage, Layout, Weights


class Client:
    def __init__(
        self,
        plan: ClientPlan,
        layouts: Mapping[str, Layout],
        samples: int,
        instance: str,
        now_s: float,
        *,
        chunk_bytes: int | None = None,
        telemetry: Callable[[], Telemetry | None] = lambda: None,
    ) -> None:
        """`layouts` are those of the held modalities. Chunks suit the rate unless sized here."""
        self._plan, self._layouts, self._samples = plan, layouts, samples
        self._signature: dict[str, Any] = {"run": plan.run_id, "instance": instance}
        self._chunk_bytes = 4 * MIN_CHUNK_BYTES if plan.kernel_shaping else chunk_bytes
        self._telemetry = telemetry
        self._interval_s = beacon_interval_s(plan.clients) if plan.access else math.inf
        self.outbox: list[Packet] = []
        self.jobs: list[Job] = []
        self.dismissed = False
        self._greeting: Hello | Failure | None = None
        self._heard_s, self._checked_s, self._pulse_s = now_s, now_s, math.inf
        self._beacon: int
        self._enter("")

    def introduce(self, profile: Profile, meter: MeterInfo | None = None) -> None:
        fingerprints = {name: layout.fingerprint for name, layout in self._layouts.items()}
        self._greeting = Hello(
            **self._signature,
            samples=self._samples,
            fingerprints=fingerprints,
            profile=profile,
            meter=meter,
        )
        self._profile = profile

    def fail(self, traceback: str, now_s: float) -> None:
        """Keep telling the base station of an error in the user's code, until it ends the run."""
        self._greeting = Failure(**self._signature, traceback=traceback[-MAX_TEXT:])
        self._pulse(now_s)

    def connected(self, now_s: float) -> None:
        self._pulse(now_s)

    @property
    def wake_s(self) -> float:
        turn = self.turn
        if turn is None:
            return self._pulse_s
        startable = turn.stage == "download" and not self._downloads.missing(turn.grant.versions)
        return min(self._pulse_s, turn.wake_s, turn.downloaded_s if startable else math.inf)

    def tick(self, now_s: float) -> None:
        if turn := self.turn:
            self._send(turn, turn.advance(now_s))
            if turn.stage == "download" and turn.downloaded_s <= now_s:
                self._begin(turn, now_s)
        if self._pulse_s <= now_s:
            self._pulse(now_s)

    def check_station(self, now_s: float) -> None:
        if now_s - self._checked_s > 2 * self._interval_s:  # this client stood still, not it
            self._heard_s = now_s
        self._checked_s = now_s
        if now_s - self._heard_s > self._plan.orphan_s:
            raise RunError(f"The base station has been silent for {self._plan.orphan_s:g} s.")

    def receive(self, message: StationMessage, chunk: memoryview, now_s: float) -> None:
        if message.run != self._plan.run_id:
            return
        self._heard_s = now_s
        if message.epoch != self._epoch:
            self._enter(message.epoch)
        if isinstance(message, ModelChunk):
            self._downloads.add(message, chunk)
            self._downloading = True
        elif isinstance(message, Beacon):
            self._beacon = max(self._beacon, message.number)
            self.dismissed |= message.over
            if not self._admitted:
                self._pulse(now_s)
        elif message.instance != self._signature["instance"]:
            return
        elif isinstance(message, Welcome):
            self._welcomed(message, now_s)
        elif isinstance(message, Ack):
            if self.turn and self.turn.grant.round == message.round and self.turn.stage == "sent":
                self._end_turn(accepted=message.accepted)
        else:
            self._granted(message, now_s)
        self.tick(now_s)

    def computed(self, job: Job, result: Result, now_s: float) -> None:
        turn, device = self.turn, self._plan.device
        if turn is None or turn.job is not job or turn.stage != "compute":
            return
        expected_s = result.cpu_s / device.cpu_share if device.cpu_share else None
        if device.speed == "profile":
            expected_s = self._emulated_s(job.grant)
        least_s = 0.0 if device.speed == "own" else expected_s or 0.0
        turn.computed(result, now_s, least_s, expected_s)
        self.tick(now_s)

    def _enter(self, epoch: str) -> None:
        """Forget all that an earlier base station said."""
        self._epoch, self._admitted, self._round = epoch, False, 0
        self._beacon = 0
        self._downloads: Downloads = Downloads(self._layouts)
        self._downloading = False
        self._residuals: Weights = {}
        self.turn: Turn | None = None

    def _welcomed(self, welcome: Welcome, now_s: float) -> None:
        if welcome.refusal:
            raise RunError(f"The base station refused this client: {welcome.refusal}")
        was_admitted, self._admitted = self._admitted, welcome.admitted
        if was_admitted and not welcome.admitted:
            self._pulse(now_s)

    def _granted(self, grant: Grant, now_s: float) -> None:
        self._admitted = True
        if not (grant.versions and grant.versions.keys() <= self._layouts.keys()):
            raise BadMessage("a grant for modalities that this client does not hold")
        if grant.round > self._round:
            if self.turn:
                self._send(self.turn, self.turn.give_up(now_s))
                self._end_turn(accepted=grant.accepted_round == self._round)
            self._round = grant.round
            chunk_bytes = self._chunk_bytes or chunk_bytes_for(grant.rate_bps)
            paced = not self._plan.kernel_shaping
            self.turn = Turn(grant, now_s, self._samples, chunk_bytes, paced=paced)
            if self._downloads.missing(grant.versions):
                self._pulse(now_s)
        elif self.turn and grant.round == self._round and grant.attempt > self.turn.grant.attempt:
            self.turn.grant = grant
            self.turn.send_again(now_s)

    def _begin(self, turn: Turn, now_s: float) -> None:
        if not self._downloads.missing(turn.grant.versions):
            job = Job(turn.grant, self._downloads.weights(turn.grant.versions), self._residuals)
            turn.begin(job, now_s)
            self._downloading = False
            self.jobs.append(job)

    def _end_turn(self, *, accepted: bool) -> None:
        assert self.turn is not None
        if accepted and self.turn.result:
            sent = self.turn.grant.versions
            kept = {name: rest for name, rest in self._residuals.items() if name not in sent}
            self._residuals = kept | self.turn.result.residuals
        self.turn = None

    def _emulated_s(self, grant: Grant) -> float:
        profile, visits = self._profile, self._samples * self._plan.training.epochs * grant.work
        seconds = sum(profile.seconds_per_sample[name] for name in grant.versions)
        encoded = sum(self._layouts[name].parameters for name in grant.versions)
        encode_s = encoded * profile.encode_s_per_weight * (grant.bits_per_weight < FULL_PRECISION)
        return seconds * visits / grant.clock + encode_s

    def _send(self, turn: Turn, outgoing: Iterable[Outgoing]) -> None:
        for part, pieces, report in outgoing:
            update = Update(
                **self._signature,
                epoch=self._epoch,
                round=turn.grant.round,
                part=part,
                report=report,
            )
            self.outbox.append(Packet(update, pieces))

    def _pulse(self, now_s: float) -> None:
        assert self._greeting is not None
        self._pulse_s = now_s + self._interval_s
        if not self._admitted or isinstance(self._greeting, Failure):
            self.outbox.append(Packet(self._greeting))
            return
        turn, missing = self.turn, []
        phase: Phase = "idle" if turn is None else "sent" if turn.stage == "sent" else "working"
        # While chunks keep coming, what is missing may only be on its way.
        if turn and turn.stage == "download" and not self._downloading:
            missing = self._downloads.missing(turn.grant.versions)
        self._downloading = False
        pulse = Pulse(
            **self._signature,
            epoch=self._epoch,
            beacon=self._beacon,
            round=self._round,
            attempt=turn.grant.attempt if turn else 0,
            phase="needs-model" if missing else phase,
            missing=missing,
            telemetry=self._telemetry(),
        )
        self.outbox.append(Packet(pulse))
