from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from mflctl import options


def command(
    run: Annotated[Path, Argument(metavar="RUN", help="The run's folder.")],
    rounds: Annotated[int | None, Option(help="Go on until this round instead.")] = None,
    as_json: options.Json = False,
) -> None:
    """Go on with a run that was interrupted, killed or too short."""
    from mflctl.ending import conclude
    from mflctl.running import go_on

    with options.prints_aside():
        resumed = go_on(run, rounds, show=True)
    conclude(resumed, as_json=as_json)
