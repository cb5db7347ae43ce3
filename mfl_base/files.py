"""Reading the files that users write, and writing ours so that a crash leaves them whole."""

import json
import os
import re
import tomllib
import unicodedata
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

from mfl_base.errors import InputError

MAX_SETTINGS_BYTES = 16 * 2**20


def read_text(path: Path, max_bytes: int = MAX_SETTINGS_BYTES) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = "" if path.stat().st_size > max_bytes else file.read(max_bytes + 1)
            if max(len(text), path.stat().st_size) > max_bytes:
                raise InputError(f"{path} is larger than the limit of {max_bytes >> 20} MiB.")
            return text
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it with the UTF-8 encoding.") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


def _parsed(path: Path, parse: Callable[[str], Any], language: str) -> Any:
    text = read_text(path)
    try:
        return parse(text)
    except RecursionError:
        raise InputError(f"{path} is nested too deeply to be a settings file.") from None
    except ValueError as error:
        raise InputError(
            f"{path} is not valid {language}: {error}.{_odd_sign(text, error)}"
        ) from None


def _odd_sign(text: str, error: ValueError) -> str:
    """Name a pasted curly quote or no-break space. The line itself may hold a password."""
    if place := re.search(r"line (\d+),? column (\d+)", str(error)):
        line, column = map(int, place.groups())
        sign = text.split("\n")[line - 1][column - 1 : column]
        if not sign.isascii():
            return f" There is a {unicodedata.name(sign, ascii(sign)).lower()} there. Retype it."
    return ""


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"'{key}' is given twice; keep one")
    return found


def read_toml(path: Path) -> dict[str, Any]:
    hint = 'TOML (each line is key = value, with text and units in quotes: "10 MHz")'
    return dict(_parsed(path, tomllib.loads, hint))


def read_json(path: Path) -> Any:
    hint = "JSON (which has no comments, and no comma before a closing bracket)"
    return _parsed(path, json.JSONDecoder(object_pairs_hook=_without_repeats).decode, hint)


def is_utf8(path: Path | str) -> bool:
    """A path may hold any bytes, which TOML and JSON cannot."""
    return re.search("[\ud800-\udfff]", str(path)) is None


def files_in(folder: Path, leave_out: str = "") -> dict[str, bytes]:
    """Return each file's content by its path within the folder."""
    paths = (path for path in folder.rglob("*") if path.is_file() and path != folder / leave_out)
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def write_whole(
    path: Path, content: bytes | str, *, private: bool = False, durable: bool = False
) -> None:
    """Replace `path` in one step, so that readers see the old content or the new.

    A durable file is on the disk by then, so that this holds after a power cut too.
    """
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | getattr(os, "O_BINARY", 0)
    try:
        with os.fdopen(os.open(partial, flags, 0o600 if private else 0o666), "wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Path, value: Any) -> None:
    write_whole(path, json.dumps(value, indent=1, allow_nan=False) + "\n")


def user_folder(kind: str) -> Path:
    """Return this user's `cache` or `state` folder for mflctl, by the XDG convention."""
    default = {"cache": ".cache", "state": ".local/state"}[kind]
    return Path(os.environ.get(f"XDG_{kind.upper()}_HOME") or Path.home() / default) / "mflctl"
