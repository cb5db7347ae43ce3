"""Profile files: the shipped estimates, and those that `mflctl profile` and runs write."""

import re
from collections.abc import Sequence
from pathlib import Path

from mfl_base.errors import InputError, unknown
from mfl_base.files import read_json, write_whole
from mfl_base.order import natural_order
from mfl_base.settings import validated
from protocol.device import Profile

_SHIPPED = Path(__file__).with_name("profiles")
_BOARDS = {
    "pi-zero-2w": "Pi Zero 2",
    "pi3": "Pi (Compute Module )?3",
    "pi5": "Pi (Compute Module )?5",
    "orin-nano": "Orin Nano",
    "jetson-nano": "Jetson Nano",
}


def shipped_names() -> list[str]:
    return [path.stem for path in _json_files(_SHIPPED)]


def load_profiles(specs: Sequence[str]) -> list[Profile]:
    """Read each spec: a shipped name, a JSON file, or a folder of them (or a run with one)."""
    return [_load(path) for spec in specs for path in _files(spec)]


def estimate_for(board: str) -> Profile:
    """Return the shipped profile of a board as /proc/device-tree/model names it, else a Pi 4's."""
    name = next((name for name, pattern in _BOARDS.items() if re.search(pattern, board)), "pi4")
    return _load(_SHIPPED / f"{name}.json")


def save_profile(profile: Profile, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    write_whole(path, profile.model_dump_json(indent=2) + "\n")


def _files(spec: str) -> list[Path]:
    names, path = shipped_names(), Path(spec).expanduser()
    if (name := spec.strip().lower()) in names:
        return [_SHIPPED / f"{name}.json"]
    if not spec or not path.exists():
        raise InputError(
            f"{unknown('profile', spec, names)} Or give a file that `mflctl profile` wrote, "
            "or a run's folder."
        )
    if not path.is_dir():
        return [path]
    files = _json_files(path / "profiles" if (path / "profiles").is_dir() else path)
    if not files:
        raise InputError(f"{path} holds no profile (*.json). `mflctl profile --out` writes one.")
    return files


def _json_files(folder: Path) -> list[Path]:
    return sorted(folder.glob("[!.]*.[jJ][sS][oO][nN]"), key=lambda path: natural_order(path.stem))


def _load(path: Path) -> Profile:
    profile = validated(Profile, read_json(path), f"Profile {path}")
    if not (profile.seconds_per_sample or profile.flops_per_s):
        raise InputError(f"Profile {path} tells no speed. Give seconds_per_sample or flops_per_s.")
    return profile
