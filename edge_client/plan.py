"""Everything that a client is told before it starts, and the folder in which it finds it."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

from edge_client.meters.settings import MeterSettings
from protocol.access import Access
from protocol.device import Profile
from workloads.blueprint import Blueprint
from workloads.settings import TrainingSettings

PLAN_FILE = "client.json"
SHARD_FILE = "shard.safetensors"


class Device(BaseModel):
    """What a client is, or pretends to be."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    name: str
    profile: Profile
    """Its power, and its speed if that is emulated."""
    speed: Literal["own", "share", "profile"] = "own"
    """How long training lasts: as long as it does, its CPU time over `cpu_share`, or as long as
    the profile says. The client waits out the difference."""
    cpu_share: float | None = None
    """The fraction of a core that it has, if that is known."""
    memory_mb: int | None = None
    meter: MeterSettings | None = None
    data: str | None = None
    """A file on the device itself, to train on in place of a shard."""


class ClientPlan(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True, hide_input_in_errors=True)

    run_id: str
    index: int
    clients: int
    seed: int
    device: Device
    blueprint: Blueprint
    training: TrainingSettings
    orphan_s: float
    """It ends by itself once the base station has been silent for this long."""
    access: Access | None = None
    """None in virtual time."""
    gated: bool = False
    """It waits to be throttled from outside before it measures itself."""
    kernel_shaping: bool = False
