"""`mflctl profile`: from the user's flags to a profile file and a table."""

import itertools
import os
import platform
import shlex
import sys
import textwrap
from pathlib import Path
from typing import Any

from deploy.profile_files import estimate_for, save_profile
from edge_client.meters.settings import MeterSettings
from edge_client.meters.sysfs import read_label
from mfl_base.errors import InputError
from mfl_base.files import read_toml
from mfl_base.settings import tidy_key, validated
from mfl_base.units import with_prefix
from mflctl.display.text import aligned, percent, printable
from mflctl.experiment_file import load_experiment
from protocol.device import Profile
from workloads.prepare import prepare

_MOST_SECONDS = 3600


def profile_here(
    file: Path | None, settings: dict[str, Any], meter: str, seconds: float, out: Path | None
) -> tuple[Profile, Path]:
    """`settings` has an experiment's dotted keys, and the meter's as `meter.KEY`."""
    if not 0 < seconds <= _MOST_SECONDS:
        raise InputError(f"--seconds {seconds:g}: give more than 0 and at most {_MOST_SECONDS}.")
    of_meter = {key: settings[key] for key in settings if tidy_key(key).startswith("meter.")}
    meter_settings = _meter_settings(meter, of_meter)
    experiment = load_experiment(file, {k: settings[k] for k in settings if k not in of_meter})
    path = _writable(out)
    whole = {"missing": 0.0, "partition": "even", "samples_per_client": None}
    prepared = prepare(experiment.task, experiment.data.model_copy(update=whole), 1, 0)

    from edge_client.survey import survey
    from workloads.learner import Learner

    board = read_label(Path(meter_settings.sysfs, "firmware/devicetree/base/model"))
    learner = Learner(prepared.blueprint, experiment.training)
    found = survey(learner, prepared.shards[0], meter_settings, estimate_for(board), seconds, _say)
    profile = found.model_copy(update={"name": platform.node()[:200]})
    save_profile(profile, path)
    return profile, path


def described(profile: Profile, path: Path) -> str:
    joules = profile.joules_per_sample
    speeds = [
        [printable(name), with_prefix(seconds, "s"), with_prefix(joules[name], "J")]
        for name, seconds in profile.seconds_per_sample.items()
    ]
    source = f"{profile.energy_source}, {profile.covers}"
    facts = [
        ["Speed", with_prefix(profile.flops_per_s, "flop/s")],
        ["Spread", percent(profile.spread)],
        ["Idle power", f"{with_prefix(profile.idle_w, 'W')} ({source})"],
        ["Training adds", f"{with_prefix(profile.busy_w, 'W')} ({source})"],
    ]
    use = shlex.join(["mflctl", "deploy", "--set", f"devices.profiles={path}"])
    paragraphs = [
        [printable(f"{profile.name} on {profile.task}")],
        aligned([["Modality", "Time per sample", "Energy per sample"], *speeds], "<>>"),
        aligned(facts, "<<"),
        textwrap.wrap(printable(profile.note), 100, break_long_words=False, break_on_hyphens=False),
        [f"Wrote {path}. To emulate this device: {use}"],
    ]
    return "\n\n".join("\n".join(lines) for lines in paragraphs)


def _meter_settings(meter: str, dotted: dict[str, Any]) -> MeterSettings:
    flags = {tidy_key(key.partition(".")[2]): value for key, value in dotted.items()}
    if "password" in flags:
        raise InputError(
            "Other users can read a command line. Put the meter's settings, with the password, in "
            "a file and give it as --meter FILE.toml."
        )
    if not meter.lower().endswith(".toml"):
        return validated(MeterSettings, {"name": meter} | flags, "The meter")
    in_file = {tidy_key(key): value for key, value in read_toml(Path(meter)).items()}
    return validated(MeterSettings, in_file | flags, meter)


def _writable(out: Path | None) -> Path:
    """Settle the file before measuring, so that no measurement is lost."""
    numbered = (Path(f"profile-{number}.json") for number in itertools.count(2))
    path = out or next(
        p for p in itertools.chain([Path("profile.json")], numbered) if not p.exists()
    )
    folder = next(parent for parent in path.absolute().parents or [path] if parent.exists())
    if path.is_dir() or not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise InputError(f"Cannot write the file {path}. Name another with --out.")
    return path


def _say(line: str) -> None:
    print(line, file=sys.stderr)
