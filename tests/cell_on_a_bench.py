"""The real station and clients, joined in memory by a network that misbehaves on demand."""

import heapq
import itertools
import math
import random
from dataclasses import dataclass

import numpy as np

from bs_server.plan import Plan
from bs_server.rounds.reception import Rejection
from bs_server.rounds.round import FinishedRound
from bs_server.rounds.station import Station
from bs_server.settings import Study
from edge_client.client import Client
from edge_client.plan import ClientPlan, Device
from edge_client.trainer import Trainer
from protocol.access import Access
from protocol.device import Profile
from protocol.messages import FROM_CLIENT, FROM_STATION, Goodbye, Packet, frame, unframe
from protocol.tensors import BadMessage, Layout
from workloads.blueprint import Blueprint
from workloads.settings import TaskSettings

LAYOUTS = {"a": Layout(600, 4, "first"), "b": Layout(300, 0, "second")}
FLEET = {"both": (10, "ab"), "only-a": (20, "a"), "only-b": (40, "b")}
FIRST = {name: np.linspace(-1, 1, each.size, dtype=np.float32) for name, each in LAYOUTS.items()}
BLUEPRINT = Blueprint(
    task=TaskSettings(), modalities=("a", "b"), shapes={}, class_names=(), normalisation={}
)
PROFILE = Profile(
    name="toy", source="nominal", seconds_per_sample={"a": 0.002, "b": 0.001}, busy_w=2.0
)
CHUNK_BYTES = 1024


class ToyLearner:
    """Its update depends on the weights, the round and the client, so any mix-up shows."""

    layouts = LAYOUTS

    def train(self, weights, shard, rng, work, should_stop):
        target = np.float32(rng.random())
        return {name: (target - vector) / 2 for name, vector in weights.items()}


@dataclass
class Faults:
    drop: float = 0.0
    repeat: float = 0.0
    delay_s: float = 0.0
    """The longest; delays are drawn for each message, so they also reorder."""


