"""Claims a comparison's folder: a new one, or one that holds a part of the same study."""

import contextlib
import fcntl
import os
import shutil
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from bs_server import records
from bs_server.recording.summary_file import read_summary
from mfl_base.errors import InputError
from mfl_base.files import write_whole
from mfl_base.tables import write_table
from mflctl.comparison.results import PLAN, Plan, read_plan
from mflctl.run_folder import DEFAULT_PARENT


def status(run_folder: Path) -> str | None:
    return read_summary(run_folder)["status"] if (run_folder / records.SUMMARY).exists() else None


@contextlib.contextmanager
def claimed(out: Path | None, plan: Plan) -> Iterator[Path]:
    """Yield the folder, locked and with its plan written. A refused study leaves nothing."""
    existed = out is not None and out.exists()
    folder = made(out, "compare")
    lock = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"A comparison is running in {folder}. Let it end first.") from None
        _make_way(folder, plan)
        write_whole(folder / PLAN, plan.model_dump_json(indent=1))
        try:
            yield folder
        except InputError:
            if [path for path in folder.rglob("*") if not path.is_dir()] == [folder / PLAN]:
                (folder / PLAN).unlink()
                for begun in folder.iterdir():  # by a worker that was stopped meanwhile
                    shutil.rmtree(begun)
                if not existed:
                    folder.rmdir()
            raise
    finally:
        os.close(lock)


def write_rows(path: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    header = list(dict.fromkeys(key for row in rows for key in row))
    write_table(path, header, ([row.get(key) for key in header] for row in rows))


def made(out: Path | None, kind: str) -> Path:
    """Return `out`, or a new folder named for the time and for its kind of study."""
    try:
        (out or DEFAULT_PARENT).mkdir(parents=True, exist_ok=True)
        if out is None:
            out = DEFAULT_PARENT / f"{time.strftime('%Y%m%d-%H%M%S')}-{kind}"
            try:
                out.mkdir()
            except FileExistsError:
                out = Path(tempfile.mkdtemp(prefix=f"{out.name}-", dir=DEFAULT_PARENT))
    except OSError as error:
        raise InputError(f"Cannot make the folder {error.filename}: {error.strerror}.") from None
    return out.resolve()


def _make_way(folder: Path, plan: Plan) -> None:
    """A study may grow, but every run that has results must still belong to it, unchanged."""
    if not (folder / PLAN).exists():
        if any(folder.iterdir()):
            raise InputError(f"{folder} is neither empty nor a comparison. Choose another --out.")
        return
    wanted = {planned.folder: planned.fingerprint for planned in plan.runs}
    earlier, stale = read_plan(folder).runs, []
    for planned in earlier:
        state = status(folder / planned.folder)
        is_same = wanted.get(planned.folder) == planned.fingerprint
        if not is_same and state not in (None, "failed"):
            cause = (
                "had other settings, code or data"
                if planned.folder in wanted
                else "is not among these policies, seeds and variants"
            )
            raise InputError(
                f"{folder} holds a different study: its run {planned.folder} {cause}. "
                "Repeat that study's command to go on with it, or choose another --out."
            )
        if not is_same or state is None:
            stale.append(folder / planned.folder)
    for name in wanted.keys() - {planned.folder for planned in earlier}:
        if (folder / name).exists():
            raise InputError(f"{folder / name} is not of this study. Move it out of the way.")
    for path in stale:
        if path.exists():
            path.rename(f"{path}.failed-{time.time_ns()}")
