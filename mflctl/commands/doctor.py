from typing import Annotated

import typer

from mflctl import options


def command(
    experiment: options.ExperimentFile = None,
    inventory: options.Inventory = None,
    meter: Annotated[
        str, typer.Option(help="This machine's meter, as for `mflctl profile`.")
    ] = "auto",
    assignments: options.Set = None,
    as_json: options.Json = False,
) -> None:
    """Check this machine or an inventory's boards, and say how to fix what is wrong."""
    from mflctl import doctor

    settings = {"deploy.inventory": inventory} if inventory else {}
    if assignments:
        from mflctl.experiment_file import parse_assignments

        settings |= parse_assignments(assignments)
    findings = doctor.examine(experiment, settings, meter)
    typer.echo(doctor.as_json_text(findings) if as_json else doctor.described(findings))
    raise typer.Exit(1 if doctor.count(findings, "problem") else 0)
