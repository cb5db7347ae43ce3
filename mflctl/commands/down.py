from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def command(
    run: Annotated[
        Path | None, Argument(metavar="RUN", help="A run's folder.  [default: the only one up]")
    ] = None,
    everything: Annotated[bool, Option("--all", help="Every run of this user.")] = False,
) -> None:
    """Stop a run and remove its processes, containers and secrets. Its folder stays."""
    from mflctl.care import take_down

    take_down(run, everything=everything)
