"""The one door through which built-in and users' policies, aggregators, tasks and meters enter."""

import hashlib
import importlib
import inspect
import os
import sys
import traceback
from collections.abc import Iterable, Mapping
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import TypeVar

from mfl_base.errors import InputError, unknown
from mfl_base.neighbours import Files, imported_by, make_importable, module_files

Seam = TypeVar("Seam")

_CODE_FOLDER = "code"
_CODE_FOLDER_VARIABLE = "MFLCTL_CODE"
_MODULES_FOLDER = "modules"
_PACKAGE_SUFFIXES = (".py", ".json", ".toml", ".txt")
_entry_points_used: dict[tuple[str, str], str] = {}
"""By kind and name. Looking them up again for each client's bundle would be slow."""


def load_plugin(spec: str, seam: type[Seam], built_in: Mapping[str, str]) -> type[Seam]:
    """Find a subclass of `seam` by built-in name, entry point, `module:Name` or `file.py:Name`."""
    kind = seam.__name__.lower()
    target = built_in.get(spec.lower(), spec)
    if target.endswith(".py"):
        raise InputError(f"Name the {kind}'s class too, as {spec}:My{seam.__name__}.")
    if ":" not in target:
        target = _entry_points_used[kind, spec] = _entry_point(kind, spec, built_in)
    place, _, name = target.rpartition(":")
    module = _import(place)
    found = getattr(module, name, None)
    if found is None:
        classes = [key for key, value in vars(module).items() if _derives(value, seam)]
        if classes := [each for each in classes if getattr(module, each) is not seam]:
            raise InputError(f"{place}: {unknown('class', name, classes)}")
        raise InputError(f"{place} has no class {name}. Derive it from mflctl.{seam.__name__}.")
    if not _derives(found, seam):
        raise InputError(f"{spec} is no {kind}. Derive it from mflctl.{seam.__name__}.")
    if inspect.isabstract(found):
        raise InputError(f"{spec} has no {min(found.__abstractmethods__)}(). Add that method.")
    plugin: type[Seam] = found
    return plugin


def spec_of(plugin: str | type) -> str:
    """Return the `module:Name` of a class that was given as itself."""
    if isinstance(plugin, str):
        return plugin
    if getattr(sys.modules.get(plugin.__module__), plugin.__name__, None) is not plugin:
        raise InputError(
            f"Define {plugin.__name__} at the top level of a script, cell or module, and keep its "
            "name for it: a run finds its classes by their names."
        )
    return f"{plugin.__module__}:{plugin.__name__}"


def plugin_file(spec: str) -> Path | None:
    """Return the file that a `file.py:Name` spec names, or None for any other spec."""
    place = spec.rpartition(":")[0]
    return Path(place) if place.endswith(".py") else None


def code_files(spec: str) -> Files:
    """Return the user's code behind a spec that has been loaded, as it lies in a bundle."""
    if path := plugin_file(spec):
        files = _with_neighbours({path.name: _source(path)}, path.parent)
        return {f"{_copied_folder(path)}/{name}": content for name, content in files.items()}
    files = _module_files(spec)
    for (kind, name), target in _entry_points_used.items():
        if name == spec:
            about = f"mflctl_{kind}-0.dist-info"
            files |= _module_files(target)
            files[f"{about}/METADATA"] = f"Name: mflctl-{kind}\nVersion: 0\n".encode()
            files[f"{about}/entry_points.txt"] = f"[mflctl.{kind}]\n{name} = {target}\n".encode()
    return {f"{_MODULES_FOLDER}/{name}": content for name, content in files.items()}


def copy_code(specs: Iterable[str], bundle: Path) -> None:
    """Put the code that `specs` name into a participant's bundle: code never goes over MQTT."""
    for spec in specs:
        place, _, name = spec.rpartition(":")
        if place == "__main__":
            raise InputError(
                f"{name} is defined in a notebook or in the running script, which other processes "
                f"cannot import. Put it in a file of its own, and name it as file.py:{name}."
            )
        for relative, content in code_files(spec).items():
            path = bundle / _CODE_FOLDER / relative
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)


