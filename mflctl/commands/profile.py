from pathlib import Path
from typing import Annotated

import typer

from mflctl import options


def command(
    experiment: options.ExperimentFile = None,
    task: options.Task = None,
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
        typer.Option(metavar="FILE", help="The file to write.  [default: a new profile.json]"),
    ] = None,
    assignments: options.Set = None,
    as_json: options.Json = False,
) -> None:
    """Measure this machine's training speed and power into a file that emulated clients take."""
    from mflctl.experiment_file import parse_assignments
    from mflctl.profiling import described, profile_here

    settings = parse_assignments(assignments or []) | ({"task": task} if task else {})
    profile, path = profile_here(experiment, settings, meter, seconds, out)
    typer.echo(profile.model_dump_json() if as_json else described(profile, path))
