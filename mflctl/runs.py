"""A run folder, opened for reading. The run may still be going."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from bs_server import records
from mfl_base.errors import InputError
from mfl_base.files import read_json, read_toml


@dataclass(frozen=True, repr=False, eq=False)
class Run:
    """What a run recorded. The rows are read on first use; `pandas.DataFrame` takes them."""

    folder: Path
    summary: records.Summary
    manifest: records.Manifest
    experiment: dict[str, Any]

    @cached_property
    def rounds(self) -> list[records.RoundRow]:
        """A row per round."""
        return _read_rows(self.folder / records.ROUNDS)

    @cached_property
    def clients(self) -> list[records.ClientRow]:
        """A row per grant."""
        return _read_rows(self.folder / records.CLIENTS)

    @cached_property
    def power(self) -> list[records.PowerRow]:
        """A row per sample of a client's power, load and temperature."""
        return _read_rows(self.folder / records.POWER)

    def __repr__(self) -> str:
        summary = self.summary
        fused = summary["accuracy"].get("fused")
        accuracy = "" if fused is None else f", accuracy {fused:.1%}"
        return (
            f"<Run {self.folder}: {summary['status']}, {summary['policy']}, "
            f"{summary['clients']} clients, {summary['rounds']} rounds{accuracy}>"
        )


def load_run(folder: str | Path) -> Run:
    """Open the folder of a run. Call it again to see how a run that is still going went on."""
    folder = Path(folder).expanduser()
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Name the folder that the run printed.")
    manifest = _read_object(folder / records.MANIFEST, "format_version", int)
    if manifest["format_version"] > records.FORMAT_VERSION:
        raise InputError(
            f"{folder} has format_version {manifest['format_version']}, and this mflctl reads "
            f"up to {records.FORMAT_VERSION}. Upgrade mflctl."
        )
    summary = _read_object(folder / records.SUMMARY, "status", str)
    if missing := records.Summary.__required_keys__ - summary.keys():
        raise InputError(f"{folder / records.SUMMARY} has no {min(missing)}. Restore the file.")
    return Run(folder.absolute(), summary, manifest, read_toml(folder / records.EXPERIMENT))


def whole_lines(content: bytes) -> bytes:
    """Leave out a last line that is still being written."""
    return content[: content.rfind(b"\n") + 1]


def parse_rows(lines: bytes) -> list[Any]:
    return [from_json(line) for line in lines.splitlines() if line.strip()]


def _read_rows(path: Path) -> list[Any]:
    try:
        return parse_rows(whole_lines(path.read_bytes()))
    except FileNotFoundError:
        return []
    except ValueError as error:
        raise InputError(f"{path} has a line that is not JSON: {error}. Restore it.") from None


def _read_object(path: Path, key: str, kind: type) -> Any:
    if not path.is_file():
        inside = min(path.parent.glob(f"*/{path.name}"), default=None)
        fix = f"a run inside it, such as {inside.parent}" if inside else "a run's own folder"
        raise InputError(f"{path.parent} is not a run: it has no {path.name}. Name {fix}.")
    content = read_json(path)
    if not (isinstance(content, dict) and isinstance(content.get(key), kind)):
        raise InputError(f"{path.parent} is not a run of mflctl: {path.name} has no {key}.")
    return content
