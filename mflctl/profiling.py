"""`mflctl profile`: from the user's flags to a profile file and a table."""

import itertools
import os
import platform
import shlex
import sys
import textwrap
from pathlib import Path
from typing import Any

from deploy.experiment import Experiment
from deploy.profile_files import estimate_for, save_profile
from edge_client.meters.settings import MeterSettings
from edge_client.meters.sysfs import read_label
from mfl_base.errors import InputError
from mfl_base.units import with_prefix
from mflctl.display.text import aligned, percent, printable
from mflctl.experiment_file import load_experiment
from mflctl.meter_options import check_unset, meter_settings
from protocol.device import Profile
from workloads.prepare import Prepared, prepare

_MOST_SECONDS = 3600


def profile_here(
    file: Path | None, settings: dict[str, Any], meter: str, seconds: float, out: Path | None
) -> tuple[Profile, Path]:
    """`settings` has an experiment's dotted keys, and the meter's as `meter.KEY`."""
    of_meter, experiment = _asked(file, settings, meter, seconds)
    path, prepared = _writable(out), _samples(experiment)

    from edge_client.survey import survey
    from workloads.learner import Learner

    board = read_label(Path(of_meter.sysfs, "firmware/devicetree/base/model"))
    learner = Learner(prepared.blueprint, experiment.training)
    found = survey(learner, prepared.shards[0], of_meter, estimate_for(board), seconds, _say)
    profile = found.model_copy(update={"name": platform.node()[:200]})
    save_profile(profile, path)
    return profile, path


def profile_boards(
    file: Path | None, settings: dict[str, Any], meter: str, seconds: float, out: Path | None
) -> tuple[list[tuple[Profile, Path]], list[str]]:
    """Write a file for each board of `deploy.inventory`. Also return why any board has none."""
    from deploy.ssh.inventory import load_inventory
    from deploy.ssh.surveys import survey_boards

    of_meter, experiment = _asked(file, settings, meter, seconds)
    check_unset(of_meter)
    entries = load_inventory(Path(experiment.deploy.inventory or ""))
    if not any(entry.ssh for entry in entries):
        raise InputError("No device of the inventory has `ssh`. Run `mflctl profile` on each.")
    folder = out or _unused("profiles", "")
    paths = {entry.name: _writable(folder / f"{entry.name}.json") for entry in entries}
    profiles, failures = survey_boards(entries, experiment, _samples(experiment), seconds)
    for profile in profiles:
        save_profile(profile, paths[profile.name])
    return [(profile, paths[profile.name]) for profile in profiles], failures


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


def _asked(
    file: Path | None, settings: dict[str, Any], meter: str, seconds: float
) -> tuple[MeterSettings, Experiment]:
    if not 0 < seconds <= _MOST_SECONDS:
        raise InputError(f"--seconds {seconds:g}: give more than 0 and at most {_MOST_SECONDS}.")
    of_meter, settings = meter_settings(meter, settings)
    return of_meter, load_experiment(file, settings)


def _samples(experiment: Experiment) -> Prepared:
    whole = {"missing": 0.0, "partition": "even", "samples_per_client": None}
    return prepare(experiment.task, experiment.data.model_copy(update=whole), 1, 0)


def _unused(stem: str, suffix: str) -> Path:
    stems = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    return next(path for each in stems if not (path := Path(each + suffix)).exists())


def _writable(out: Path | None) -> Path:
    """Settle the file before measuring, so that no measurement is lost."""
    path = out or _unused("profile", ".json")
    folder = next(parent for parent in path.absolute().parents or [path] if parent.exists())
    if path.is_dir() or not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise InputError(f"Cannot write the file {path}. Name another with --out.")
    return path


def _say(line: str) -> None:
    print(line, file=sys.stderr)
