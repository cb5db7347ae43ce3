"""A broker, a base station and the clients as containers, on a network of the run's own."""

import json
import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from deploy.backend import Backend
from deploy.broker.credentials import Accounts
from deploy.broker.own import OwnBroker
from deploy.broker.settings import is_loopback
from deploy.docker import engine, image, ownership, parts
from deploy.docker.container import PART_LABEL, RUN_LABEL, Container, network_name
from deploy.docker.fleet import Fleet, Member
from deploy.site import Site
from mfl_base.errors import InputError, RunError
from mfl_base.files import write_json

if TYPE_CHECKING:
    from docker import APIClient

    from deploy.experiment import Experiment
    from deploy.launch import Launch
    from edge_client.plan import Device
    from protocol.access import Access

_ENGINE_FILE = "engine.json"
_LEAST_MB_PER_CLIENT = 170
_SIGNAL_EVERY_S = 1.0
_REMOVAL_S = 30.0


class DockerBackend(Backend):
    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self._calls = ThreadPoolExecutor(engine.PARALLEL_CALLS)
        self._threads: list[threading.Thread] = []
        self._errors: list[Exception] = []
        self._fleet: Fleet | None = None
        self._station: Container | None = None
        self._code: int | None = None
        self._signal_s = math.inf
        self._closing = False

    @classmethod
    def obstacle(cls, experiment: "Experiment") -> str | None:
        try:
            api = engine.connect(engine.whereabouts())
            with api, engine.explained("describe its engine"):
                info = api.info()
                engine.check_abilities(info)
                if experiment.deploy.backend == "auto" and not engine.sees_our_files(api, info):
                    return "the Docker engine does not see this machine's files"
                _check_experiment(experiment, info)
                if experiment.broker.url is None:
                    image.fetched(api, experiment.docker.broker_image)
                image.experiment_image(api, experiment)
        except (RunError, InputError) as error:
            if isinstance(error, InputError) and experiment.deploy.backend != "auto":
                raise
            return " ".join(str(error).split())
        return None

    def devices(self, experiment: "Experiment") -> "list[Device]":
        from deploy.devices import emulated_devices

        write_json(self.site.state_folder / _ENGINE_FILE, engine.whereabouts())
        limit: dict[str, object] = {"memory_mb": experiment.devices.memory_mb}
        # A quota is a share by itself. With a profile, waiting evens out the host's drift.
        limit_and_speed = limit if experiment.devices.profiles else limit | {"speed": "own"}
        devices = emulated_devices(experiment, experiment.clients, self._info["NCPU"])
        return [device.model_copy(update=limit_and_speed) for device in devices]

    def start(self, launch: "Launch") -> None:
        experiment, api, site = launch.experiment, self._api, self.site
        own_broker = experiment.broker.url is not None
        tag = image.experiment_image(api, experiment)
        # All that creates goes through the pool, so that `down` can wait for it after a Ctrl-C.
        with engine.explained("create the run's network"):
            options: dict[str, Any] = {
                "internal": not own_broker,
                "labels": {RUN_LABEL: site.run_id},
            }
            self._calls.submit(api.create_network, network_name(site), **options).result()
        access = self._own_broker(launch) if own_broker else self._start_broker(launch)
        self._start_station(launch, tag, access(None))

        members = [
            Member(Container(api, site, device.name), device.cpu_share, device.memory_mb)
            for device in launch.devices
        ]
        patience_s, allow_missing = (
            experiment.station.join_timeout_s / 2,
            experiment.station.allow_missing,
        )
        fleet = Fleet(members, self._info["NCPU"], patience_s, allow_missing, self._note)
        self._fleet = fleet

        def start_client(index: int) -> None:
            container = members[index].container
            parts.create_client(container, tag, launch, access(container.name), index)
            self._look_after(partial(fleet.keep, members[index]))

        list(self._calls.map(start_client, range(len(members))))

    def poll(self) -> int | None:
        if self._code is None and time.monotonic() >= self._signal_s and self._station:
            self._signal_s = time.monotonic() + _SIGNAL_EVERY_S  # again, if it was not yet running
            with suppress(RunError):
                self._station.signal("SIGINT")
        if self._errors and self._code is None:
            raise self._errors[0]
        return self._code

    def interrupt(self) -> None:
        self._signal_s = 0.0

    def parts(self) -> dict[str, str]:
        try:
            found = {each["Labels"][PART_LABEL]: each for each in self._containers()}
        except RunError as error:
            return {"engine": str(error)}
        return {
            name: f"container {each['Id'][:12]}, {each['Status'].lower()}"
            for name, each in sorted(found.items())
        }

    def down(self) -> None:
        self._closing = True
        if self._fleet:
            self._fleet.close()
        self._calls.shutdown(cancel_futures=True)
        if not (self.site.state_folder / _ENGINE_FILE).exists():
            return
        try:
            self._remove()
            for thread in self._threads:
                thread.join(_REMOVAL_S)
            self._api.close()
        finally:
            ownership.take_back(self.site.folder)

    @cached_property
    def _api(self) -> "APIClient":
        path = self.site.state_folder / _ENGINE_FILE
        return engine.connect(
            json.loads(path.read_bytes()) if path.exists() else engine.whereabouts()
        )

    @cached_property
    def _info(self) -> dict[str, Any]:
        with engine.explained("describe its engine"):
            return dict(self._api.info())

    def _note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def _look_after(self, work: Callable[[], None]) -> None:
        def run() -> None:
            try:
                work()
            except Exception as error:
                self._errors.append(error)

        thread = threading.Thread(target=run, daemon=True)
        thread.start()
        self._threads.append(thread)

    def _own_broker(self, launch: "Launch") -> "Callable[[str | None], Access]":
        broker = OwnBroker(launch.experiment.broker, launch.names)
        broker.start()
        return partial(broker.access, remote=True)

    def _start_broker(self, launch: "Launch") -> "Callable[[str | None], Access]":
        accounts = Accounts(self.site.run_id, launch.names)
        broker, tag = (
            Container(self._api, self.site, parts.BROKER),
            launch.experiment.docker.broker_image,
        )
        self._calls.submit(parts.create_broker, broker, tag, accounts).result()

        def keep() -> None:
            while not self._closing:
                broker.start()
                if 0 < broker.wait().code <= 128:
                    raise RunError(f"The broker ended: {broker.last_words}")

        self._look_after(keep)
        return lambda name: accounts.access(name, parts.BROKER, parts.BROKER_PORT)

    def _start_station(self, launch: "Launch", tag: str, access: "Access") -> None:
        self._station = station = Container(self._api, self.site, "station")
        rootless = engine.has_option(self._info, "rootless")
        self._calls.submit(parts.create_station, station, tag, launch, access, rootless).result()

        def keep() -> None:
            station.start()
            ending = station.wait()
            if ending.out_of_memory:
                raise RunError("The base station ran out of memory. Give Docker more.")
            if ending.code:
                station.check_imports()
            self._code = ending.code

        self._look_after(keep)

    def _containers(self) -> list[dict[str, Any]]:
        with engine.explained("list the run's containers"):
            return list(self._api.containers(all=True, filters=self._filters))

    @property
    def _filters(self) -> dict[str, Any]:
        return {"label": f"{RUN_LABEL}={self.site.run_id}"}

    def _remove(self) -> None:
        api, give_up_s = self._api, time.monotonic() + _REMOVAL_S
        while True:
            try:
                ids = [each["Id"] for each in self._containers()]
                with engine.explained("remove the run's containers and network"):
                    with ThreadPoolExecutor(engine.PARALLEL_CALLS) as pool:
                        list(pool.map(partial(api.remove_container, v=True, force=True), ids))
                    for network in api.networks(filters=self._filters):
                        api.remove_network(network["Id"])
                return
            except RunError:  # someone else may be starting or removing one of them
                if time.monotonic() > give_up_s:
                    raise
                time.sleep(0.1)
                with engine.explained("be reached"):
                    api.ping()


def _check_experiment(experiment: "Experiment", info: dict[str, Any]) -> None:
    broker = experiment.broker
    if broker.kind == "amqtt":
        raise InputError("broker.kind = 'amqtt' needs --backend process")
    if broker.url is not None and is_loopback(broker.address[0]):
        raise InputError(
            f"containers cannot reach a broker at {broker.address[0]}; use --backend process"
        )
    most = info["MemTotal"] // 2**20 // _LEAST_MB_PER_CLIENT - 2
    if experiment.clients > most:
        raise InputError(f"Docker has memory for {most} clients; --backend process holds more")
