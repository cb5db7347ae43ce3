"""`mflctl export`: from a run's folder to a model file that needs only torch."""

from pathlib import Path
from typing import Any

from bs_server import records
from mfl_base.errors import InputError

DEFAULT_NAME = "model.pt2"


def export_run(run: Path, out: Path | None = None) -> tuple[Path, dict[str, Any]]:
    """Return the file that was written, and its description of inputs and classes."""
    for name in (records.BLUEPRINT, records.MODEL):
        if not (run / name).is_file():
            raise InputError(f"{run} has no {name}. Name the folder of a run that has ended.")
    path = run / DEFAULT_NAME if out is None else out / DEFAULT_NAME if out.is_dir() else out
    if path.suffix != ".pt2":
        raise InputError(f"torch expects the name of an exported model to end in .pt2, not {path}.")
    if out is not None and path.exists():
        raise InputError(f"{path} exists. Remove it, or give --out another name.")
    if not path.parent.is_dir():
        raise InputError(f"There is no folder {path.parent}. Create it first.")
    from workloads.exporting import export_model

    return path, export_model(run / records.BLUEPRINT, run / records.MODEL, path)


def usage(path: Path, about: dict[str, Any]) -> str:
    inputs = ", ".join(
        f"{name!r}: torch.zeros({(1, *one['shape'])}, dtype=torch.{one['dtype']})"
        for name, one in about["inputs"].items()
    )
    return (
        "Use it on raw samples, with NaN for a modality that a sample lacks:\n"
        '  files = {"about.json": ""}\n'
        f"  model = torch.export.load({str(path)!r}, extra_files=files).module()\n"
        f"  probabilities = model({{{inputs}}})\n"
        '  json.loads(files["about.json"])["classes"][probabilities[0].argmax()]'
    )
