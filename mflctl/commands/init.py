from pathlib import Path
from typing import Annotated

import typer


def command(
    file: Annotated[Path, typer.Argument(help="The file to write.")] = Path("experiment.toml"),
) -> None:
    """Write a commented experiment file, and a JSON Schema for editors beside it."""
    import shlex

    from mflctl.template import write_template

    schema = write_template(file)
    typer.echo(f"Wrote {file} and {schema}. Edit the first, then run:")
    typer.echo(shlex.join(["mflctl", "simulate", str(file)]))
