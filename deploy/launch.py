"""What each participant of a run is given: a plan, and a private bundle folder that holds it."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from bs_server import plan as station_files
from bs_server.plan import Plan
from deploy.experiment import Experiment
from deploy.site import Site
from edge_client import plan as client_files
from edge_client.meters.settings import WITH_SECRETS
from edge_client.plan import ClientPlan, Device
from mfl_base.files import write_whole
from mfl_base.plugins import copy_code
from protocol.access import Access
from workloads.prepare import Prepared
from workloads.shard import Shard

_TRACE_FILE = "trace.csv"


@dataclass(frozen=True)
class Launch:
    site: Site
    experiment: Experiment
    prepared: Prepared
    devices: list[Device]
    """In client order. Those without data of their own take the shards in turn."""

    @property
    def names(self) -> list[str]:
        return [device.name for device in self.devices]

    @cached_property
    def shards(self) -> list[Shard | None]:
        dealt = iter(self.prepared.shards)
        return [None if device.data else next(dealt) for device in self.devices]

    def station_plan(self, **details: Any) -> Plan:
        held = zip(self.names, self.shards, strict=True)
        fields = {
            "run_id": self.site.run_id,
            "backend": self.site.backend,
            "study": self.experiment.study,
            "blueprint": self.prepared.blueprint,
            "samples": {name: shard.samples if shard else None for name, shard in held},
        }
        return Plan(**fields | details)

    def client_plan(self, index: int, **details: Any) -> ClientPlan:
        experiment = self.experiment
        fields = {
            "run_id": self.site.run_id,
            "index": index,
            "clients": experiment.clients,
            "seed": experiment.seed,
            "device": self.devices[index],
            "blueprint": self.prepared.blueprint,
            "training": experiment.training,
            "orphan_s": experiment.station.join_timeout_s,
        }
        return ClientPlan(**fields | details)

    def station_bundle(self, access: Access, broker: str, absent: Sequence[str] = ()) -> Path:
        """Write the folder for `python -P -m bs_server BUNDLE RUN_FOLDER`."""
        bundle, study = self._new_bundle("station"), self.experiment.study
        if study.radio.trace:
            shutil.copyfile(study.radio.trace, bundle / _TRACE_FILE)
            radio = study.radio.model_copy(update={"trace": _TRACE_FILE})
            study = study.model_copy(update={"radio": radio})
        plan = self.station_plan(study=study, access=access, broker=broker, absent=tuple(absent))
        write_whole(bundle / station_files.PLAN_FILE, plan.model_dump_json(), private=True)
        self.prepared.test.save(bundle / station_files.TEST_FILE)
        copy_code([study.task.name, study.policy.name, study.aggregator.name], bundle)
        return bundle

    def client_bundle(self, index: int, access: Access, **details: Any) -> Path:
        """Write the folder for `python -P -m edge_client BUNDLE`, with that client's data alone.

        `details` replace fields of its `ClientPlan`.
        """
        plan = self.client_plan(index, access=access, **details)
        bundle, meter = self._new_bundle(f"clients/{plan.device.name}"), plan.device.meter
        text = plan.model_dump_json(context=WITH_SECRETS)
        write_whole(bundle / client_files.PLAN_FILE, text, private=True)
        if shard := self.shards[index]:
            shard.save(bundle / client_files.SHARD_FILE)
        copy_code([self.experiment.task.name, meter.name if meter else ""], bundle)
        return bundle

    def _new_bundle(self, name: str) -> Path:
        bundle = self.site.state_folder / "bundles" / name
        bundle.mkdir(mode=0o700, parents=True, exist_ok=True)
        return bundle
