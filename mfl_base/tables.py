"""CSV tables: read however a spreadsheet saved them, and written so that text stays text."""

import csv
import io
import math
import re
from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from mfl_base.errors import InputError, unknown
from mfl_base.files import read_text, write_whole

MAX_TABLE_BYTES = 512 * 2**20
_SEPARATORS = ",;\t|"
_MOST_TITLE_ROWS = 100
_CELLS_AT_ONCE = 2**15
_JOINT = "\0"
"""A column is held as one string, with this between its cells: a byte per character."""

_UNKNOWN = frozenset({"", "-", "–", "—", "?", "na", "n/a", "#n/a", "nan", "null", "none"})
_WORDS = {"true": 1.0, "false": 0.0} | dict.fromkeys(_UNKNOWN, math.nan)
_AMBIGUOUS = r"[1-9]\d{0,2}[.,]\d{3}"
_GROUP_MARKS = " \xa0\u202f\u2009'’"


def _cell(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![^\0])[-+−]?{pattern}\s?%?(?![^\0])", re.IGNORECASE)


def _proof(decimal: str, group: str) -> re.Pattern[str]:
    """Match a cell that is a number only if `decimal` is the decimal mark."""
    whole = rf"(?:\d*|\d{{1,3}}(?:[{group}{_GROUP_MARKS}]\d{{3}})+)"
    return _cell(rf"(?!{_AMBIGUOUS}(?![\de.,])){whole}[{decimal}]\d+(?:e[-+]?\d+)?")


_PROOFS = {".": _proof(".", ","), ",": _proof(",", ".")}
_EITHER_WAY = _cell(_AMBIGUOUS)
_THOUSANDS = {
    decimal: re.compile(rf"[-+]?[1-9]\d{{0,2}}(?:[{group}{_GROUP_MARKS}]\d{{3}})+(?!\d)")
    for decimal, group in (".,", ",.")
}


def column_key(name: str) -> str:
    """Name a column whatever its letter case, and whether spaces, `-` or `_` part its words."""
    return "_".join(name.casefold().replace("-", " ").replace("_", " ").split())


@dataclass(frozen=True)
class Table:
    """The rows below a header. Columns are asked for by name, in any spelling of `column_key`."""

    path: Path
    header: dict[str, str]
    """Each column's name as typed, by its key, from left to right."""
    lines: Sequence[int]
    """Each row's line in the file."""
    _columns: dict[str, str]
    _separator: str

    def __len__(self) -> int:
        return len(self.lines)

    def __contains__(self, name: str) -> bool:
        return column_key(name) in self.header

    def text(self, name: str) -> list[str]:
        """Return a column's cells without the spaces around them."""
        return self._column(name).split(_JOINT)

    def numbers(self, name: str) -> NDArray[np.float64]:
        """Return a column as numbers, with NaN for cells that are empty or say so (NA, null)."""
        column = self._column(name)
        decimal = self._decimal_mark(name, column)
        if not (decimal == "," and "." in column) and "_" not in column:
            cells = column.replace(decimal, ".").split(_JOINT)
            try:
                return np.array([float(cell) if cell else math.nan for cell in cells])
            except ValueError:
                pass
        values = np.empty(len(self))
        for row, cell in enumerate(column.split(_JOINT)):
            try:
                values[row] = _number(cell, decimal)
            except ValueError:
                raise self.error(row, name, f"'{cell[:40]}' is not a number.") from None
        return values

    def error(self, row: int, name: str, complaint: str) -> InputError:
        """Word a complaint about one cell."""
        typed = self.header[column_key(name)]
        return InputError(f"{self.path}, line {self.lines[row]}, column '{typed}': {complaint}")

    def _column(self, name: str) -> str:
        if name not in self:
            raise InputError(f"{self.path}: {unknown('column', name, self.header.values())}")
        return self._columns[column_key(name)]

    def _decimal_mark(self, name: str, column: str) -> str:
        """Go by the column's own numbers and then the other columns'; never guess at 1,234."""
        proofs = _decimal_proofs(column)
        if len(proofs) > 1:
            point, comma = proofs.values()
            complaint = f"'{point[0]}' has a decimal point and '{comma[0]}' a comma. Use only one."
            raise self.error(
                column.count(_JOINT, 0, max(point.start(), comma.start())), name, complaint
            )
        if proofs:
            return next(iter(proofs))
        doubtful = _EITHER_WAY.search(column) if "." in column or "," in column else None
        if not doubtful:
            return "," if column.count(".") > column.count(",") else "."
        if len(self._decimal_marks) == 1:
            return next(iter(self._decimal_marks))
        if self._separator == "," and "," not in column:
            return "."
        raise self.error(
            column.count(_JOINT, 0, doubtful.start()),
            name,
            f"'{doubtful[0]}' may have decimals or a thousands separator. Save the numbers without "
            "thousands separators or, if these are decimals, with a fourth decimal place.",
        )

    @cached_property
    def _decimal_marks(self) -> set[str]:
        return {mark for column in self._columns.values() for mark in _decimal_proofs(column)}


