"""Making a run's folder, and the files in it that the command writes rather than the station."""

import contextlib
import itertools
import json
import os
import platform
import re
import shutil
import time
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any

import psutil

from bs_server import records
from bs_server.recording.summary_file import amend_summary
from bs_server.records import Manifest
from mfl_base.errors import InputError
from mfl_base.files import write_json, write_whole

if TYPE_CHECKING:
    from deploy.experiment import Experiment
    from deploy.launch import Launch

DEFAULT_PARENT = Path("runs")
_VERSIONS_OF = ("mflctl", "torch", "numpy", "paho-mqtt", "pydantic", "safetensors")


@contextlib.contextmanager
def claimed(out: Path | None, experiment: "Experiment") -> Iterator[Path]:
    """Yield a folder that no other run has. It goes again if the run is refused."""
    try:
        existed = out is not None and out.exists()
        folder = _claim(out) if out else _claim_new(experiment)
    except OSError as error:
        raise InputError(
            f"Cannot make the run folder {error.filename}: {error.strerror}."
        ) from None
    try:
        yield folder
    except BaseException as error:
        begun = (
            folder / records.CHECKPOINT
            if isinstance(error, InputError)
            else folder / records.SUMMARY
        )
        if not begun.exists():
            for path in folder.iterdir():
                shutil.rmtree(path) if path.is_dir() else path.unlink()
            if not existed:
                folder.rmdir()
        raise


def _claim(folder: Path) -> Path:
    taken = InputError(
        f"{folder} is not an empty folder, and a run never overwrites anything. "
        "Choose another --out, or go on with an earlier run by `mflctl resume`."
    )
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise taken
    try:
        (folder / records.LOGS).mkdir(parents=True)  # of two runs, only one can
    except FileExistsError:
        raise taken from None
    return folder.resolve()


def _claim_new(experiment: "Experiment") -> Path:
    policy = re.sub(r"[^\w-]", "-", experiment.policy.name.rpartition(":")[2])[:40]
    stem = f"{time.strftime('%Y%m%d-%H%M%S')}-{policy}"
    DEFAULT_PARENT.mkdir(exist_ok=True)
    for number in itertools.count(1):
        with contextlib.suppress(InputError):
            return _claim(DEFAULT_PARENT / (stem if number == 1 else f"{stem}-{number}"))
    raise AssertionError


def write_first_files(launch: "Launch") -> None:
    """Describe the run before it starts. The summary comes last, and marks the folder as a run."""
    from bs_server.radio.cell import Cell
    from bs_server.recording.totals import Totals
    from mflctl.experiment_file import save_experiment

    site, experiment, blueprint = launch.site, launch.experiment, launch.prepared.blueprint
    positions_m = Cell(experiment.radio, experiment.seed, launch.names).positions_m(1)
    manifest: Manifest = {
        "format_version": records.FORMAT_VERSION,
        "run_id": site.run_id,
        "started": time.strftime("%Y-%m-%dT%H:%M:%S%z"),
        "backend": site.backend,
        "versions": {"python": platform.python_version()}
        | {name: metadata.version(name) for name in _VERSIONS_OF},
        "hardware": _hardware(),
        "data": launch.prepared.hashes,
        "modalities": list(blueprint.modalities),
        "fleet": [
            {
                "client": device.name,
                "samples": shard.samples if shard else None,
                "modalities": list(shard.modalities) if shard else None,
                "position_m": None if positions_m is None else positions_m[index].tolist(),
                "cpu_share": device.cpu_share,
            }
            for index, (device, shard) in enumerate(zip(launch.devices, launch.shards, strict=True))
        ],
    }
    save_experiment(experiment, site.folder / records.EXPERIMENT)
    write_json(site.folder / records.MANIFEST, manifest)
    write_whole(site.folder / records.BLUEPRINT, blueprint.model_dump_json())
    for name in (records.ROUNDS, records.CLIENTS):
        (site.folder / name).touch()
    write_json(site.folder / records.SUMMARY, Totals(launch.station_plan()).summary("running"))


def reopen(launch: "Launch") -> None:
    """Mark an earlier run as going again, if its data and fleet are still the same."""
    from mflctl.experiment_file import save_experiment

    folder = launch.site.folder
    manifest: Manifest = json.loads((folder / records.MANIFEST).read_bytes())
    if manifest["data"] != launch.prepared.hashes:
        raise InputError(
            f"The data of {launch.experiment.task.name} has changed since this run began. "
            "Put the earlier data back, or start a new run."
        )
    if [each["client"] for each in manifest["fleet"]] != launch.names:
        raise InputError("The fleet has changed since this run began. Put the inventory back.")
    save_experiment(launch.experiment, folder / records.EXPERIMENT)
    amend_summary(folder, status="running", reason=None)


def _hardware() -> dict[str, Any]:
    processor = platform.machine()
    with contextlib.suppress(OSError):
        named = re.search(
            r"^[Mm]odel(?: name)?\s*: (\D.*)", Path("/proc/cpuinfo").read_text(), re.M
        )
        processor = named[1] if named else processor
    return {
        "system": f"{platform.system()} {platform.release()}",
        "machine": platform.machine(),
        "processor": processor,
        "cores": os.cpu_count(),
        "memory_bytes": psutil.virtual_memory().total,
    }
