"""How a command that ran an experiment ends: what it prints, and its exit status."""

import json
import sys

import typer

from mfl_base.process import DONE, FAILED, INTERRUPTED
from mflctl.runs import Run


def conclude(run: Run, *, as_json: bool) -> None:
    status = run.summary["status"]
    if as_json:
        print(json.dumps({**run.summary, "folder": str(run.folder)}))
    else:
        from mflctl.display.summary import print_summary

        print_summary(run)
    if status == "failed":
        sys.stdout.flush()
        print(f"Error: {run.summary['reason']}", file=sys.stderr)
    raise typer.Exit({"completed": DONE, "interrupted": INTERRUPTED}.get(status, FAILED))
