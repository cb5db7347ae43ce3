"""Measures this device at length: its speed on a task, and its power when idle and when busy.

`python -P -m edge_client.survey BUNDLE [SECONDS]` prints the profile of a client's bundle as JSON.
"""

import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from edge_client import profiler
from edge_client.meters.monitor import Monitor
from edge_client.meters.settings import MeterSettings
from edge_client.plan import PLAN_FILE, ClientPlan
from mfl_base.errors import RunError
from mfl_base.plugins import use_copied_code
from mfl_base.process import leave, run_part
from protocol.device import Profile
from workloads.learner import Learner
from workloads.shard import Shard

DEFAULT_SECONDS = 10.0
_SAMPLES = 256
_FEWEST_REPEATS = 3


def survey(
    learner: Learner,
    shard: Shard,
    meter: MeterSettings,
    known: Profile,
    seconds: float = DEFAULT_SECONDS,
    say: Callable[[str], None] = lambda line: None,
) -> Profile:
    """Train for about so many seconds. Without a meter, the powers are those of `known`."""
    rows = np.linspace(0, shard.samples - 1, min(shard.samples, _SAMPLES)).astype(int)
    shard = Shard({name: values[rows] for name, values in shard.inputs.items()}, shard.label[rows])
    weights = learner.initial_weights(0)
    with Monitor(meter) as monitor:
        # A slow meter goes on showing the previous state for a while.
        settle_s = monitor.info.resolution_s if monitor.info else 0.0
        idle_w = meter.idle_w
        if monitor.info and idle_w is None:
            idle_s = max(seconds / 3, 2 * settle_s)
            say(f"Measuring idle power for {settle_s + idle_s:.0f} s.")
            time.sleep(settle_s)
            idle_w = monitor.steady_w(idle_s)
        seconds = max(seconds, 3 * settle_s)
        say(f"Training for about {settle_s + seconds:.0f} s.")
        started_s, throttled = time.monotonic(), set[str]()
        while True:
            warm = profiler.measure(learner, shard, weights, known)
            if time.monotonic() - started_s >= max(settle_s, seconds / 20):
                break
        pass_s = sum(warm.seconds_per_sample.values()) * shard.samples
        repeats = max(round(seconds / pass_s), _FEWEST_REPEATS)

        def clock_s() -> float:
            throttled.update(monitor.throttled or ())
            return time.perf_counter()

        start_j, started_s, cpu_s = monitor.energy_j(), time.monotonic(), time.thread_time()
        profile = profiler.measure(learner, shard, weights, known, repeats, clock_s)
        end_j, taken_s = monitor.energy_j(), time.monotonic() - started_s
        core_share = (time.thread_time() - cpu_s) / taken_s
        bridged_s = monitor.telemetry().bridged_s

    notes = [f"Timed over {repeats} passes of {shard.samples} samples on one core."]
    if core_share < 0.9:
        notes.append(f"Training had only {core_share:.0%} of that core, which slowed it.")
    if throttled:
        notes.append(f"The firmware reported: {', '.join(sorted(throttled))}.")
    power: dict[str, object] = {"energy_source": "modelled"}
    if monitor.info is None:
        notes += [monitor.note or "", f"The powers are assumed, from the profile {known.name}."]
    elif start_j is None or end_j is None or idle_w is None or bridged_s > taken_s / 10:
        raise RunError("The meter failed while it was needed. Check it with `mflctl doctor`.")
    elif (busy_w := (end_j - start_j) / taken_s - idle_w) <= idle_w / 200:
        notes.append(
            f"The {monitor.info.kind} meter read no more during training than the {idle_w:.3g} W of"
            f" idling; check that it is this device's. The powers are assumed, from {known.name}."
        )
    else:
        notes.append(f"The powers are from the {monitor.info.kind} meter.")
        power = {"busy_w": busy_w, "idle_w": idle_w, "covers": monitor.info.covers}
        power["energy_source"] = "measured"
    return profile.model_copy(update=power | {"note": " ".join(filter(None, notes))[:2000]})


def _survey_bundle(bundle: Path, seconds: float) -> None:
    from edge_client.startup import load_shard

    use_copied_code(bundle)
    plan = ClientPlan.model_validate_json((bundle / PLAN_FILE).read_bytes())
    learner, device = Learner(plan.blueprint, plan.training), plan.device
    meter = device.meter or MeterSettings()
    profile = survey(learner, load_shard(plan, bundle), meter, device.profile, seconds)
    print(profile.model_copy(update={"name": device.name}).model_dump_json())


if __name__ == "__main__":
    _, folder, *rest = sys.argv
    length_s = float(rest[0]) if rest else DEFAULT_SECONDS
    leave(run_part(lambda: _survey_bundle(Path(folder), length_s)))
