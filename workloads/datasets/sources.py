"""Finds a release's files in folders and archives. Nothing is unpacked to disk."""

import gzip
import io
import os
import re
import tarfile
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from numpy.typing import NDArray

from mfl_base.errors import InputError

MAX_FILE_BYTES = 128 * 2**20
_USUAL_BYTES = 2**20
"""A read reserves all that it asks for, which is slow over thousands of small files."""
LFS_STUB = b"version https://git-lfs"
_ARCHIVES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError)

Arrays = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Found:
    place: str
    """Where the file is, for messages."""
    name: re.Match[str]
    content: bytes

    def lines(self) -> list[str]:
        return self.content.decode("utf-8-sig", errors="replace").splitlines()


class NothingFound(InputError):
    """The sources hold no file of the set."""


def find(sources: Sequence[Path], pattern: str, what: str, stubs: bool = False) -> Iterator[Found]:
    """Yield, in one pass, the files whose path ends in `pattern`, whatever its letter case."""
    wanted = re.compile(f"(?:^|/)(?:{pattern})$", re.IGNORECASE)
    found = None
    for source in sources:
        if not source.exists():
            raise InputError(f"There is no file or folder {source}.")
        for found in _search(source, wanted):
            if found.content.startswith(LFS_STUB) and not stubs:
                raise InputError(
                    f"{found.place} is a Git LFS stub: a short text that a zip download, or a "
                    "clone without Git LFS, leaves in place of the real file. Run `git lfs pull` "
                    "in a clone, or leave out the source and mflctl downloads the set."
                )
            yield found
    if found is None:
        raise NothingFound(
            f"Found no {what} in {', '.join(map(str, sources))}. "
            "Name the release's folder, or its zip or tar archive."
        )


def _search(source: Path, wanted: re.Pattern[str]) -> Iterator[Found]:
    """A folder's loose files come first; failing those, its first archive that has any."""
    paths = list(_walk(source)) if source.is_dir() else [source]
    found = None
    for path in paths:
        if name := wanted.search(path.absolute().as_posix()):
            with path.open("rb") as file:
                found = _read(str(path), name, file)
            yield found
    for path in paths:
        if found is None and path.name.lower().endswith(_ARCHIVES):
            try:
                for found in _members(path, wanted):
                    yield found
            except _DAMAGE as error:
                raise _damaged(str(path), error) from None


def _walk(folder: Path) -> Iterator[Path]:
    seen = set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        real = Path(parent).resolve()
        folders[:] = [] if real in seen else sorted(name for name in folders if name[0] != ".")
        if real not in seen:
            yield from (Path(parent, name) for name in sorted(files) if name[0] != ".")
        seen.add(real)


def _members(archive: Path, wanted: re.Pattern[str]) -> Iterator[Found]:
    if archive.suffix.lower() == ".zip":
        with zipfile.ZipFile(archive) as zipped:
            for entry in zipped.infolist():
                if name := wanted.search(entry.filename.replace("\\", "/")):
                    with zipped.open(entry) as file:
                        yield _read(f"{entry.filename} in {archive}", name, file)
        return
    with tarfile.open(archive) as tarred:
        for member in tarred:
            name = wanted.search(member.name)
            if name and member.isfile() and (stream := tarred.extractfile(member)):
                yield _read(f"{member.name} in {archive}", name, stream)


def _read(place: str, name: re.Match[str], file: IO[bytes]) -> Found:
    try:
        content = file.read(_USUAL_BYTES)
        if len(content) == _USUAL_BYTES:
            content += file.read(MAX_FILE_BYTES)
        if content.startswith(b"\x1f\x8b"):
            content = gzip.GzipFile(fileobj=io.BytesIO(content)).read(MAX_FILE_BYTES + 1)
    except _DAMAGE as error:
        raise _damaged(place, error) from None
    if len(content) > MAX_FILE_BYTES:
        raise InputError(f"{place} is larger than the limit of {MAX_FILE_BYTES >> 20} MiB a file.")
    return Found(place, name, content)


def _damaged(place: str, error: Exception) -> InputError:
    cause = str(error).splitlines()[0].rstrip(":")
    return InputError(f"{place} is damaged or cut short ({cause}). Download it again.")
