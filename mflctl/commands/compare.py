import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from mflctl import options

if TYPE_CHECKING:
    from mflctl.comparison.results import Comparison

Seeds = Annotated[
    str | None,
    Option(metavar="N|LIST", help="A count (5), a list (1,2,7) or a range (0-4).  [default: 5]"),
]
StudyOut = Annotated[
    Path | None,
    Option(
        metavar="DIR",
        help="A new folder, or an earlier study to go on with.  [default: under runs/]",
    ),
]
Jobs = Annotated[int | None, Option(help="Runs to simulate at once.  [default: one a core]")]


def command(
    experiment: options.ExperimentFile = None,
    policies: Annotated[
        list[str] | None,
        Option(
            "--policies",
            "--policy",
            metavar="A,B,C",
            help="Differences are taken from the first.  [default: the experiment's policy, "
            "random-feasible and random; with --vary, the experiment's policy alone]",
        ),
    ] = None,
    seeds: Seeds = None,
    vary: Annotated[
        list[str] | None,
        Option(
            metavar="KEY=A,B,C",
            help="Values for any setting to take; may be repeated. With one policy, "
            "differences are taken from the first value.",
        ),
    ] = None,
    clients: options.Clients = None,
    rounds: options.Rounds = None,
    task: options.Task = None,
    target: Annotated[
        str | None,
        Option(metavar="ACCURACY", help="As 0.8 or 80%.  [default: 90% of the best reached]"),
    ] = None,
    deploy: Annotated[
        bool, Option("--deploy", help="Run in wall-clock time, one run after another.")
    ] = False,
    backend: options.Backend = None,
    inventory: options.Inventory = None,
    jobs: Jobs = None,
    out: StudyOut = None,
    assignments: options.Set = None,
    as_json: options.Json = False,
) -> None:
    """Run policies over seeds and varied settings, and report means with paired intervals.

    With the --out of an earlier comparison, it goes on where that stopped.
    """
    from mflctl.comparison.axes import parse_seeds, parse_vary, split
    from mflctl.comparison.running import RunsFailed, compare, stop_on_signals
    from mflctl.experiment_file import parse_assignments

    stop_on_signals()
    try:
        with options.prints_aside():
            comparison = compare(
                experiment,
                policies=split(",".join(policies)) if policies else None,
                seeds=parse_seeds("5" if seeds is None else seeds),
                vary=parse_vary(vary or []),
                clients=clients,
                rounds=rounds,
                task=task,
                out=out,
                settings=parse_assignments(assignments or []),
                target_accuracy=target,
                deploy=deploy,
                backend=backend,
                inventory=inventory,
                jobs=jobs,
            )
    except RunsFailed as failure:
        _print(failure.comparison, "failed", as_json)
        raise
    _print(comparison, "completed", as_json)


def _print(comparison: "Comparison", status: str, as_json: bool) -> None:
    from mflctl.comparison.running import RUN_TABLE, TABLE

    if as_json:
        tables = {"table": comparison.table, "runs": comparison.run_table}
        print(json.dumps({"status": status, "folder": str(comparison.folder), **tables}))
    else:
        print(f"{comparison}\n{TABLE}, {RUN_TABLE} and the runs are in {comparison.folder}")
