"""Reproduces one paper on each of its sets, into one folder."""

import shutil
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mfl_base.errors import InputError
from mfl_base.settings import tidy_key
from mflctl.comparison.folder import made
from mflctl.comparison.results import PLAN
from mflctl.experiment_file import load_experiment
from mflctl.report.style import paper_style
from mflctl.reproduction import choosing, greedy, jcsba
from mflctl.reproduction.study import Page, Study
from workloads.datasets.catalog import how_to_prepare
from workloads.task import make_task

_PAPERS = {"jcsba": (choosing.for_jcsba, jcsba), "greedy": (choosing.for_greedy, greedy)}


def reproduce(
    paper: str,
    data: Sequence[str],
    out: Path | None,
    seeds: int | Sequence[int],
    settings: Mapping[str, Any],
    jobs: int | None,
    quick: bool,
) -> tuple[str, dict[str, Any]]:
    """Return the results as text, and as JSON."""
    settings = {tidy_key(key): value for key, value in settings.items()}
    if fixed := settings.keys() & {"scenario", "task", "task.name", "policy", "policy.name"}:
        raise InputError(f"The paper sets {min(fixed)}. Use --data for data, or `mflctl compare`.")
    if out and _holds_other_files(out):
        raise InputError(f"{out} is neither empty nor a reproduction. Choose another --out.")
    choose, module = _PAPERS[paper]
    choices = choose(data)
    for choice in choices:  # Refuse bad data now, not after the hours that an earlier set takes.
        make_task(load_experiment(None, {**settings, "task.name": choice.task}).task).load()
    folder = made(out, f"reproduce-{paper}")
    study, page = Study(folder, seeds, settings, jobs, quick), Page(folder)
    if quick:
        page.add_text("A quick run: it shows that everything works, and is too short to judge by.")
    try:
        for choice in choices:
            print(choice.explanation, file=sys.stderr)
            with paper_style():
                module.reproduce(study, choice, page)
    except InputError:
        if out is None and not any(path.is_file() for path in folder.rglob("*")):
            shutil.rmtree(folder)
        raise
    except KeyboardInterrupt:
        print(f"To go on with the reproduction, give --out {folder}", file=sys.stderr)
        raise
    if paper == "jcsba" and not data and len(choices) == 1:
        page.add_text(
            "Not run, for want of IEMOCAP: its half of Table 3, and Figure 6.",
            how_to_prepare("iemocap"),
            "Or name a stand-in with `audio` and `text` arrays, such as CMU-MOSI: --data FILE.npz",
        )
    page.finish()
    described = [
        {"task": choice.task, "paper_data": choice.paper_set, "is_stand_in": not choice.is_papers}
        for choice in choices
    ]
    results = {"paper": paper, "quick": quick, "folder": str(folder), "data": described}
    return "\n".join(page.lines), results | {"tables": page.tables, "figures": page.figures}


def _holds_other_files(folder: Path) -> bool:
    is_ours = any(folder.glob(f"*/{PLAN}")) or any(folder.glob(f"*/*/{PLAN}"))
    return not is_ours and any(path.is_file() for path in folder.rglob("*"))
