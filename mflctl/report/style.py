"""How every plot looks, and how it is saved. Series differ in shape as well as in colour."""

import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from mfl_base.files import write_whole
from mfl_base.units import with_prefix
from mflctl.display.text import shortened

COLUMN_IN = 3.5
"""The width of one column of a two-column paper."""
PAGE_IN = 7.16

# Okabe and Ito's colours for colour-blind readers, without the yellow that fades on paper.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
MARKERS = "os^DvPX*<>h"
DASHES = ("-", "--", "-.", ":", (0, (5, 1, 1, 1, 1, 1)))
Style = dict[str, Any]
FORMATS = ("png", "pdf", "svg")

_FILLS = (
    ("#0b4f7c", ""),
    ("#f2b45a", "//////"),
    ("#6fb1dc", ""),
    ("#f4f4f4", 4 * "\\"),
    ("#8fd0b8", "xxxxx"),
)
_UNDATED = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}
_STYLE = {
    "font.size": 8,
    "axes.titlesize": 8,
    "legend.fontsize": 7.5,
    "xtick.labelsize": 7.5,
    "ytick.labelsize": 7.5,
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.6,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e4e4e4",
    "grid.linewidth": 0.5,
    "lines.linewidth": 1.2,
    "lines.markersize": 3.5,
    "patch.linewidth": 0.4,
    "hatch.linewidth": 0.4,
    "legend.frameon": False,
    "legend.columnspacing": 1.2,
    "legend.handlelength": 2.4,
    "figure.dpi": 300,
    "text.hinting": "none",  # Or the layout leaves too little room for text in PDF and SVG.
    "pdf.fonttype": 42,  # Publishers refuse Type 3 fonts.
    "svg.fonttype": "none",
    "svg.hashsalt": "mflctl",
}


@contextmanager
def paper_style() -> Iterator[None]:
    """Draw and save figures inside this. No text is read as mathtext, whoever wrote it."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


def new_axes(width_in: float = COLUMN_IN, height_in: float = 2.5) -> Axes:
    return Figure(figsize=(width_in, height_in), layout="constrained").add_subplot()


def figure_of(axes: Axes) -> Figure:
    assert isinstance(axes.figure, Figure)
    return axes.figure


def line_style(index: int) -> Style:
    return {
        "color": COLOURS[index % len(COLOURS)],
        "marker": MARKERS[index % len(MARKERS)],
        "linestyle": DASHES[index % len(DASHES)],
    }


def fill_style(index: int) -> Style:
    colour, hatch = _FILLS[index % len(_FILLS)]
    return {"facecolor": colour, "hatch": hatch, "edgecolor": "#333333"}


def label(text: str) -> str:
    """Make a user's text fit a legend, which would skip it for a leading underscore."""
    return (" " if text.startswith("_") else "") + shortened(text, 48)


def legend_above(axes: Axes, handles: Sequence[Any] | None = None) -> None:
    """Put the figure's legend where it hides no data, and grow the figure by its height."""
    figure = figure_of(axes)
    drawn = (handle for panel in figure.axes for handle in panel.get_legend_handles_labels()[0])
    handles = handles or list({handle.get_label(): handle for handle in drawn}.values())
    if not handles:
        return
    width_in, height_in = figure.get_size_inches()
    entries_in = [0.42 + 0.058 * len(str(handle.get_label())) for handle in handles]
    fit_one_row = sum(entries_in) <= width_in
    columns = len(handles) if fit_one_row else max(int(width_in / max(entries_in)), 1)
    figure.legend(handles=handles, loc="outside upper center", ncols=columns)
    figure.set_size_inches(width_in, height_in + 0.16 * -(-len(handles) // columns))


def in_units(axis: Axis, unit: str, most_ticks: int = 6) -> None:
    """Label ticks as `20 ms` or `1.5 MHz`."""
    axis.set_major_formatter(FuncFormatter(lambda value, _: with_prefix(value, unit)))
    if axis.get_scale() == "linear":
        axis.set_major_locator(MaxNLocator(most_ticks, steps=[1, 2, 5, 10]))


def in_whole_numbers(axis: Axis) -> None:
    axis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))


def save_figure(figure: Figure, folder: Path, name: str) -> bytes:
    """Write NAME.pdf, .svg and .png into `folder`, and return the SVG."""
    folder.mkdir(parents=True, exist_ok=True)
    if engine := figure.get_layout_engine():
        # Once, or savefig would draw each format twice to lay it out anew.
        engine.execute(figure)
        figure.set_layout_engine(None)
    for kind in FORMATS:
        content = io.BytesIO()
        figure.savefig(content, format=kind, metadata=_UNDATED.get(kind))
        write_whole(folder / f"{name}.{kind}", content.getvalue())
    return content.getvalue()