def use_copied_code(bundle: Path) -> None:
    """Make this process take users' files from a bundle, and modules that it has not installed."""
    os.environ[_CODE_FOLDER_VARIABLE] = str(bundle / _CODE_FOLDER)
    if (modules := bundle / _CODE_FOLDER / _MODULES_FOLDER).is_dir():
        sys.path.append(str(modules))


def _derives(value: object, seam: type) -> bool:
    return isinstance(value, type) and issubclass(value, seam)


def _source(path: Path) -> bytes:
    if not path.is_file():
        raise InputError(f"There is no file {path}. Check the path before the colon.")
    return path.read_bytes()


def _copied_folder(path: Path) -> str:
    """Keep a user's file and its neighbours apart from others of the same names."""
    return hashlib.sha256(os.fsencode(path)).hexdigest()[:8]


def _with_neighbours(files: Files, folder: Path) -> Files:
    neighbours = imported_by(files, folder).values()
    return {name: content for each in neighbours for name, content in each.items()} | files


def _module_files(spec: str) -> Files:
    """A module that only the device has, such as a meter's, has none."""
    top = spec.rpartition(":")[0].partition(".")[0]
    found = find_spec(top) if top.isidentifier() and top != "__main__" else None
    places = (found.submodule_search_locations or [found.origin or ""]) if found else []
    files: Files = {}
    for place in map(Path, filter(None, places)):
        own = module_files(place, _PACKAGE_SUFFIXES)
        is_installed = place.parent.name in ("site-packages", "dist-packages")
        files |= own if is_installed else _with_neighbours(own, place.parent)
    return files


def _entry_point(kind: str, name: str, built_in: Mapping[str, str]) -> str:
    from importlib.metadata import entry_points

    installed = {point.name.lower(): point.value for point in entry_points(group=f"mflctl.{kind}")}
    if name.lower() not in installed:
        complaint = unknown(kind, name, [*built_in, *installed])
        raise InputError(f"{complaint} Your own goes as file.py:Name.")
    return installed[name.lower()]


def _import(place: str) -> ModuleType:
    try:
        return _import_file(Path(place)) if place.endswith(".py") else _import_module(place)
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if frame.filename.endswith(Path(place).name)]
        line = f" (line {own[-1].lineno})" if own else ""
        cause = f"Cannot import {place}{line}: {type(error).__name__}: {error}"
        if isinstance(error, ModuleNotFoundError):
            cause += ". Install it, and for containers and boards list it in deploy.requirements."
        raise InputError(cause) from error


def _import_module(name: str) -> ModuleType:
    """What is not installed is looked for in the working folder."""
    top = name.partition(".")[0]
    if not all(word.isidentifier() for word in name.split(".")):
        raise InputError(f"'{name}' is no module's name. Give a file with its .py: file.py:Name.")
    if top not in sys.modules and find_spec(top) is None:
        local = imported_by({"main.py": f"import {top}".encode()}, Path.cwd())
        if top not in local:
            raise InputError(
                f"The module {top} is neither installed nor in {Path.cwd()}. Install it, or name "
                "its file as path/to/file.py:Name."
            )
        make_importable(local, Path.cwd())
    return importlib.import_module(name)


def _import_file(path: Path) -> ModuleType:
    copied = _copied_folder(path)
    if folder := os.environ.get(_CODE_FOLDER_VARIABLE):
        path = Path(folder, copied, path.name)
    source = _source(path)
    neighbours = imported_by({path.name: source}, path.parent)
    make_importable(neighbours, path.parent.absolute())
    # Keyed by content, so that a notebook sees an edit.
    digest = hashlib.sha256(repr((copied, source, neighbours)).encode()).hexdigest()
    key = f"mflctl_plugin_{digest[:16]}"
    if key not in sys.modules:
        module = sys.modules[key] = ModuleType(key)
        module.__file__ = str(path)
        try:
            exec(compile(source, path, "exec"), vars(module))
        except BaseException:
            del sys.modules[key]
            raise
    return sys.modules[key]
