"""`mflctl allocate`: solve one round's scheduling problem."""

import json
from pathlib import Path
from typing import Annotated

import typer

from mflctl import options


def command(
    problem: Annotated[
        Path, typer.Argument(metavar="PROBLEM.json", help="One round; see docs/methods.md.")
    ],
    policy: Annotated[
        str | None,
        typer.Option(help="Another policy than the optimal one for the problem's method."),
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="For policies that draw at random.")] = 0,
    as_json: Annotated[bool, typer.Option("--json", help="The answer is JSON anyway.")] = False,
) -> None:
    """Choose one round's clients, bandwidths and powers, and print them as JSON."""
    from mfl_base.files import read_json
    from mflctl.allocation import allocate

    with options.prints_aside():
        answer = allocate(read_json(problem), policy, seed, source=str(problem))
    print(json.dumps(answer))
