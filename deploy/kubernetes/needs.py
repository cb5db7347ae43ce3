"""The devices that pods stand for, and the processor time and memory that each pod asks for."""

import math
import statistics
from typing import Any

from deploy.devices import client_names, emulated_devices
from deploy.experiment import Experiment
from deploy.kubernetes import layout
from deploy.launch import Launch
from deploy.profile_files import load_profiles
from edge_client.meters.settings import MeterSettings
from edge_client.plan import Device
from mfl_base.errors import InputError
from protocol.device import Profile
from workloads.shard import Shard

MAX_CLIENTS = 2000
"""The broker's accounts and rights are one Secret, and a Secret holds 1 MiB."""
_TORCH_MB = 256
_HEADROOM = 4
"""The limit over the estimate, which knows nothing of a model's activations."""
_BOARD_CORES = 0.5
_SERVER_LIMIT = "4"
_CLIENT_LIMIT = "1"
"""Training has one thread, so a whole core never throttles it. Anything less would stall messages
for up to a 100 ms period and still let short steps through. Clients keep their speed by waiting."""


def pod_devices(experiment: Experiment) -> list[Device]:
    settings, devices = experiment.kubernetes, experiment.devices
    if experiment.clients > MAX_CLIENTS:
        raise InputError(f"The Kubernetes backend runs at most {MAX_CLIENTS} clients.")
    if experiment.radio.shaping == "kernel":
        raise InputError("radio.shaping = 'kernel' needs a right that restricted pods lack.")
    if experiment.broker.url or experiment.broker.port or experiment.broker.kind == "amqtt":
        raise InputError(
            "A run on Kubernetes starts its own Mosquitto. Drop the [broker] settings."
        )
    if not settings.boards:
        # Whether shares that the user gave fit into the cluster is for its scheduler to say.
        cores = math.inf if devices.cpu_shares else settings.cores
        return emulated_devices(experiment, experiment.clients, cores)
    profiles = load_profiles(devices.profiles)
    if devices.cpu_shares or len(profiles) > 1:
        raise InputError(
            "Under kubernetes.boards any client may land on any node, and runs at its speed. "
            "Drop devices.cpu_shares, and name at most one of devices.profiles."
        )
    power = (
        profiles[0] if profiles else Profile(name="node", source="nominal", busy_w=devices.busy_w)
    )
    names = client_names(experiment.clients)
    return [Device(name=name, profile=power, meter=MeterSettings()) for name in names]


def pod_resources(launch: Launch) -> dict[str, dict[str, Any]]:
    """Return the `resources` of each part's container."""
    from workloads.learner import Learner

    experiment, count = launch.experiment, len(launch.devices)
    learner = Learner(launch.prepared.blueprint, experiment.training)
    model_mb = 4 * sum(each.size for each in learner.layouts.values()) / 2**20
    shard_mb = max(map(_size_mb, launch.prepared.shards))
    test_mb = _size_mb(launch.prepared.test)
    client_mb = experiment.devices.memory_mb
    return {
        layout.CLIENTS: _resources(
            _client_cores(launch), _CLIENT_LIMIT, _TORCH_MB + 6 * model_mb + 3 * shard_mb, client_mb
        ),
        layout.STATION: _resources(
            0.1,
            _SERVER_LIMIT,
            _TORCH_MB + 12 * model_mb + 3 * test_mb,
            experiment.kubernetes.station_memory_mb,
        ),
        layout.BROKER: _resources(0.05, _SERVER_LIMIT, 32 + count * (0.1 + min(model_mb, 20))),
        layout.KEEPER: _resources(0.02, _SERVER_LIMIT, 64 + 0.1 * count),
    }


def _size_mb(shard: Shard) -> float:
    return sum(values.nbytes for values in shard.inputs.values()) / 2**20


def _client_cores(launch: Launch) -> float:
    """A Job has one template, so each pod reserves the fleet's mean share."""
    settings = launch.experiment.kubernetes
    if settings.boards:
        return _BOARD_CORES
    even = min(0.75 * settings.cores / len(launch.devices), 0.5)
    return statistics.fmean(device.cpu_share or even for device in launch.devices)


def _resources(
    cores: float, limit: str, likely_mb: float, most_mb: int | None = None
) -> dict[str, Any]:
    most_mb = most_mb or math.ceil(_HEADROOM * likely_mb)
    least_mb = min(math.ceil(likely_mb), most_mb)
    return {
        "requests": {"cpu": f"{max(round(1000 * cores), 1)}m", "memory": f"{least_mb}Mi"},
        "limits": {"cpu": limit, "memory": f"{most_mb}Mi"},
    }
