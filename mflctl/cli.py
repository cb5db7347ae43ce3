"""The `mflctl` program: gathers the commands, and turns failures into exit statuses."""

import gc
import importlib
import io
import os
import pkgutil
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from mfl_base.errors import InputError, RunError
from mfl_base.packages import claim_names
from mfl_base.process import BAD_INPUT, FAILED, INTERRUPTED, use_one_blas_thread
from mflctl import commands


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"mflctl {version('mflctl')}")
        raise typer.Exit


def _program(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Federated learning on wireless edge devices, and what it costs in seconds and joules."""


def build_app() -> typer.Typer:
    app = typer.Typer(
        callback=_program,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    for module in pkgutil.iter_modules(commands.__path__):
        app.command(module.name)(importlib.import_module(f"mflctl.commands.{module.name}").command)
    return app


class _Unfailing(io.FileIO):
    """A run goes on when its progress can no longer be shown: a closed terminal or pipe."""

    def write(self, text: Any) -> int:
        try:
            return super().write(text)
        except OSError:
            return len(text)


def _set_up_streams() -> None:
    sys.stdout, shown = sys.stdout or Path(os.devnull).open("w"), sys.stderr  # noqa: SIM115
    raw = _Unfailing(shown.fileno(), "w", closefd=False) if shown else _Unfailing(os.devnull, "w")
    encoding = shown.encoding if shown else None
    sys.stderr = io.TextIOWrapper(
        io.BufferedWriter(raw), encoding, "backslashreplace", line_buffering=True
    )
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.encoding.lower() != "utf-8":
        sys.stdout.reconfigure(errors="replace")  # tables hold ± and µ, and users' own names


def main() -> None:
    use_one_blas_thread()
    _set_up_streams()
    try:
        claim_names()
        build_app()(prog_name="mflctl")
    except (InputError, RunError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(BAD_INPUT if isinstance(error, InputError) else FAILED)
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    finally:
        gc.freeze()  # or Python searches all of torch's objects for garbage before it ends
