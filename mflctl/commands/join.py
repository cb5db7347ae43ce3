import os
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

_VARIABLE = "MFLCTL_TOKEN"


def command(
    token: Annotated[
        str | None,
        Argument(metavar="TOKEN", help=f"Better kept off the command line: see {_VARIABLE}."),
    ] = None,
    token_file: Annotated[
        Path | None, Option(metavar="FILE", help="A file that holds the token.")
    ] = None,
) -> None:
    """On a device: be a client of the run that printed the token.

    The token comes from --token-file, else MFLCTL_TOKEN, else standard input.
    """
    from getpass import getpass

    from deploy.joining.guest import join
    from deploy.joining.token import Token
    from mfl_base.files import read_text
    from mfl_base.signals import on_interrupt

    if token not in (None, "-"):
        # Every user of the machine can read an argument list, so start again without it.
        argv = [sys.executable, "-P", "-m", "mflctl", "join"]
        os.execve(argv[0], argv, os.environ | {_VARIABLE: token or "?"})
    text = os.environ.pop(_VARIABLE, None)
    if token_file:
        text = read_text(token_file)
    elif not text:
        text = getpass("Token: ") if sys.stdin.isatty() else sys.stdin.read(4096)
    with on_interrupt(_leave):
        join(Token.parse(text))


def _leave(_: int) -> None:
    raise KeyboardInterrupt
