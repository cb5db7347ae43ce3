"""What a client or base station needs on another machine: packages, and our own source files."""

import hashlib
import re
from collections.abc import Mapping
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from mfl_base.plugins import plugin_file

if TYPE_CHECKING:
    from bs_server.settings import Study

PACKAGES = ("mflctl", "deploy", "bs_server", "edge_client", "workloads", "protocol", "mfl_base")
NEEDS = ("numpy", "paho-mqtt", "psutil", "pydantic", "safetensors")
"""Beside torch, which comes from `TORCH_CPU_INDEX` because its default build brings CUDA."""
TORCH_CPU_INDEX = "https://download.pytorch.org/whl/cpu"
_SUFFIXES = {".py", ".typed", ".txt", ".json", ".toml", ".sh"}


def requirement(name: str) -> str:
    """Return the versions of `name` that this installation asks for, such as `numpy>=2`."""
    lines = (line.partition(";")[0].replace(" ", "") for line in metadata.requires("mflctl") or ())
    return next(line for line in lines if re.split(r"[^\w.-]", line)[0] == name)


def requirements() -> list[str]:
    """Return everything to install but torch."""
    return [requirement(name) for name in NEEDS]


def source_files() -> dict[str, bytes]:
    """Return our files by their paths within a folder on `sys.path`, however we were installed.

    The metadata among them lists no dependencies, so that a user's package which requires mflctl
    is content with this copy.
    """
    root, version = Path(__file__).parent.parent, metadata.version("mflctl")
    files = {name: text for package in PACKAGES for name, text in _tree(root / package).items()}
    about = f"Metadata-Version: 2.1\nName: mflctl\nVersion: {version}\n"
    return files | {f"mflctl-{version}.dist-info/METADATA": about.encode()}


def plugin_files(study: "Study") -> dict[str, bytes]:
    """Return, likewise, the Python packages that a study names by `module:Name` or entry point.

    Plugins named as `file.py:Name` travel in the bundles instead.
    """
    files: dict[str, bytes] = {}
    for kind in ("task", "policy", "aggregator"):
        spec: str = getattr(study, kind).name
        for point in metadata.entry_points(group=f"mflctl.{kind}", name=spec):
            about = f"Metadata-Version: 2.1\nName: mflctl-{kind}\nVersion: 0\n"
            listed = f"[{point.group}]\n{point.name} = {point.value}\n"
            files[f"mflctl_{kind}-0.dist-info/METADATA"] = about.encode()
            files[f"mflctl_{kind}-0.dist-info/entry_points.txt"] = listed.encode()
            spec = point.value
        named = None if plugin_file(spec) else re.fullmatch(r"(\w+)[\w.]*:\w+", spec)
        if named and named[1] not in PACKAGES and (found := find_spec(named[1])):
            for place in found.submodule_search_locations or filter(None, [found.origin]):
                files |= _tree(Path(place))
    return files


def _tree(top: Path) -> dict[str, bytes]:
    return {
        path.relative_to(top.parent).as_posix(): path.read_bytes()
        for path in (top, *sorted(top.rglob("*")))
        if path.suffix in _SUFFIXES and path.is_file()
    }


def content_hash(files: Mapping[str, bytes]) -> str:
    digest = hashlib.sha256()
    for name, content in sorted(files.items()):
        digest.update(f"{name!a} {len(content)}\n".encode())
        digest.update(content)
    return digest.hexdigest()[:16]
