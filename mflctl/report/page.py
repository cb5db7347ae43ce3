"""One HTML page with no script and nothing to fetch. Every method takes plain text."""

import base64
import html
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from mfl_base.files import write_whole
from mflctl.display.text import printable
from mflctl.report.marks import Plot
from mflctl.report.style import COLUMN_IN, save_figure
from mflctl.report.tables import Table, save_table

_MOST_ROWS = 1000
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


def _tag(name: str, text: str, attributes: str = "") -> str:
    escaped = html.escape("\n".join(map(printable, text.split("\n"))))
    return f"<{name}{attributes}>{escaped}</{name}>"


def _named(name: str, caption: str) -> str:
    return f"{_tag('span', caption)} {_tag('code', name)}"


class Page:
    """Each plot and table added is also saved in `files`."""

    def __init__(self, title: str, files: Path) -> None:
        self.title, self.files = title, files
        self._body = [_tag("h1", title)]

    def heading(self, text: str) -> None:
        self._body.append(_tag("h2", text))

    def paragraph(self, text: str) -> None:
        self._body.append(_tag("p", text))

    def notice(self, text: str) -> None:
        self._body.append(_tag("p", text, ' class="notice"'))

    def code(self, text: str) -> None:
        self._body.append(_tag("pre", text))

    def definitions(self, lines_by_term: Mapping[str, Sequence[str]]) -> None:
        entries = [
            _tag("dt", term) + "".join(_tag("dd", line) for line in lines)
            for term, lines in lines_by_term.items()
            if lines
        ]
        self._body += ["<dl>", *entries, "</dl>"]

    @contextmanager
    def folded(self, summary: str) -> Iterator[None]:
        self._body += ["<details>", _tag("summary", summary)]
        yield
        self._body.append("</details>")

    def plots(self, heading: str, *plots: Plot | None) -> None:
        """Add a section, unless the run has nothing to show in it."""
        if drawn := [self._figure(plot) for plot in plots if plot]:
            self.heading(heading)
            self._body += ['<div class="plots">', *drawn, "</div>"]

    def table(self, name: str, table: Table, caption: str) -> None:
        save_table(table, self.files, name)
        if len(table.rows) > _MOST_ROWS:
            caption += f" The first {_MOST_ROWS:,} of {len(table.rows):,}; {name}.csv has all."
        sides = [' class="number"' * column.is_number for column in table.columns]

        def row(tag: str, cells: Sequence[str]) -> str:
            tags = (_tag(tag, cell, side) for cell, side in zip(cells, sides, strict=True))
            return f"<tr>{''.join(tags)}</tr>"

        self._body += [
            f'<figure class="table"><figcaption>{_named(name, caption)}</figcaption>',
            '<div tabindex="0"><table>',
            f"<thead>{row('th', [column.title for column in table.columns])}</thead><tbody>",
            *(row("td", table.shown(cells)) for cells in table.rows[:_MOST_ROWS]),
            "</tbody></table></div></figure>",
        ]

    def write(self, path: Path) -> None:
        css = Path(__file__).with_suffix(".css").read_text(encoding="utf-8")
        lines = [
            '<!doctype html><html lang="en"><head><meta charset="utf-8">',
            f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            '<link rel="icon" href="data:,">',
            f"{_tag('title', self.title)}<style>{css}</style></head><body>",
            *self._body,
            _tag(
                "footer",
                "Written by mflctl report, which also saves each plot under its name as PDF, SVG "
                "and PNG, and each table as CSV and LaTeX.",
            ),
            "</body></html>\n",
        ]
        write_whole(path, "\n".join(lines))

    def _figure(self, plot: Plot) -> str:
        svg = base64.b64encode(save_figure(plot.figure, self.files, plot.name)).decode()
        wide = ' class="wide"' * bool(plot.figure.get_figwidth() > COLUMN_IN)
        return (
            f'<figure{wide}><img alt="{plot.name.replace("-", " ")}" '
            f'src="data:image/svg+xml;base64,{svg}">'
            f"<figcaption>{_named(plot.name, plot.caption)}</figcaption>"
            "</figure>"
        )
