"""Starts the broker and the host process, which starts everyone else."""

import json
import math
import signal
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from bs_server import records
from deploy import children
from deploy.backend import Backend
from deploy.process.orders import ORDERS_FILE, PIDS_FILE, Orders
from mfl_base.errors import InputError
from mfl_base.files import write_whole

if TYPE_CHECKING:
    from deploy.broker.local import Broker
    from deploy.experiment import Experiment
    from deploy.launch import Launch
    from edge_client.plan import Device

_MOST_SINGLE_CLIENTS = 200
_PROCESSES_BEYOND = 20


class ProcessBackend(Backend):
    _broker: "Broker | None" = None
    _host: "subprocess.Popen[bytes] | None" = None

    def devices(self, experiment: "Experiment") -> "list[Device]":
        return self.local_devices(experiment, experiment.clients)

    def local_devices(self, experiment: "Experiment", count: int) -> "list[Device]":
        if experiment.radio.shaping == "kernel":
            raise InputError("radio.shaping = 'kernel' needs --backend docker.")
        # The host imports torch on one core while this process reads the data on another.
        argv = [sys.executable, "-P", "-m", "deploy.process", str(self.site.state_folder)]
        self._host = children.spawn(self.site.state_folder, "host", argv, self.log_path("host"))
        from deploy.devices import emulated_devices, host_cores

        return emulated_devices(experiment, count, host_cores())

    def start(self, launch: "Launch") -> None:
        self.start_local(launch, self.start_broker(launch), range(len(launch.devices)))

    def start_broker(self, launch: "Launch", public_host: str | None = None) -> "Broker":
        from deploy.broker.local import open_broker

        site, settings = self.site, launch.experiment.broker
        self._broker = open_broker(
            settings,
            site.run_id,
            launch.names,
            site.state_folder,
            self.log_path("broker"),
            public_host,
        )
        self._broker.start()
        return self._broker

    def start_local(
        self, launch: "Launch", broker: "Broker", clients: Sequence[int], absent: Sequence[str] = ()
    ) -> None:
        """Start the base station, and the clients with these indices."""
        settings, names = launch.experiment.deploy, launch.names
        bundles = [str(launch.client_bundle(each, broker.access(names[each]))) for each in clients]
        many = len(bundles) > _MOST_SINGLE_CLIENTS
        size = settings.clients_per_process or (
            math.ceil(len(bundles) / _PROCESSES_BEYOND) if many else 1
        )
        can_fork = settings.start_method == "auto" and sys.platform == "linux"
        orders = Orders(
            folder=str(self.site.folder),
            station=str(launch.station_bundle(broker.access(None), broker.kind, absent)),
            groups=[bundles[start : start + size] for start in range(0, len(bundles), size)],
            fork=can_fork or settings.start_method == "fork",
        )
        write_whole(self.site.state_folder / ORDERS_FILE, json.dumps(orders))

    def poll(self) -> int | None:
        assert self._broker is not None
        assert self._host is not None
        self._broker.revive()
        return self._host.poll()

    def interrupt(self) -> None:
        if self._host:
            self._host.send_signal(signal.SIGINT)

    def parts(self) -> dict[str, str]:
        state_folder, known = self.site.state_folder, {}
        if (state_folder / "broker.child").exists():
            known["broker"] = json.loads((state_folder / "broker.child").read_text())
        if (state_folder / PIDS_FILE).exists():
            known |= json.loads((state_folder / PIDS_FILE).read_text())
        return {
            name: f"process {process[0]}" if children.is_running(process) else "ended"
            for name, process in known.items()
        }

    def down(self) -> None:
        children.stop(self.site.state_folder)

    def log_path(self, name: str) -> Path:
        return self.site.folder / records.LOGS / f"{name}.log"
