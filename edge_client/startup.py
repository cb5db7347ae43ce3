"""From bundle folders to clients that have measured themselves and are ready to connect."""

import logging
import secrets
import time
import traceback
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from edge_client import profiler
from edge_client.client import Client
from edge_client.plan import PLAN_FILE, SHARD_FILE, ClientPlan
from edge_client.service import Hosted, serve
from edge_client.trainer import Trainer
from mfl_base.errors import InputError
from mfl_base.plugins import use_copied_code
from protocol.device import Profile
from protocol.tensors import Weights
from workloads.learner import Learner
from workloads.shard import Shard

if TYPE_CHECKING:
    from edge_client.meters.monitor import Monitor

log = logging.getLogger(__name__)

_FIRST_OVERHEAD_S = 0.005
_FIRST_MARGIN = 0.5
"""Of a round's computing, until reports show how steady the device is."""
_ENCODE_S_PER_WEIGHT = 4e-9


def run_clients(bundles: Sequence[Path], warm: tuple[Learner, Weights] | None = None) -> None:
    """Be the clients of these bundles. They share a learner, which may come warmed up."""
    use_copied_code(bundles[0])
    plans = [ClientPlan.model_validate_json((each / PLAN_FILE).read_bytes()) for each in bundles]
    if warm is None:
        learner = Learner(plans[0].blueprint, plans[0].training)
        warm = learner, learner.initial_weights(0)
    with ExitStack() as meters:
        hosted = [_host(*each, *warm, meters) for each in zip(plans, bundles, strict=True)]
        del warm
        serve(hosted)


def _host(
    plan: ClientPlan, bundle: Path, learner: Learner, weights: Weights, meters: ExitStack
) -> Hosted:
    instance, device = secrets.token_hex(6), plan.device
    try:
        shard, monitor = load_shard(plan, bundle), _monitor(plan, meters)
        plan = _through_gate(plan, learner, shard, weights) if plan.gated else plan
        profile = _profile(plan, learner, shard, weights)
    except Exception as error:
        cause = str(error) if isinstance(error, InputError) else traceback.format_exc()
        log.error("%s cannot start: %s", device.name, cause)
        client = Client(plan, {}, 1, instance, time.monotonic())
        client.fail(cause, time.monotonic())
        return Hosted(client, Trainer(plan, learner, Shard({}, np.zeros(0))), instance)
    layouts = {modality: learner.layouts[modality] for modality in shard.modalities}
    telemetry = monitor.telemetry if monitor else lambda: None
    client = Client(plan, layouts, shard.samples, instance, time.monotonic(), telemetry=telemetry)
    client.introduce(profile, monitor.info if monitor else None)
    log.info(
        "%s holds %d samples; s/sample: %s", device.name, shard.samples, profile.seconds_per_sample
    )
    return Hosted(client, Trainer(plan, learner, shard, partial(_above_idle_j, monitor)), instance)


def load_shard(plan: ClientPlan, bundle: Path) -> Shard:
    if plan.device.data is None:
        return Shard.load(bundle / SHARD_FILE)
    from workloads.own_data import own_shard

    return own_shard(Path(plan.device.data).expanduser(), plan.blueprint)


def _monitor(plan: ClientPlan, meters: ExitStack) -> "Monitor | None":
    if plan.device.meter is None:
        return None
    from edge_client.meters.monitor import Monitor

    monitor = meters.enter_context(Monitor(plan.device.meter))
    if monitor.note:
        log.info("%s", monitor.note)
    return monitor


def _above_idle_j(monitor: "Monitor | None") -> float | None:
    if monitor is None or monitor.info is None or monitor.info.idle_w is None:
        return None
    total_j = monitor.energy_j()
    return None if total_j is None else total_j - monitor.info.idle_w * time.monotonic()


def _round_s(plan: ClientPlan, shard: Shard, profile: Profile) -> float:
    seconds = sum(profile.seconds_per_sample[modality] for modality in shard.modalities)
    return seconds * shard.samples * plan.training.epochs


def _through_gate(plan: ClientPlan, learner: Learner, shard: Shard, weights: Weights) -> ClientPlan:
    """Wait to be throttled, and return the plan with the share of a core that this gave."""
    from edge_client import gate

    profile, target_s = plan.device.profile, None
    if profile.seconds_per_sample or profile.flops_per_s:
        target_s = _round_s(plan, shard, profiler.fitted(profile, learner))
    cores = gate.hold(gate.round_timer(learner, shard, weights, target_s), target_s)
    return plan.model_copy(update={"device": plan.device.model_copy(update={"cpu_share": cores})})


def _profile(plan: ClientPlan, learner: Learner, shard: Shard, weights: Weights) -> Profile:
    device, share = plan.device, plan.device.cpu_share or 1.0
    if device.speed == "profile":
        profile = profiler.fitted(device.profile, learner)
    else:
        held = device.speed == "share"
        clock_s = (lambda: time.thread_time() / share) if held else time.perf_counter
        profile = profiler.measure(learner, shard, weights, device.profile, clock_s=clock_s)
        profile = profile.model_copy(update={"encode_s_per_weight": _ENCODE_S_PER_WEIGHT / share})
    round_s = _round_s(plan, shard, profile)
    first_guesses = {
        "overhead_s": profile.overhead_s or _FIRST_OVERHEAD_S,
        "margin_s": profile.margin_s or _FIRST_MARGIN * round_s + 3 * _FIRST_OVERHEAD_S,
    }
    return profile.model_copy(update=first_guesses)
