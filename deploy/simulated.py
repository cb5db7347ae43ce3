"""Drives the same station and clients as a deployment does, in one process on a virtual clock."""

import heapq
import itertools
import math
import traceback
from collections.abc import Callable

import numpy as np

from bs_server import records
from bs_server.rounds.station import Station
from bs_server.session import Session, guarded
from deploy.launch import Launch
from edge_client import profiler
from edge_client.client import Client
from edge_client.trainer import Job, Result, Trainer
from mfl_base.errors import InputError, RunError
from mfl_base.process import logging_to
from protocol import tensors
from protocol.messages import Beacon, Grant, ModelChunk, Packet
from workloads.learner import Learner, borrowed_torch

_ONE_CHUNK_BYTES = 2**40


@borrowed_torch()
def run_simulated(launch: Launch, going: Callable[[], bool]) -> int:
    """Run until done, or until `going` turns false. Returns the station's exit status."""
    with logging_to(launch.site.folder / records.LOGS / "simulator.log", "bs_server"):
        return guarded(launch.site.folder, lambda: _simulate(launch, going))


def _simulate(launch: Launch, going: Callable[[], bool]) -> int:
    experiment, prepared = launch.experiment, launch.prepared
    learner = Learner(prepared.blueprint, experiment.training)
    simulator = _Simulator(launch, learner)
    plan = launch.station_plan(nominal=not experiment.devices.profiles)
    session = Session(plan, launch.site.folder, learner, prepared.test, lambda: simulator.now_s)
    return session.run(
        lambda station: simulator.drive(station, lambda: session.going() and going())
    )


class _Simulator:
    def __init__(self, launch: Launch, learner: Learner) -> None:
        self.now_s = 0.0
        self._learner, self._names = learner, launch.names
        self._indices = {name: index for index, name in enumerate(self._names)}
        self._clients: list[Client] = []
        self._trainers: list[Trainer] = []
        self._delays_s: list[float] = []
        self._events: list[tuple[float, int, int, Packet | None]] = []
        """A client's packet reaching the station, or without one, its timer."""
        self._order = itertools.count()
        self._broadcast: dict[str, tuple[ModelChunk, memoryview]] = {}
        """Kept until a client is granted, since the others would never read it."""
        profiles = {id(device.profile): device.profile for device in launch.devices}
        fitted = {key: profiler.fitted(profile, learner) for key, profile in profiles.items()}
        for index, (device, shard) in enumerate(zip(launch.devices, launch.shards, strict=True)):
            assert shard is not None
            plan, profile = launch.client_plan(index), fitted[id(device.profile)]
            layouts = {modality: learner.layouts[modality] for modality in shard.modalities}
            client = Client(plan, layouts, shard.samples, "only", 0.0, chunk_bytes=_ONE_CHUNK_BYTES)
            client.introduce(profile)
            self._clients.append(client)
            self._trainers.append(Trainer(plan, learner, shard))
            self._delays_s.append(profile.overhead_s)

    def drive(self, station: Station, going: Callable[[], bool]) -> None:
        self._station = station
        station.link_changed(True, 0.0)
        for index, client in enumerate(self._clients):
            client.connected(0.0)
            self._collect(index)
        while going():
            # At equal times the clients go first: an upload that ends on the deadline is in time.
            if self._events and self._events[0][0] <= max(station.wake_s, self.now_s):
                self.now_s, _, index, packet = heapq.heappop(self._events)
                if packet:
                    station.receive(self._names[index], packet.message, _whole(packet), self.now_s)  # type: ignore[arg-type]
                else:
                    self._clients[index].tick(self.now_s)
                    self._collect(index)
            else:
                self.now_s = max(station.wake_s, self.now_s)
                station.tick(self.now_s)
            for packet in station.outbox:
                self._deliver(packet)
            station.outbox.clear()

    def _deliver(self, packet: Packet) -> None:
        message = packet.message
        if isinstance(message, ModelChunk):
            self._broadcast[message.modality] = message, _whole(packet)
        elif not isinstance(message, Beacon):
            index = self._indices[packet.to or ""]
            client = self._clients[index]
            for modality in message.versions if isinstance(message, Grant) else ():
                client.receive(*self._broadcast[modality], self.now_s)
            client.receive(message, _whole(packet), self.now_s)  # type: ignore[arg-type]
            self._collect(index)

    def _collect(self, index: int) -> None:
        client = self._clients[index]
        while client.jobs:
            job = client.jobs.pop()
            client.computed(job, self._compute(index, job), self.now_s)
        for packet in client.outbox:
            arrival_s = self.now_s + self._delays_s[index]
            heapq.heappush(self._events, (arrival_s, next(self._order), index, packet))
        client.outbox.clear()
        if (wake_s := client.wake_s) < math.inf:
            heapq.heappush(self._events, (wake_s, next(self._order), index, None))

    def _compute(self, index: int, job: Job) -> Result:
        assert self._station.current is not None
        name, grant = self._names[index], job.grant
        if (
            grant.rate_bps
            and self._station.current.awards[name].terms.latency_s > grant.deadline_s * 1.001
        ):
            # Predictions are exact here. This upload will be cut off, so only its size matters.
            layouts = [self._learner.layouts[modality] for modality in grant.versions]
            size = sum(tensors.blob_bytes(layout, grant.bits_per_weight) for layout in layouts)
            return Result([np.empty(size, np.uint8).data], {})
        try:
            result = self._trainers[index].run(job)
        except InputError:
            raise
        except Exception:
            raise RunError(f"{name} failed:\n{traceback.format_exc()}") from None
        assert result is not None
        return result


def _whole(packet: Packet) -> memoryview:
    return memoryview(b"".join(packet.pieces))
