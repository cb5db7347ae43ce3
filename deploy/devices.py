"""The emulated clients of an experiment: their names, speeds and power."""

import os
from collections.abc import Sequence

from deploy.experiment import DeviceSettings, Experiment
from deploy.profile_files import load_profiles
from edge_client.plan import Device
from mfl_base.errors import InputError
from protocol.device import Profile

_SPEED_STEPS = (1.0, 0.75, 0.5)
_CORES_FOR_CLIENTS = 0.75
"""The rest is left to the base station and the broker."""
_FASTEST_SHARE = 0.5
_ENCODE_CYCLES_PER_WEIGHT = 10


def client_names(count: int) -> list[str]:
    return [f"client-{number:0{max(len(str(count)), 2)}}" for number in range(1, count + 1)]


def host_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def emulated_devices(experiment: Experiment, count: int, cores: float) -> list[Device]:
    """Describe `count` clients that share `cores` and hold themselves to their speed."""
    settings, names = experiment.devices, client_names(count)
    if settings.profiles:
        if settings.cpu_shares:
            raise InputError("devices.profiles already sets the speeds; drop devices.cpu_shares.")
        return _in_turn(names, load_profiles(settings.profiles))
    profile = Profile(name="emulated", source="nominal", busy_w=settings.busy_w)
    if not settings.throttle or (experiment.task.is_payload and not settings.cpu_shares):
        return [Device(name=name, profile=profile) for name in names]
    return [
        Device(name=name, profile=profile, speed="share", cpu_share=share)
        for name, share in zip(names, _cpu_shares(settings, count, cores), strict=True)
    ]


def virtual_devices(experiment: Experiment, modalities: Sequence[str]) -> list[Device]:
    settings = experiment.devices
    profiles = load_profiles(settings.profiles) or [_nominal_profile(settings, modalities)]
    return _in_turn(client_names(experiment.clients), profiles)


def _in_turn(names: Sequence[str], profiles: Sequence[Profile]) -> list[Device]:
    return [
        Device(name=name, profile=profiles[index % len(profiles)], speed="profile")
        for index, name in enumerate(names)
    ]


def _cpu_shares(settings: DeviceSettings, count: int, cores: float) -> list[float]:
    steps = settings.cpu_shares or _SPEED_STEPS
    shares = [steps[index % len(steps)] for index in range(count)]
    if not settings.cpu_shares:
        fastest = min(_CORES_FOR_CLIENTS * cores / max(sum(shares), 1), _FASTEST_SHARE)
        return [float(f"{fastest:.2g}") * step for step in shares]
    if sum(shares) > cores * (1 + 1e-9):
        raise InputError(
            f"devices.cpu_shares add up to {sum(shares):g} cores, and there are {cores:g}. Clients "
            "would queue for a core, which would pass for device speed. Lower the shares."
        )
    return shares


def _nominal_profile(settings: DeviceSettings, modalities: Sequence[str]) -> Profile:
    """The JCSBA paper's device: β cycles a sample at clock f, each costing α·f² joules."""
    cycles = settings.cycles_by_modality
    return Profile(
        name="nominal",
        source="nominal",
        seconds_per_sample={
            name: cycles.get(name, settings.cycles_per_sample) / settings.cpu_hz
            for name in modalities
        },
        encode_s_per_weight=_ENCODE_CYCLES_PER_WEIGHT / settings.cpu_hz,
        busy_w=settings.energy_coeff_j_per_cycle_hz2 * settings.cpu_hz**3,
        min_clock=settings.min_clock,
        clock_exponent=2,
    )
