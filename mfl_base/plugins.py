"""The one door through which built-in and users' policies, aggregators, tasks and meters enter."""

import hashlib
import importlib
import os
import sys
import traceback
from collections.abc import Iterable, Mapping
from pathlib import Path
from types import ModuleType
from typing import TypeVar

from mfl_base.errors import InputError, unknown

Seam = TypeVar("Seam")

_CODE_FOLDER = "code"
_CODE_FOLDER_VARIABLE = "MFLCTL_CODE"


def load_plugin(spec: str, seam: type[Seam], built_in: Mapping[str, str]) -> type[Seam]:
    """Find a subclass of `seam` by built-in name, entry point, `module:Name` or `file.py:Name`."""
    kind = seam.__name__.lower()
    target = built_in.get(spec.lower(), spec)
    if ":" not in target:
        target = _entry_point(kind, spec, built_in)
    place, _, name = target.rpartition(":")
    module = _import(place)
    found = getattr(module, name, None)
    if found is None:
        classes = [key for key, value in vars(module).items() if isinstance(value, type)]
        raise InputError(f"{place}: {unknown('class', name, classes)}")
    if not (isinstance(found, type) and issubclass(found, seam)):
        raise InputError(f"{spec} is not a {kind}. Derive it from mflctl.{seam.__name__}.")
    return found


def plugin_file(spec: str) -> Path | None:
    """Return the file that a `file.py:Name` spec names, or None for any other spec."""
    place = spec.rpartition(":")[0]
    return Path(place) if place.endswith(".py") else None


def copy_code(specs: Iterable[str], bundle: Path) -> None:
    """Put the files that `specs` name into a participant's bundle: code never goes over MQTT."""
    for path in filter(None, map(plugin_file, specs)):
        (bundle / _CODE_FOLDER).mkdir(exist_ok=True)
        (bundle / _CODE_FOLDER / _copied_name(path)).write_bytes(_source(path))


def use_copied_code(bundle: Path) -> None:
    """Make this process take users' files from a bundle."""
    os.environ[_CODE_FOLDER_VARIABLE] = str(bundle / _CODE_FOLDER)


def _source(path: Path) -> bytes:
    if not path.is_file():
        raise InputError(f"There is no file {path}. Check the path before the colon.")
    return path.read_bytes()


def _copied_name(path: Path) -> str:
    """Name the copy of a user's file, apart from others of the same name in other folders."""
    return f"{path.stem}_{hashlib.sha256(os.fsencode(path)).hexdigest()[:8]}.py"


def _entry_point(kind: str, name: str, built_in: Mapping[str, str]) -> str:
    from importlib.metadata import entry_points

    installed = {point.name: point.value for point in entry_points(group=f"mflctl.{kind}")}
    if name not in installed:
        complaint = unknown(kind, name, [*built_in, *installed])
        raise InputError(f"{complaint} Your own goes as file.py:Name.")
    return installed[name]


def _import(place: str) -> ModuleType:
    try:
        return (
            _import_file(Path(place)) if place.endswith(".py") else importlib.import_module(place)
        )
    except InputError:
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if frame.filename.endswith(Path(place).name)]
        line = f" (line {own[-1].lineno})" if own else ""
        raise InputError(f"Cannot import {place}{line}: {type(error).__name__}: {error}") from error


def _import_file(path: Path) -> ModuleType:
    name = _copied_name(path)
    if folder := os.environ.get(_CODE_FOLDER_VARIABLE):
        path = Path(folder, name)
    source = _source(path)
    # Keyed by content, so that a notebook sees an edit to the file.
    key = "mflctl_plugin_" + hashlib.sha256(name.encode() + source).hexdigest()[:16]
    if key not in sys.modules:
        module = sys.modules[key] = ModuleType(key)
        module.__file__ = str(path)
        try:
            exec(compile(source, path, "exec"), vars(module))
        except BaseException:
            del sys.modules[key]
            raise
    return sys.modules[key]
