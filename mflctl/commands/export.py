from pathlib import Path
from typing import Annotated

import typer


def command(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="The run's folder.")],
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE.pt2", help="A file to create. [default: RUN/model.pt2]"),
    ] = None,
) -> None:
    """Write a run's model as one file that needs only torch, with normalisation and class names."""
    from mflctl.export import export_run, usage

    path, about = export_run(run, out)
    typer.echo(usage(path, about), err=True)
    typer.echo(path)
