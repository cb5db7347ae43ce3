"""The modules that a user's code imports from its own folder: finding them, and importing them."""

import ast
import sys
from collections.abc import Mapping
from functools import lru_cache
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec
from pathlib import Path

from mfl_base.errors import InputError
from mfl_base.packages import ROOT

Files = dict[str, bytes]
"""By path within a folder."""


def module_files(top: Path, suffixes: tuple[str, ...] = (".py",)) -> Files:
    """Return a module's file, or a package's files."""
    return {
        path.relative_to(top.parent).as_posix(): path.read_bytes()
        for path in (top, *sorted(top.rglob("*")))
        if path.suffix in suffixes and path.is_file()
    }


def imported_by(files: Mapping[str, bytes], folder: Path) -> dict[str, Files]:
    """Return the modules in `folder` that `files` import anywhere, directly or through others."""
    found: dict[str, Files] = {}
    waiting = [source for name, source in files.items() if name.endswith(".py")]
    while waiting:
        for name in _imports(waiting.pop()) - found.keys():
            if top := _place(name, folder):
                found[name] = module_files(top)
                waiting += found[name].values()
    return dict(sorted(found.items()))


def make_importable(modules: Mapping[str, Files], folder: Path) -> None:
    """Let these names mean these modules, in place of an earlier version or another folder's.

    The folder stays off `sys.path`, so nothing else in it can shadow a module.
    """
    for name, files in modules.items():
        if name in _Finder.known and _Finder.known[name] != (folder, files):
            for loaded in [each for each in sys.modules if each.partition(".")[0] == name]:
                del sys.modules[loaded]
        if origin := getattr(sys.modules.get(name), "__file__", None):
            place = Path(origin).resolve()
            if not any(place == (folder / each).resolve() for each in files):
                raise InputError(
                    f"{folder / next(iter(files))} cannot be imported as '{name}', which already "
                    f"means {origin}. Rename yours."
                )
        _Finder.known[name] = folder, files
        sys.path_importer_cache.pop(str(folder), None)  # its listing may predate the file
    if modules and _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)


class _Finder:
    known: dict[str, tuple[Path, Files]] = {}  # noqa: RUF012 - one for the process

    @classmethod
    def find_spec(cls, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return PathFinder.find_spec(name, [str(cls.known[name][0])]) if name in cls.known else None


def _place(name: str, folder: Path) -> Path | None:
    package, module = folder / name, folder / f"{name}.py"
    if (package / "__init__.py").is_file():
        return None if folder == ROOT else package  # not mflctl's own
    if module.is_file():
        return module
    if any(package.glob("*.py")):  # a plain folder gives way to an installed package
        installed = find_spec(name)
        return None if installed and installed.origin else package
    return None


@lru_cache(maxsize=1024)
def _imports(source: bytes) -> frozenset[str]:
    try:
        nodes = list(ast.walk(ast.parse(source)))
    except (SyntaxError, ValueError):
        return frozenset()  # importing it tells the user
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += [n.module or "" for n in nodes if isinstance(n, ast.ImportFrom) and not n.level]
    tops = frozenset(name.partition(".")[0] for name in names)
    return tops - sys.stdlib_module_names - {"mflctl"}
