from typing import Annotated

from typer import Argument, Option

from mflctl import options


def command(
    run: options.RunFolder = None,
    name: Annotated[
        str | None, Argument(metavar="NAME", help="station, broker or a client.  [default: all]")
    ] = None,
    follow: Annotated[bool, Option("--follow", "-f", help="Go on until the run ends.")] = False,
) -> None:
    """Print the logs of a run's processes."""
    from mflctl.care import print_logs

    print_logs(run, name, follow=follow)
