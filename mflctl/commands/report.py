import os
from pathlib import Path
from typing import Annotated

import typer


def command(
    runs: Annotated[
        list[Path],
        typer.Argument(metavar="RUN", help="Run folders, or the folder of a comparison."),
    ],
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="PATH",
            help="A folder, or a file NAME.html. [default: RUN/report; ./mflctl-report for many]",
        ),
    ] = None,
    timeline_round: Annotated[
        int | None,
        typer.Option(
            "--round", metavar="N", help="The round at which the timeline of clients starts."
        ),
    ] = None,
) -> None:
    """Write one HTML page for runs or a comparison, with its plots and tables as files."""
    from mflctl.report.write import is_measuring, write_report

    if hasattr(os, "nice") and is_measuring(runs):
        os.nice(19)
    typer.echo(write_report(runs, out, timeline_round))
