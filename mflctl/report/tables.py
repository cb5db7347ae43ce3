"""A table once, for three readers: exact values in CSV, rounded ones in LaTeX and on the page."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from mfl_base.files import write_whole
from mfl_base.tables import write_table
from mflctl.display.text import printable

_ROWS_ON_A_PAGE = 45
_MOST_TYPESET_ROWS = 2000
_SHRUNK_TO_FIT = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"
_IN_SMALL_TYPE = r"{\scriptsize\setlength{\tabcolsep}{3pt}"
"""A table that breaks across pages cannot be scaled."""
_LATEX = str.maketrans(
    {char: f"\\{char}" for char in "&%$#_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "[": "{[}",  # After the \\ that ends a row, [ and * would be read as its options.
        "*": "{*}",
        "µ": r"\textmu{}",
        "±": r"$\pm$",
    }
)


class Column(NamedTuple):
    key: str
    """Of each row, and the column's name in CSV."""
    title: str
    show: Callable[[Any], str] | None = None
    """Rounds a number for people; None for text."""

    @property
    def is_number(self) -> bool:
        return self.show is not None


class Table(NamedTuple):
    columns: Sequence[Column]
    rows: Sequence[Mapping[str, Any]]
    csv_keys: Sequence[str] = ()
    """The keys for CSV, where the columns hold text made from several numbers."""

    def shown(self, row: Mapping[str, Any]) -> list[str]:
        return [
            "-" if row[column.key] is None else (column.show or str)(row[column.key])
            for column in self.columns
        ]


def save_table(table: Table, folder: Path, name: str) -> None:
    """Write NAME.csv and NAME.tex into `folder`."""
    folder.mkdir(parents=True, exist_ok=True)
    keys = table.csv_keys or [column.key for column in table.columns]
    write_table(folder / f"{name}.csv", keys, [[row[key] for key in keys] for row in table.rows])
    write_whole(folder / f"{name}.tex", latex(table))


def latex(table: Table) -> str:
    def line(cells: Sequence[str]) -> str:
        return " & ".join(printable(cell).translate(_LATEX) for cell in cells) + r" \\"

    step = max(-(-len(table.rows) // _MOST_TYPESET_ROWS), 1)
    rows = table.rows[::-step][::-1]
    long = len(table.rows) > _ROWS_ON_A_PAGE
    environment = "longtable" if long else "tabular"
    sides = "".join("r" if column.is_number else "l" for column in table.columns)
    lines = [
        rf"% Needs \usepackage{{booktabs,{'longtable' if long else 'graphicx'}}}",
        _IN_SMALL_TYPE if long else _SHRUNK_TO_FIT,
        rf"\begin{{{environment}}}{{{sides}}}",
        r"\toprule",
        line([column.title for column in table.columns]),
        r"\midrule" + r"\endhead" * long,
        *(line(table.shown(row)) for row in rows),
        r"\bottomrule",
        *[rf"\multicolumn{{{len(sides)}}}{{l}}{{One row in {step} is shown.}} \\"] * (step > 1),
        rf"\end{{{environment}}}}}",
    ]
    return "\n".join(lines) + "\n"
