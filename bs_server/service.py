"""Drives the station over MQTT on the wall clock."""

import logging
import secrets
import time
from pathlib import Path

from bs_server.plan import PLAN_FILE, TEST_FILE, Plan
from bs_server.rounds.station import Station
from bs_server.session import Session, guarded
from mfl_base.plugins import use_copied_code
from protocol.link import Link, Loop
from protocol.messages import FROM_CLIENT, ModelChunk, Packet, unframe
from protocol.tensors import BadMessage
from protocol.topics import Topics
from workloads.learner import Learner
from workloads.shard import Shard

log = logging.getLogger(__name__)

_FAREWELL_S = 1.0


def run_station(bundle: Path, folder: Path, learner: Learner | None = None) -> int:
    """Run the plan in `bundle`, recording into `folder`. Returns the exit status."""
    return guarded(folder, lambda: _serve(bundle, folder, learner))


def _serve(bundle: Path, folder: Path, learner: Learner | None) -> int:
    use_copied_code(bundle)
    plan = _read_plan(bundle)
    learner = learner or Learner(plan.blueprint, plan.study.training)
    session = Session(plan, folder, learner, Shard.load(bundle / TEST_FILE), time.monotonic)
    driver = _Driver(plan, session)
    status = session.run(driver.drive)
    driver.take_leave()
    log.info("The base station ends with status %d", status)
    return status


def _read_plan(bundle: Path) -> Plan:
    plan = Plan.model_validate_json((bundle / PLAN_FILE).read_bytes())
    if plan.study.radio.trace is None:
        return plan
    radio = plan.study.radio.model_copy(update={"trace": str(bundle / plan.study.radio.trace)})
    return plan.model_copy(update={"study": plan.study.model_copy(update={"radio": radio})})


class _Driver:
    def __init__(self, plan: Plan, session: Session) -> None:
        assert plan.access is not None
        self._session, self._modalities = session, plan.blueprint.modalities
        self._loop, self._topics = Loop(), Topics(plan.run_id)
        self._inboxes = {name: self._topics.to_client(name) for name in plan.samples}
        name = f"station-{secrets.token_hex(6)}"
        self._link = Link(self._loop, plan.access, name, [self._topics.from_anyone])
        self._station: Station | None = None

    def drive(self, station: Station) -> None:
        self._station, link, state = station, self._link, (False, 0)
        while self._session.going():
            self._loop.wait(station.wake_s)
            if state != (link.up, link.connections):
                state = link.up, link.connections
                station.link_changed(link.up, time.monotonic())
            while link.inbox:
                topic, payload = link.inbox.popleft()
                sender = self._topics.sender(topic)
                try:
                    message, chunk = unframe(payload, FROM_CLIENT)
                except BadMessage as fault:
                    station.refuse(sender, str(fault))
                else:
                    station.receive(sender, message, chunk, time.monotonic())
            for _ in range(3):  # close, decide, announce: records wait until the grants are out
                if station.wake_s <= (now_s := time.monotonic()):
                    station.tick(now_s)
            self._send(station)

    def take_leave(self) -> None:
        if self._station:
            self._link.discard(lambda _: True)
            self._send(self._station)
        give_up_s = time.monotonic() + _FAREWELL_S
        while not self._link.drained and time.monotonic() < give_up_s:
            self._loop.wait(give_up_s)

    def _send(self, station: Station) -> None:
        if not station.outbox:
            return
        # On a network too slow for the rounds, old submodels would pile up ahead of new ones.
        chunks = [each.message for each in station.outbox if isinstance(each.message, ModelChunk)]
        newest = {chunk.modality: chunk.version for chunk in chunks}
        self._link.discard(
            lambda old: (
                isinstance(old.message, ModelChunk)
                and old.message.version < newest.get(old.message.modality, 0)
            )
        )
        for packet in station.outbox:
            self._link.send(self._topic(packet), packet)
        station.outbox.clear()
        self._link.flush()

    def _topic(self, packet: Packet) -> str:
        if packet.to is not None:
            return self._inboxes[packet.to]
        if isinstance(packet.message, ModelChunk):
            return self._topics.model(self._modalities.index(packet.message.modality))
        return self._topics.beacon