class Bench:
    def __init__(self, seed=0, faults=None, meters=None, profile=PROFILE, skew_s=0.0, **settings):
        """`skew_s` is how far the clients' clocks are ahead of the station's."""
        self.random, self.faults = random.Random(seed), faults or Faults()
        self.meters, self.profile = meters or {}, profile
        defaults = {"clients": len(FLEET), "rounds": 3, "policy": {"name": "all"}}
        radio = {"bandwidth_hz": 1e5, "deadline_s": math.inf, "cell_radius_m": 100}
        radio |= settings.pop("radio", {})
        self.study = Study.model_validate(defaults | settings | {"radio": radio})
        self.plan = Plan(
            run_id="run",
            backend="process",
            study=self.study,
            blueprint=BLUEPRINT,
            samples={name: samples for name, (samples, _) in FLEET.items()},
        )
        self.now_s, self.broker_up, self.skew_s = 0.0, True, skew_s
        self.finished, self.rejections, self.accepted = [], [], set()
        self.tamper = lambda name, packet: frame(packet)
        """Turns what a client sends into the bytes that arrive, or into None."""
        self.clients, self.trainers, self.instances = {}, {}, {}
        self._events, self._numbers = [], itertools.count()
        self.start_station()
        for name in FLEET:
            self.start_client(name)

    @property
    def client_s(self):
        return self.now_s + self.skew_s

    @property
    def rows(self):
        return [row for each in self.finished for row in each.clients]

    @property
    def weights(self):
        arrays = self.finished[-1].snapshot.arrays
        return {name: arrays[f"weights/{column}"] for column, name in enumerate(LAYOUTS)}

    def at(self, time_s, action, *arguments):
        heapq.heappush(self._events, (time_s, next(self._numbers), action, arguments))

    def start_station(self):
        """Also stands for a crash: all but the last recorded round's snapshot is lost."""
        snapshot = self.finished[-1].snapshot if self.finished else None
        self.accepted = {each for each in self.accepted if each[0] <= len(self.finished)}
        self.epoch = f"epoch-{next(self._numbers)}"
        self.station = Station(
            self.plan, LAYOUTS, FIRST, self.epoch, self.now_s, snapshot, CHUNK_BYTES
        )
        self.station.link_changed(self.broker_up, self.now_s)

    def start_client(self, name, key=None):
        samples, held = FLEET[name]
        plan = ClientPlan(
            run_id="run",
            index=list(FLEET).index(name),
            clients=len(FLEET),
            seed=self.study.seed,
            device=Device(name=name, profile=self.profile, speed="profile"),
            blueprint=BLUEPRINT,
            training=self.study.training,
            orphan_s=60,
            access=Access(host="bench", port=1),
        )
        key, instance = key or name, f"instance-{next(self._numbers)}"
        layouts = {modality: LAYOUTS[modality] for modality in held}
        client = Client(plan, layouts, samples, instance, self.client_s, chunk_bytes=CHUNK_BYTES)
        client.introduce(self.profile, self.meters.get(name))
        client.connected(self.client_s)
        self.clients[key], self.instances[key] = client, instance
        self.trainers[key] = Trainer(plan, ToyLearner(), None, lambda: next(self._numbers) * 1e-3)

    def kill_client(self, name, will):
        if self.clients.pop(name, None) and will:
            goodbye = Goodbye(run="run", instance=self.instances[name])
            self._carry(self.to_station, name, frame(Packet(goodbye)))

    def set_broker(self, up):
        self.broker_up = up
        self.station.link_changed(up, self.now_s)
        for client in self.clients.values() if up else ():
            client.connected(self.client_s)

    def to_station(self, name, payload):
        try:
            message, chunk = unframe(payload, FROM_CLIENT)
        except BadMessage as fault:
            self.station.refuse(name, str(fault))
        else:
            self.station.receive(name, message, chunk, self.now_s)

    def run(self, most_steps=20_000):
        for _ in range(most_steps):
            self._collect()
            if self.station.done:
                return self
            skews_s = dict.fromkeys(self.clients.values(), self.skew_s) | {self.station: 0.0}
            due = min(skews_s, key=lambda part: max(part.wake_s - skews_s[part], self.now_s))
            due_s = max(due.wake_s - skews_s[due], self.now_s)
            if self._events and self._events[0][0] <= due_s:
                self.now_s, _, action, arguments = heapq.heappop(self._events)
                action(*arguments)
            else:
                self.now_s = due_s
                due.tick(max(due.wake_s, due_s + skews_s[due]))
        raise AssertionError(f"The run hangs in round {self.station.round_index}.")

    def _to_client(self, key, payload):
        if key in self.clients:
            self.clients[key].receive(*unframe(payload, FROM_STATION), self.client_s)

    def _carry(self, deliver, name, payload):
        copies = (self.random.random() >= self.faults.drop) and self.broker_up and bool(payload)
        for _ in range(copies * (1 + (self.random.random() < self.faults.repeat))):
            delay_s = self.faults.delay_s * self.random.random() ** 4
            self.at(self.now_s + delay_s, deliver, name, payload)

    def _collect(self):
        for record in self.station.records:
            if isinstance(record, FinishedRound):
                self.finished.append(record)
            elif isinstance(record, Rejection):
                self.rejections.append(record.row)
        self.station.records.clear()
        for packet in self.station.outbox:
            message = packet.message
            if accepted_round := getattr(message, "accepted_round", 0) or (
                getattr(message, "accepted", False) and message.round
            ):
                self.accepted.add((accepted_round, packet.to))
            for key, trainer in self.trainers.items():
                if packet.to in (None, trainer.plan.device.name):
                    self._carry(self._to_client, key, frame(packet))
        self.station.outbox.clear()
        for key, client in self.clients.items():
            name = self.trainers[key].plan.device.name
            while client.jobs:
                job = client.jobs.pop()
                client.computed(job, self.trainers[key].run(job), self.client_s)
            for packet in client.outbox:
                self._carry(self.to_station, name, self.tamper(name, packet))
            client.outbox.clear()
