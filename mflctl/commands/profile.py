from pathlib import Path
from typing import Annotated

import typer

from mflctl import options


def command(
    experiment: options.ExperimentFile = None,
    task: options.Task = None,
    inventory: options.Inventory = None,
    meter: Annotated[
        str,
        typer.Option(
            help="auto, none, rapl, ina219, ina226, ina3221, jetson, pi5-pmic, shelly, tasmota, "
            "command, file.py:Name, or FILE.toml with a meter's settings. "
            "--set meter.KEY=VALUE gives one more."
        ),
    ] = "auto",
    seconds: Annotated[float, typer.Option(help="How long to train.")] = 10,
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="PATH",
            help="The file to write; for an inventory, a folder.  [default: a new one]",
        ),
    ] = None,
    assignments: options.Set = None,
    as_json: options.Json = False,
) -> None:
    """Measure this machine's or your boards' speed and power, for emulated clients to take."""
    import json

    from mfl_base.errors import RunError
    from mflctl.experiment_file import parse_assignments
    from mflctl.profiling import described, profile_boards, profile_here

    settings = parse_assignments(assignments or []) | ({"task": task} if task else {})
    if inventory is None:
        with options.prints_aside():
            profile, path = profile_here(experiment, settings, meter, seconds, out)
        typer.echo(profile.model_dump_json() if as_json else described(profile, path))
        return
    settings["deploy.inventory"] = inventory
    with options.prints_aside():
        written, failures = profile_boards(experiment, settings, meter, seconds, out)
    if as_json:
        typer.echo(json.dumps({each.name: each.model_dump(mode="json") for each, _ in written}))
    else:
        typer.echo("\n\n".join(described(*each) for each in written))
    if failures:
        raise RunError("\n".join(failures))
