"""What a client or base station needs on another machine: packages, and our own source files."""

import hashlib
import re
from collections.abc import Mapping
from importlib import metadata

from mfl_base.neighbours import module_files
from mfl_base.packages import PACKAGES, ROOT

NEEDS = ("numpy", "paho-mqtt", "psutil", "pydantic", "safetensors")
"""Beside torch, which comes from `TORCH_CPU_INDEX` because its default build brings CUDA."""
TORCH_CPU_INDEX = "https://download.pytorch.org/whl/cpu"
_SUFFIXES = (".py", ".typed", ".txt", ".json", ".toml", ".sh")


def requirement(name: str) -> str:
    """Return the versions of `name` that this installation asks for, such as `numpy>=2`."""
    lines = (line.partition(";")[0].replace(" ", "") for line in metadata.requires("mflctl") or ())
    return next(line for line in lines if re.split(r"[^\w.-]", line)[0] == name)


def requirements() -> list[str]:
    """Return everything to install but torch."""
    return [requirement(name) for name in NEEDS]


def package_files() -> dict[str, bytes]:
    """Return our files by their paths within a folder on `sys.path`, however we were installed."""
    files: dict[str, bytes] = {}
    for package in PACKAGES:
        files |= module_files(ROOT / package, _SUFFIXES)
    return files


def source_files() -> dict[str, bytes]:
    """Return our files with their metadata.

    It lists no dependencies, so that a user's package which requires mflctl is content with this
    copy.
    """
    version = metadata.version("mflctl")
    about = f"Metadata-Version: 2.1\nName: mflctl\nVersion: {version}\n"
    return package_files() | {f"mflctl-{version}.dist-info/METADATA": about.encode()}


def content_hash(files: Mapping[str, bytes]) -> str:
    digest = hashlib.sha256()
    for name, content in sorted(files.items()):
        digest.update(f"{name!a} {len(content)}\n".encode())
        digest.update(content)
    return digest.hexdigest()[:16]
