"""`python -P -m deploy.doctor.probes BUNDLE torch|sensors` prints its findings as one JSON line.

They run in a process of their own, because a torch build that does not fit the CPU kills it.
"""

import json
import sys
from dataclasses import asdict
from pathlib import Path

from deploy.doctor.findings import Finding
from mfl_base.errors import InputError
from mfl_base.plugins import use_copied_code
from mfl_base.process import leave, run_part
from mfl_base.units import with_prefix

METER_FILE = "meter.json"
_SUPPLY = "Use the maker's power supply and a short cable, and unplug what else draws from it."


def train_a_step() -> list[Finding]:
    """Each kind of layer has kernels of its own, and any of them may be the one that dies."""
    import torch
    from torch import nn

    torch.set_num_threads(1)
    images = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten(2))
    sequences, _ = nn.LSTM(196, 32)(images(torch.randn(16, 3, 16, 16)))
    scores = nn.Linear(32, 4)(nn.Conv1d(8, 8, 3, padding=1)(sequences).mean(1))
    loss = nn.functional.cross_entropy(scores, torch.zeros(16, dtype=torch.long))
    loss.backward()
    if not loss.isfinite():
        text = f"torch {torch.__version__} computes nonsense on this CPU."
        return [Finding("torch", "problem", text, "Install a build for this CPU.")]
    return [Finding("torch", "ok", f"torch {torch.__version__} took a training step.")]


def read_meter(bundle: Path) -> Finding:
    from edge_client.meters.monitor import Monitor
    from edge_client.meters.settings import MeterSettings

    use_copied_code(bundle)
    settings = MeterSettings.model_validate_json((bundle / METER_FILE).read_bytes())
    if settings.kind == "none":
        return Finding("meter", "ok", "Turned off, so energy is modelled.")
    try:
        with Monitor(settings) as monitor:
            info, power_w = monitor.info, monitor.telemetry().power_w
    except InputError as error:
        return Finding("meter", "problem", str(error), 'Or set its meter to "none".')
    if info is None:
        fix = "To measure it, attach a meter and name it as the device's `meter`."
        return Finding("meter", "warning", monitor.note or "", fix)
    reads = with_prefix(info.idle_w if power_w is None else power_w, "W")
    text = f"{info.kind} reads {reads}, for the {info.covers}."
    return Finding("meter", "warning" if monitor.note else "ok", text, monitor.note)


def read_supply() -> list[Finding]:
    from edge_client.meters.raspberry import SINCE_BOOT, THROTTLE_FLAGS, throttle_bits

    if (bits := throttle_bits()) is None:
        return []
    now, ever = (
        [flag for bit, flag in enumerate(THROTTLE_FLAGS) if bits >> shift + bit & 1]
        for shift in (0, SINCE_BOOT)
    )
    if "undervoltage" in now:
        text = "It has undervoltage now, which slows it and can crash it."
        return [Finding("power", "problem", text, _SUPPLY)]
    if flags := sorted({*now, *ever}):
        fix = _SUPPLY if "undervoltage" in flags else "Give it a heat sink or a fan."
        return [Finding("power", "warning", f"Since it booted: {', '.join(flags)}.", fix)]
    return [Finding("power", "ok", "No undervoltage or throttling since it booted.")]


def _probe(bundle: Path, what: str) -> None:
    found = train_a_step() if what == "torch" else [*read_supply(), read_meter(bundle)]
    print(json.dumps([asdict(finding) for finding in found]))


if __name__ == "__main__":
    leave(run_part(lambda: _probe(Path(sys.argv[1]), sys.argv[2])))
