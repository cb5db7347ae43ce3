"""Keeps a copy of a folder up to date over a byte stream, whatever the size of its files.

A message is a line of JSON, and a file is such a line followed by its bytes. Rows and logs only
grow, so only their new ends travel. A copy of a run folder is always one that a station can go on
from: its checkpoint and its rows are of the same moment.
"""

import contextlib
import fcntl
import io
import json
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from bs_server import records

Stream = io.BufferedIOBase
Versions = Mapping[str, Sequence[int]]
"""Size and modification time, by name."""

ANY_FILE = re.compile(r"(?!\.)(?!.*/\.\./)[^/].*", re.DOTALL)
_ROWS = (records.CLIENTS, records.POWER, records.REJECTIONS, records.ROUNDS)
_WHOLE = (records.CHECKPOINT, records.MODEL, records.SUMMARY, records.LIVE)
RUN_FILE = re.compile(
    "|".join(map(re.escape, _ROWS + _WHOLE))
    + rf"|{records.PROFILES}/[\w-]+\.json|{records.LOGS}/[\w-]+\.log"
)
"""What the cluster writes. The rest of a run folder is the command's, and never travels."""
_STAGING = ".incoming-"
_BLOCK_BYTES = 2**20
_LONGEST_MESSAGE_BYTES = 2**22


def say(stream: Stream, message: Any) -> None:
    stream.write(json.dumps(message).encode() + b"\n")
    stream.flush()


def hear(stream: Stream) -> Any:
    line = stream.readline(_LONGEST_MESSAGE_BYTES)
    try:
        return json.loads(line)
    except ValueError:
        raise ConnectionError("the connection ended") from None


@contextlib.contextmanager
def locked(path: Path) -> Iterator[None]:
    """Keep other threads and processes out."""
    with path.open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def versions(folder: Path, files: re.Pattern[str]) -> Versions:
    found = {}
    for path in (*folder.glob("*"), *folder.glob("[!.]*/**/*")):
        if files.fullmatch(name := path.relative_to(folder).as_posix()) and path.is_file():
            with contextlib.suppress(FileNotFoundError):
                found[name] = _version(path.stat())
    return found


def send(
    stream: Stream,
    folder: Path,
    files: re.Pattern[str],
    known: Versions,
    lock: contextlib.AbstractContextManager[None] | None = None,
) -> None:
    """Send what a copy with the `known` versions lacks. `lock` is never held while sending."""
    with contextlib.ExitStack() as stack:
        with lock or contextlib.nullcontext():
            present, pinned = _one_moment(folder, files, stack)
        for name, (size, _) in present.items():
            with contextlib.suppress(FileNotFoundError):
                if _grows(name) and size > (offset := known.get(name, [0])[0]):
                    with (folder / name).open("rb") as file:
                        _send_file(stream, name, file, offset, size)
                elif not _grows(name) and list(known.get(name, ())) != present[name]:
                    with pinned.get(name) or (folder / name).open("rb") as file:
                        _send_file(stream, name, file, 0, os.fstat(file.fileno()).st_size)
        say(stream, None)


@contextlib.contextmanager
def received(stream: Stream, folder: Path, files: re.Pattern[str]) -> Iterator[Callable[[], None]]:
    """Take all that `send` sent, and yield a function that puts it in place."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=_STAGING, dir=folder) as staging:
        pieces: list[tuple[str, int, Path]] = []
        while header := hear(stream):
            name, offset, size, modified_ns = header
            if not files.fullmatch(name):
                raise ConnectionError(f"{name!r} does not belong in {folder}")
            piece = Path(staging, str(len(pieces)))
            with piece.open("wb") as file:
                _copy(stream, file, size - offset)
            os.utime(piece, ns=(modified_ns, modified_ns))
            pieces.append((name, offset, piece))

        def place() -> None:
            # As in the ledger, no row may come before the checkpoint that covers it.
            pieces.sort(key=lambda each: (each[0] == records.SUMMARY, _grows(each[0]), each[0]))
            for name, offset, piece in pieces:
                _place(piece, folder / name, offset if _grows(name) else None)

        yield place


def receive(stream: Stream, folder: Path, files: re.Pattern[str]) -> None:
    """For a folder that only the caller writes to."""
    for torn in folder.glob(f"{_STAGING}*"):
        shutil.rmtree(torn)
    with received(stream, folder, files) as place:
        place()


def _one_moment(
    folder: Path, files: re.Pattern[str], stack: contextlib.ExitStack
) -> tuple[Versions, dict[str, io.BufferedReader]]:
    """Measure the rows while one checkpoint stands, and open a summary that is not ahead of it."""
    checkpoint = folder / records.CHECKPOINT
    while True:
        pinned = {
            name: stack.enter_context((folder / name).open("rb"))
            for name in (records.SUMMARY, records.CHECKPOINT)
            if (folder / name).exists()
        }
        present = versions(folder, files)
        held = pinned.get(records.CHECKPOINT)
        if not checkpoint.exists() or (
            held and os.path.samestat(os.fstat(held.fileno()), checkpoint.stat())
        ):
            return present, pinned
        stack.close()


def _grows(name: str) -> bool:
    return name in _ROWS or name.startswith(f"{records.LOGS}/")


def _version(facts: os.stat_result) -> list[int]:
    return [facts.st_size, facts.st_mtime_ns]


def _send_file(stream: Stream, name: str, file: io.BufferedReader, offset: int, size: int) -> None:
    say(stream, [name, offset, size, os.fstat(file.fileno()).st_mtime_ns])
    file.seek(offset)
    _copy(file, stream, size - offset)


def _copy(source: Stream, target: Stream, size: int) -> None:
    while size > 0:
        if not (block := source.read(min(size, _BLOCK_BYTES))):
            raise ConnectionError("a file ended early")
        size -= target.write(block)


def _place(piece: Path, path: Path, offset: int | None) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with piece.open("rb") as source:
        if offset is None:
            if path.name != records.LIVE:
                os.fsync(source.fileno())
            piece.replace(path)
            return
        with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT, 0o666), "wb") as file:
            file.seek(offset)
            shutil.copyfileobj(source, file)
            file.flush()
            os.fsync(file.fileno())
