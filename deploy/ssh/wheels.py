"""The packages of a board, downloaded once on this machine for its processor and its Python."""

import hashlib
import io
import json
import shutil
import sys
import tempfile
import threading
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from deploy import children, sources
from deploy.doctor.findings import BoardError
from deploy.ssh.agent import Facts
from deploy.ssh.progress import say
from mfl_base.files import user_folder

if TYPE_CHECKING:
    from deploy.experiment import Experiment


def zipped(files: Mapping[str, bytes]) -> bytes:
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as packed:
        for name, content in files.items():
            packed.writestr(name, content)
    return archive.getvalue()


def file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:24]


def platform_options(facts: Facts) -> list[str]:
    """pip takes each manylinux tag literally, so all that the board's glibc allows are listed."""
    minors = range(int(facts["glibc"].split(".")[1]), 16, -1)
    tags = [*(f"manylinux_2_{minor}" for minor in minors), "manylinux2014", "linux"]
    return [
        "--only-binary=:all:",
        "--implementation=cp",
        "--python-version={}.{}".format(*facts["python"]),
        *(f"--platform={tag}_{facts['machine']}" for tag in tags),
    ]


class Wheelhouse:
    """It goes by this machine's pip configuration. Several threads may ask at once."""

    def __init__(self, experiment: "Experiment", state_folder: Path) -> None:
        requirements = experiment.deploy.requirements
        self.source_files = sources.source_files()
        self.source_item = f"sources/{sources.content_hash(self.source_files)}"
        self._state_folder = state_folder
        self._torch = sources.requirement("torch")
        self._others = [*sources.requirements(), *requirements]
        paths = (Path(each).expanduser() for each in requirements)
        self._own_hashes = [file_hash(path) for path in paths if path.is_file()]
        self._lock = threading.Lock()
        self._found: dict[str, dict[str, Path] | BoardError] = {}

    def environment_item(self, facts: Facts) -> str:
        """Name a board's environment without asking an index, so that reuse needs no network."""
        return f"environments/{_key(self._set_key(facts), facts['executable'])}"

    def wheels(self, facts: Facts) -> dict[str, Path]:
        """Return the wheels by their names in a board's store."""
        key = self._set_key(facts)
        with self._lock:
            if key not in self._found:
                try:
                    paths = self._fetch(facts, key)
                    self._found[key] = {f"wheels/{p.stem}-{file_hash(p)}": p for p in paths}
                except BoardError as error:
                    self._found[key] = error
        if isinstance(found := self._found[key], BoardError):
            raise found
        return found

    def _set_key(self, facts: Facts) -> str:
        return _key(platform_options(facts), self._torch, self._others, self._own_hashes)

    def _fetch(self, facts: Facts, key: str) -> list[Path]:
        cache, options = user_folder("cache") / "wheels", platform_options(facts)
        torch_folder, rest_folder = cache / _key(options, self._torch), cache / key
        if not rest_folder.exists():
            python = "{}.{}".format(*facts["python"])
            say(f"Fetching packages for {facts['machine']} and Python {python}, once.")
        if not torch_folder.exists():
            alone = [*options, "--no-deps"]
            try:  # from a folder that pip's find-links names
                self._download(torch_folder, [*alone, "--no-index", f"{self._torch}+cpu"])
            except BoardError:
                index = f"--index-url={sources.TORCH_CPU_INDEX}"
                self._download(torch_folder, [*alone, index, f"{self._torch}+cpu"])
        (torch,) = torch_folder.iterdir()
        if not rest_folder.exists():
            given = [torch, self._stand_in()]
            self._download(rest_folder, [*options, *map(str, given), *self._others], given)
        return [torch, *sorted(rest_folder.iterdir())]

    def _stand_in(self) -> Path:
        """A user's package may require mflctl, which reaches a board as source instead."""
        about = next(name for name in self.source_files if name.startswith("mflctl-"))
        folder = about.partition("/")[0]
        path = self._state_folder / f"{folder.removesuffix('.dist-info')}-py3-none-any.whl"
        tags = b"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        path.write_bytes(zipped({about: self.source_files[about], f"{folder}/WHEEL": tags}))
        return path

    def _download(self, folder: Path, arguments: list[str], drop: Sequence[Path] = ()) -> None:
        folder.parent.mkdir(parents=True, exist_ok=True)
        log_path = self._state_folder / "pip.log"
        log_path.unlink(missing_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".") as scratch:
            partial = Path(scratch, "wheels")
            argv = [sys.executable, "-P", "-m", "pip", "download", "--quiet", "--no-input"]
            argv += ["--disable-pip-version-check", f"--dest={partial}", *arguments]
            pip = children.spawn(self._state_folder, "pip", argv, log_path)
            try:
                status = pip.wait()
            finally:
                children.stop(self._state_folder, "pip")
            if status:
                lines = log_path.read_text(errors="replace").strip().splitlines()
                last = ([line for line in lines if line.startswith("ERROR")][:2] or lines[-1:])[-1:]
                raise BoardError.of(
                    "packages",
                    f"This machine could not fetch its packages: {''.join(last).rstrip('.')}.",
                    "Check deploy.requirements and this machine's network. Each package must exist "
                    "as a wheel for the board; PIP_FIND_LINKS may name a folder of your own.",
                )
            for path in drop:
                (partial / path.name).unlink(missing_ok=True)
            if not folder.exists():  # or else another run was quicker
                shutil.move(partial, folder)


def _key(*parts: object) -> str:
    return sources.content_hash({"": json.dumps(parts).encode()})
