"""Reading a run's summary, and changing a few of its fields."""

import json
from pathlib import Path
from typing import Any

from bs_server import records
from mfl_base.files import write_json


def read_summary(folder: Path) -> records.Summary:
    summary: records.Summary = json.loads((folder / records.SUMMARY).read_bytes())
    return summary


def amend_summary(folder: Path, **changes: Any) -> None:
    if (folder / records.SUMMARY).exists():
        write_json(folder / records.SUMMARY, {**read_summary(folder), **changes})
