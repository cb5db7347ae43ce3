"""One run of a comparison, begun or taken up again."""

import traceback
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from bs_server import records
from mfl_base.errors import InputError, RunError
from mflctl import running


class Job(BaseModel):
    name: str
    folder: str
    settings: dict[str, Any]
    """As resolved when the comparison began, so that a later edit to the file changes no run."""
    deployed: bool = False
    progress: bool = False


class Outcome(BaseModel):
    error: str | None = None
    is_bad_input: bool = False


def attempt(job: Job) -> Outcome:
    try:
        if Path(job.folder, records.SUMMARY).exists():
            running.resume(job.folder, progress=job.progress)
        else:
            begin = running.deploy if job.deployed else running.simulate
            begin(settings=job.settings, out=job.folder, progress=job.progress)
    except (InputError, RunError, OSError) as error:
        return Outcome(error=str(error), is_bad_input=isinstance(error, InputError))
    except Exception:
        return Outcome(error=traceback.format_exc())
    return Outcome()
