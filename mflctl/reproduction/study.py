"""What the two reproductions share: the user's choices, and the page that they fill."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from mfl_base.files import write_whole
from mflctl.comparison.folder import write_rows
from mflctl.comparison.results import Comparison, Row
from mflctl.comparison.running import compare
from mflctl.comparison.wording import as_lines, name_columns
from mflctl.report.style import save_figure
from mflctl.report.tables import Column, Table, latex

RESULTS = "results.txt"
HOW_TO_READ = (
    "± is a 95% interval. Differences are paired by seed; where their interval spans zero,\n"
    "neither policy is shown to be better. Energy is modelled."
)


@dataclass(frozen=True)
class Study:
    folder: Path
    seeds: int | Sequence[int]
    settings: Mapping[str, Any]
    """The user's, which win over the paper's."""
    jobs: int | None
    quick: bool

    def compare(self, name: str, settings: Mapping[str, Any], **options: Any) -> Comparison:
        options = {"seeds": self.seeds, "jobs": self.jobs} | options
        return compare(out=self.folder / name, settings={**settings, **self.settings}, **options)


@dataclass
class Page:
    """Gathers the results as text and as rows, and writes tables and figures into the folder."""

    folder: Path
    lines: list[str] = field(default_factory=list)
    tables: dict[str, Sequence[Row]] = field(default_factory=dict)
    figures: list[str] = field(default_factory=list)

    def add_text(self, *lines: str) -> None:
        self.lines += [*lines, ""]

    def add_table(self, name: str, title: str, rows: Sequence[Row], shown: list[list[str]]) -> None:
        """`rows` are exact, for CSV and JSON; `shown` is a header and its text, for people."""
        self.tables[name] = rows
        write_rows(self.folder / f"{name}.csv", rows)
        header, *body = shown
        names = name_columns(header)
        columns = [Column(key, key, None if key in header[:names] else str) for key in header]
        worded = Table(columns, [dict(zip(header, row, strict=True)) for row in body])
        write_whole(self.folder / f"{name}.tex", latex(worded))
        self.add_text(title, *as_lines(shown))

    def add_figure(self, name: str, title: str, figure: Figure) -> None:
        figure.supxlabel(title, fontsize="small")
        save_figure(figure, self.folder, name)
        self.figures.append(name)

    def finish(self) -> None:
        self.lines.append(f"Figures as PDF, SVG and PNG: {', '.join(self.figures)}")
        write_whole(self.folder / RESULTS, "\n".join(self.lines) + "\n")


def verdict(mean: float | None, ci: float | None) -> str:
    """Answer whether a paired difference is above zero."""
    if mean is None or ci is None:
        return "too few seeds"
    if abs(mean) <= ci:
        return "not shown"
    return "yes" if mean > 0 else "no"
