"""The arguments and flags that several commands share."""

import sys
import time
from contextlib import AbstractContextManager, redirect_stdout
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

STARTED_S = time.monotonic() - time.process_time()
"""When the program began: until this import it has done nothing but compute."""


def prints_aside() -> AbstractContextManager[object]:
    """Send what a user's own code prints to standard error, so that the result stands alone."""
    return redirect_stdout(sys.stderr)


def policy_names() -> list[str]:
    from bs_server.policies.registry import BUILT_IN

    return list(BUILT_IN)


def _tasks() -> list[str]:
    from workloads.datasets.catalog import NAMES
    from workloads.settings import PAYLOAD, SMARTWATCH

    return [SMARTWATCH, PAYLOAD, *NAMES]


def _backends() -> list[str]:
    from deploy.backend import BUILT_IN

    return ["auto", *BUILT_IN]


def _settings() -> list[str]:
    from mflctl.experiment_file import setting_names

    return setting_names()


ExperimentFile = Annotated[
    Path | None, Argument(metavar="EXPERIMENT.toml", help="Settings; `mflctl init` writes one.")
]
Clients = Annotated[int | None, Option(help="The size of the fleet.  [default: 10]")]
Rounds = Annotated[int | None, Option(help="The most rounds to run.  [default: 40]")]
Policy = Annotated[
    str | None,
    Option(
        help="jcsba, jcsba-immune, frugal, greedy, max-utility, max-clients, random, "
        "random-feasible, round-robin, selection, dropout, fedavg, all, or file.py:Name.  "
        "[default: jcsba]",
        autocompletion=policy_names,
    ),
]
Task = Annotated[
    str | None,
    Option(
        help="smartwatch, payload, a set of `mflctl data`, FILE.npz, FILE.csv or file.py:Name.  "
        "[default: smartwatch]",
        autocompletion=_tasks,
    ),
]
Seed = Annotated[int | None, Option(help="Fixes shards, channels and weights.  [default: 0]")]
Out = Annotated[
    Path | None, Option(metavar="DIR", help="A new or empty folder.  [default: under runs/]")
]
Set = Annotated[
    list[str] | None,
    Option(
        "--set",
        metavar="SECTION.KEY=VALUE",
        help="Any setting of the experiment file.",
        autocompletion=_settings,
    ),
]
Backend = Annotated[
    str | None,
    Option(
        help="auto, process, docker, ssh or kubernetes.  [default: auto]",
        autocompletion=_backends,
    ),
]
Inventory = Annotated[Path | None, Option(metavar="FILE", help="The boards to run on.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object and nothing else.")]
RunFolder = Annotated[
    Path | None, Argument(metavar="RUN", help="A run's folder.  [default: the latest]")
]
