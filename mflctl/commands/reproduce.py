import json
from typing import Annotated

from typer import Argument, Option

from mfl_base.errors import InputError, unknown
from mflctl import options
from mflctl.commands.compare import Jobs, StudyOut

_SEEDS = {"jcsba": "10", "greedy": "5"}
_QUICK_SEEDS = "3"


def command(
    paper: Annotated[str, Argument(metavar="jcsba|greedy", help="The paper to run again.")],
    quick: Annotated[
        bool, Option("--quick", help="Few rounds and seeds, and our small networks.")
    ] = False,
    data: Annotated[
        list[str] | None,
        Option(
            "--data",
            "--task",
            metavar="NAME|FILE.npz",
            help="Data to run on; may be repeated.  [default: the paper's, else a stand-in]",
        ),
    ] = None,
    seeds: Annotated[
        str | None,
        Option(
            metavar="N|LIST",
            help="A count, a list (1,2,7) or a range (0-4).  "
            "[default: 10 for jcsba, 5 for greedy, 3 with --quick]",
        ),
    ] = None,
    rounds: Annotated[int | None, Option(help="[default: 200 for jcsba, 50 for greedy]")] = None,
    jobs: Jobs = None,
    out: StudyOut = None,
    assignments: options.Set = None,
    as_json: options.Json = False,
) -> None:
    """Make a paper's tables and figures, with our results beside the published ones."""
    paper = paper.strip().lower()
    if paper not in _SEEDS:
        raise InputError(unknown("paper", paper, _SEEDS))
    from mflctl.comparison.axes import parse_seeds
    from mflctl.comparison.running import stop_on_signals
    from mflctl.experiment_file import parse_assignments
    from mflctl.reproduction.running import reproduce

    stop_on_signals()
    settings = parse_assignments(assignments or []) | ({} if rounds is None else {"rounds": rounds})
    numbers = parse_seeds(seeds or (_QUICK_SEEDS if quick else _SEEDS[paper]))
    page, results = reproduce(paper, data or [], out, numbers, settings, jobs, quick)
    print(json.dumps(results) if as_json else f"{page}\nAll of it is in {results['folder']}")
