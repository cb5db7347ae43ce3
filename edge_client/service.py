"""Drives clients over MQTT on the wall clock: one thread for messages, one for computing."""

import logging
import queue
import threading
import time
import traceback
from collections import deque
from dataclasses import dataclass
from typing import TYPE_CHECKING

from edge_client.client import Client
from edge_client.trainer import Job, Result, Trainer
from mfl_base.errors import RunError
from protocol.link import Link, Loop
from protocol.messages import FROM_STATION, Goodbye, Packet, Update, Welcome, unframe
from protocol.tensors import BadMessage
from protocol.topics import Topics

if TYPE_CHECKING:
    from edge_client.shaping import KernelShaper

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Hosted:
    client: Client
    trainer: Trainer
    instance: str


class _Seat:
    """One client and its connection."""

    def __init__(self, loop: Loop, hosted: Hosted) -> None:
        self.client, self.trainer, plan = hosted.client, hosted.trainer, hosted.trainer.plan
        assert plan.access is not None
        self.name, topics = plan.device.name, Topics(plan.run_id)
        self._topic = topics.from_client(self.name)
        held = map(plan.blueprint.modalities.index, hosted.trainer.shard.modalities)
        subscriptions = [topics.beacon, topics.to_client(self.name), *map(topics.model, held)]
        will = self._topic, Packet(Goodbye(run=plan.run_id, instance=hosted.instance))
        self.link = Link(loop, plan.access, f"{self.name}-{hosted.instance}", subscriptions, will)
        self._connections = self._sending_round = 0
        self._shaper: KernelShaper | None = None
        if plan.kernel_shaping:
            from edge_client import shaping

            self._shaper = shaping.KernelShaper(plan.access.host, plan.access.port)

    def attend(self) -> None:
        """Pass on what arrived, let time pass, and send what that calls for."""
        link, client = self.link, self.client
        if link.connections != self._connections:
            self._connections = link.connections
            log.info("%s is connected", self.name)
            client.connected(time.monotonic())
        try:
            while link.inbox:
                message, chunk = unframe(link.inbox.popleft()[1], FROM_STATION)
                client.receive(message, chunk, time.monotonic())
                if isinstance(message, Welcome) and message.refusal:  # that of a namesake
                    log.warning("%s", message.refusal)
            client.tick(time.monotonic())
        except BadMessage as fault:
            log.warning("%s dropped a message: %s", self.name, fault)
        for packet in client.outbox:
            if isinstance(packet.message, Update):
                self._make_way(packet.message)
            link.send(self._topic, packet)
        client.outbox.clear()
        link.flush()

    def _make_way(self, update: Update) -> None:
        if update.round != self._sending_round:
            self._sending_round = update.round
            # On a network slower than the grant, an earlier round's chunks may still be waiting.
            self.link.discard(
                lambda old: isinstance(old.message, Update) and not old.message.report
            )
            if self._shaper and self.client.turn:
                self._shaper.set_rate(self.client.turn.grant.rate_bps)


def serve(hosted: list[Hosted]) -> None:
    """Run until the base station dismisses the clients.

    Jobs stay on the calling thread, since torch's caches are per thread and this one's are warm.
    """
    exchange = _Exchange(hosted)
    threading.Thread(target=exchange.run, daemon=True).start()
    while isinstance(task := exchange.jobs.get(), tuple):
        exchange.finish(*task, _compute(*task))
        del task
    if task:
        raise task


def _compute(seat: _Seat, job: Job) -> Result | str | None:
    try:
        return None if job.cancelled else seat.trainer.run(job)
    except (Exception, SystemExit):
        return traceback.format_exc()


class _Exchange:
    """Keeps the connections answering, however long a job takes."""

    def __init__(self, hosted: list[Hosted]) -> None:
        self._loop = Loop()
        self._seats = {seat.link: seat for seat in (_Seat(self._loop, each) for each in hosted)}
        self._wakes_s = dict.fromkeys(self._seats.values(), 0.0)
        self._results: deque[tuple[_Seat, Job, Result | str | None]] = deque()
        self.jobs = queue.SimpleQueue[tuple[_Seat, Job] | Exception | None]()
        """Ends with None, or with what went wrong."""

    def finish(self, seat: _Seat, job: Job, result: Result | str | None) -> None:
        self._results.append((seat, job, result))
        self._loop.wake()

    def run(self) -> None:
        try:
            while self._wakes_s:
                self._step()
        except Exception as error:
            self.jobs.put(error)
        else:
            self.jobs.put(None)

    def _step(self) -> None:
        wakes_s = self._wakes_s
        stirred = {self._seats[link] for link in self._loop.wait(min(wakes_s.values()))}
        while self._results:
            seat, job, result = self._results.popleft()
            if isinstance(result, str):
                log.error("%s failed:\n%s", seat.name, result)
                seat.client.fail(result, time.monotonic())
            elif result:
                seat.client.computed(job, result, time.monotonic())
            stirred.add(seat)
        now_s = time.monotonic()
        for seat in [seat for seat, at_s in wakes_s.items() if at_s <= now_s or seat in stirred]:
            seat.attend()
            while seat.client.jobs:
                self.jobs.put((seat, seat.client.jobs.pop()))
            wakes_s[seat] = 0.0 if seat.link.inbox else seat.client.wake_s
            if seat.client.dismissed:
                log.info("%s: the run is over", seat.name)
                seat.link.close()
                del wakes_s[seat]
            else:
                _check_station(seat, now_s)


def _check_station(seat: _Seat, now_s: float) -> None:
    try:
        seat.client.check_station(now_s)
    except RunError as error:
        cause = "" if seat.link.up else f" The broker is out of reach: {seat.link.trouble}."
        raise RunError(f"{error}{cause}") from None