def _decimal_proofs(column: str) -> dict[str, re.Match[str]]:
    found = {mark: proof.search(column) for mark, proof in _PROOFS.items() if mark in column}
    return {mark: match for mark, match in found.items() if match}


def _number(cell: str, decimal: str) -> float:
    cell = cell.lower().replace("−", "-")
    if cell in _WORDS:
        return _WORDS[cell]
    if grouped := _THOUSANDS[decimal].match(cell):
        cell = re.sub(r"[^-\d]", "", grouped[0]) + cell[grouped.end() :]
    if "_" in cell or (decimal == "," and "." in cell):
        raise ValueError(cell)
    return float(cell.removesuffix("%").replace(decimal, ".")) / (100 if "%" in cell else 1)


def read_table(
    path: Path, expect: Iterable[str], max_bytes: int = MAX_TABLE_BYTES, fix: str = "Add one."
) -> Table:
    """Read the table whose header holds at least one of the column names in `expect`.

    The header is the early row that, under some separator, has the most of those names. Rows above
    it, empty rows, `#` comments and a leading column without a name (an index) are passed over.
    `fix` tells the user what to do if there is no such row.
    """
    text = read_text(path, max_bytes)
    if _JOINT in text:
        raise InputError(f"{path} is not UTF-8 text. Save it as CSV with the UTF-8 encoding.")
    separator, header_line, header = _find_header(path, text, list(expect), fix)
    lines = array("q")
    rows = _rows(path, text, separator, header_line, header, lines)
    blocks: list[list[str]] = [[] for _ in header]
    while block := list(islice(rows, _CELLS_AT_ONCE // len(header) + 16)):
        for parts, cells in zip(blocks, zip(*block, strict=True), strict=True):
            parts.append(_JOINT.join(map(str.strip, cells)))
    if not lines:
        raise InputError(f"{path} has a header but no rows below it.")
    names, columns = {}, {}
    for index, (typed, parts) in enumerate(zip(header, blocks, strict=True)):
        key, column = column_key(typed), _JOINT.join(parts)
        if key in names:
            raise InputError(f"{path} has two columns named '{typed.strip()}'. Rename one.")
        if key:
            names[key], columns[key] = typed.strip(), column
        elif index and (rest := column.lstrip(_JOINT)):
            raise InputError(
                f"{path}, line {lines[len(column) - len(rest)]}: column {index + 1} holds a value "
                "but has no name in the header. Name the column, or remove it."
            )
    return Table(path, names, lines, columns, separator)


def _lines(text: str) -> Iterator[str]:
    return map(re.Match.group, re.finditer(r".*\n|.+", text))


def _find_header(path: Path, text: str, expect: list[str], fix: str) -> tuple[str, int, list[str]]:
    wanted = {column_key(name) for name in expect}
    filled = ((number, line) for number, line in enumerate(_lines(text), 1) if line.strip())
    best: tuple[tuple[int, int], str, int, list[str]] = ((0, 0), "", 0, [])
    for number, line in islice(filled, _MOST_TITLE_ROWS):
        for separator in _SEPARATORS:
            try:
                cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
            except csv.Error:
                continue
            names = {column_key(cell) for cell in cells if re.search(r"[^\W\d_eE]", cell)}
            if (score := (len(names & wanted), len(names))) > best[0]:
                best = (score, separator, number, cells)
    (hits, _), separator, number, cells = best
    if not hits:
        found = ", ".join(cell.strip()[:30] for cell in cells[:12])
        raise InputError(
            f"{path} has no header row with a column named {' or '.join(map(repr, expect))}. "
            + (f"Line {number} reads: {found}. {fix}" if cells else fix)
        )
    return separator, number, cells


def _rows(
    path: Path, text: str, separator: str, header_line: int, header: list[str], lines: "array[int]"
) -> Iterator[list[str]]:
    """Yield the rows that hold something, as wide as the header, and note their lines."""
    below = islice(_lines(text), header_line, None)
    reader = csv.reader(below, delimiter=separator, skipinitialspace=True, strict=True)
    width, line = len(header), header_line + 1
    try:
        for row in reader:
            start, line = line, header_line + reader.line_num + 1
            first = row[0].strip() if row else ""
            if (not first and not "".join(row).strip()) or row == header:
                continue
            if first[:1] == "#" and (first[:2] == "# " or len(row) < width):
                continue
            if len(row) != width:
                if "".join(row[width:]).strip():
                    raise InputError(
                        f"{path}, line {start} has {len(row)} cells and the header has {width}. "
                        f"Put quotes around cells that hold a {separator!r}."
                    )
                row = row[:width] + [""] * (width - len(row))
            lines.append(start)
            yield row
    except csv.Error as error:
        raise InputError(f"{path}, line {line}: check the quotes ({error}).") from None


def csv_text(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Write a table with unknown values empty, and with text that no spreadsheet will run."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_inert, header))
    writer.writerows(map(_inert, row) for row in rows)
    return text.getvalue()


def write_table(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    write_whole(path, csv_text(header, rows))


def _inert(value: object) -> object:
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{value}"
    return None if value != value else value
