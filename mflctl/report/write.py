"""From the folders that a user names to a report on disk."""

from collections.abc import Sequence
from pathlib import Path

from mfl_base.errors import InputError
from mflctl.comparison.results import PLAN, Comparison, load_comparison
from mflctl.display.facts import is_virtual
from mflctl.report.grouping import as_comparison, with_short_names
from mflctl.runs import Run, load_run

PAGE = "report.html"


def write_report(
    runs: str | Path | Sequence[str | Path],
    out: str | Path | None = None,
    timeline_round: int | None = None,
) -> Path:
    """Write the page on folders of runs or comparisons, and return its path.

    Its plots and tables are saved beside it.
    """
    folders = [Path(each) for each in ([runs] if isinstance(runs, str | Path) else runs)]
    subject = _subject(folders)
    rounds = next((len(run.rounds) for run in _runs(subject) if run.rounds), 0)
    if timeline_round is not None and not 1 <= timeline_round <= rounds:
        raise InputError(f"--round {timeline_round}: the run has finished {rounds} rounds.")
    out = Path(out or (subject.folder / "report" if len(folders) == 1 else "mflctl-report"))
    is_page = out.suffix.lower() in (".html", ".htm")
    path, files = (out, out.with_name(f"{out.stem}-files")) if is_page else (out / PAGE, out)
    try:
        files.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot make {files}: {error.strerror}. Choose another --out.") from None

    # Only now, so that a mistake above is told without the wait for matplotlib.
    from mflctl.report.many_runs import describe_comparison
    from mflctl.report.one_run import describe_run
    from mflctl.report.page import Page
    from mflctl.report.style import paper_style

    with paper_style():
        if isinstance(subject, Run):
            page = Page(f"Run {subject.folder.resolve().name}", files)
            describe_run(page, subject, timeline_round)
        else:
            page = Page(f"Comparison of {len(subject.plan.runs)} runs", files)
            describe_comparison(page, with_short_names(subject), timeline_round)
    page.write(path)
    return path


def is_measuring(folders: Sequence[Path]) -> bool:
    """Tell whether one of the runs is taking wall-clock times, which our work could disturb."""
    summaries = (run.summary for run in _runs(_subject(folders)))
    return any(each["status"] == "running" and not is_virtual(each) for each in summaries)


def _runs(subject: Run | Comparison) -> list[Run]:
    return [subject] if isinstance(subject, Run) else subject.runs


def _subject(folders: Sequence[Path]) -> Run | Comparison:
    opened = [
        load_comparison(folder) if (folder / PLAN).is_file() else load_run(folder)
        for folder in folders
    ]
    if len(opened) == 1:
        return opened[0]
    runs = {run.folder.resolve(): run for each in opened for run in _runs(each)}
    if not runs:
        raise InputError("No run of these comparisons has started. Try again when one has.")
    return as_comparison(list(runs.values()))
