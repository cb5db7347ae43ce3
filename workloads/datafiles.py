"""Users' own data: arrays in a .npz file, or a CSV table whose columns are grouped by modality."""

import re
import zipfile
import zlib
from collections.abc import Collection
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np
import psutil

from mfl_base.errors import InputError, unknown
from mfl_base.tables import Table, column_key, read_table
from workloads.dataset import MAX_MODALITIES, Array, Dataset, present
from workloads.settings import TaskSettings

_IS_TEST, _CLASS_NAMES = "is_test", "class_names"
_PERSON = re.compile(r"(subject|person|participant|patient|speaker|user)(_?id)?")
_NO_MEASUREMENT = re.compile(
    r"(sample_?)?id|index|row|sample|unnamed:_0|timestamp|date|file_?name|(note|remark|comment)s?"
)
_SUMS = ("total", "totals", "grand total", "sum", "mean", "average")
_UNGROUPED = "features"


@dataclass(frozen=True)
class TableDataset(Dataset):
    columns: dict[str, tuple[str, ...]] = field(default_factory=dict)


def is_table(path: Path) -> bool:
    return path.suffix.lower() != ".npz"


def read_data_file(path: Path, settings: TaskSettings) -> Dataset:
    read = _read_columns if is_table(path) else _read_arrays
    return read(path, settings)


def _subject_key(keys: Collection[str], settings: TaskSettings, path: Path) -> str:
    """Find the people's column or array, which must never be taken for a measurement."""
    if settings.subject is None:
        others = (key for key in keys if key != column_key(settings.label))
        return min(filter(_PERSON.fullmatch, others), key=lambda key: key != "subject", default="")
    if column_key(settings.subject) not in keys:
        raise InputError(f"{path}: task.subject: {unknown('name', settings.subject, [*keys][:50])}")
    return column_key(settings.subject)


def _read_arrays(path: Path, settings: TaskSettings) -> Dataset:
    arrays = _arrays(path)
    typed = {column_key(name): name for name in arrays}
    if column_key(settings.label) not in typed:
        raise InputError(
            f"{path} has no array '{settings.label}' among {', '.join(arrays) or 'its contents'}. "
            "Say which holds the classes, with --set task.label=NAME."
        )
    label = arrays.pop(typed[column_key(settings.label)])
    subject, is_test, names = (
        arrays.pop(typed.get(key, ""), None)
        for key in (_subject_key(typed, settings, path), _IS_TEST, _CLASS_NAMES)
    )
    return Dataset(arrays, label, subject, is_test, None if names is None else names.tolist())


def _arrays(path: Path) -> dict[str, Array]:
    name = ""
    try:
        with zipfile.ZipFile(path) as archive:
            size_bytes = sum(member.file_size for member in archive.infolist())
        # The whole set and the clients' shards are in memory together.
        if size_bytes > (most_bytes := psutil.virtual_memory().total // 3):
            raise InputError(
                f"{path} holds {size_bytes >> 20:,} MiB of arrays; the limit is a third of this "
                f"machine's memory, {most_bytes >> 20:,} MiB. Use fewer samples, or float16."
            )
        arrays = {}
        with np.load(path, allow_pickle=False) as file:
            for name in file:
                arrays[name] = file[name]
        return arrays
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from None
    except (zipfile.BadZipFile, zlib.error, EOFError, MemoryError, ValueError) as error:
        if "allow_pickle" in str(error):
            raise InputError(
                f"{path}: '{name}' holds Python objects, which are unsafe to load. Save text "
                "with .astype(str), and pad samples of different lengths to one shape."
            ) from None
        raise InputError(f"{path} is not a whole .npz file. Save it with numpy.savez.") from None


def _read_columns(path: Path, settings: TaskSettings) -> Dataset:
    fix = "Say which column holds the classes, with --set task.label=NAME."
    table = read_table(path, [settings.label], fix=fix)
    subject = _subject_key(table.header, settings, path)
    special = (column_key(settings.label), subject, _IS_TEST)
    keys = [key for key in table.header if key not in special]
    groups = (
        _named_groups(keys, settings, path) if settings.columns else _guessed_groups(keys, path)
    )
    inputs = {
        modality: np.stack([_feature(table, name) for name in names], axis=1)
        for modality, names in groups.items()
    }
    # A note or a row of sums below the table is no sample, and its words are no class.
    is_sample = np.any([present(values) for values in inputs.values()], axis=0)
    *firsts, last = table.text(next(iter(table.header)))
    is_sample[-1] &= last.lower().rstrip(":") not in _SUMS or last in firsts
    rows = np.flatnonzero(is_sample)
    return TableDataset(
        {modality: values[rows] for modality, values in inputs.items()},
        _categories(table, settings.label, rows),
        _categories(table, subject, rows) if subject else None,
        _categories(table, _IS_TEST, rows, blank="0") if _IS_TEST in table else None,
        columns={modality: tuple(names) for modality, names in groups.items()},
    )


def _feature(table: Table, name: str) -> Array:
    try:
        return table.numbers(name)
    except InputError as error:
        raise InputError(f"{error} To use only some columns, list them in task.columns.") from None


def _categories(table: Table, name: str, rows: Array, blank: str = "") -> Array:
    """Return a column as numbers if all its cells are, so that 1, 1.0 and 1,00 are one value."""
    cells = table.text(name)
    text = [cells[row] or blank for row in rows.tolist()]
    if "" in text:
        raise table.error(rows[text.index("")], name, "it is empty. Fill it in, or remove the row.")
    if all(re.fullmatch(r"[-+]?\d{1,15}(?:[.,]\d+)?", cell) for cell in set(text)):
        return np.array([float(cell.replace(",", ".")) for cell in text])
    if (longest := max(text, key=len, default="")) and len(longest) > 200:
        raise table.error(rows[text.index(longest)], name, "the limit is 200 characters.")
    return np.array(text)


def _named_groups(keys: list[str], settings: TaskSettings, path: Path) -> dict[str, list[str]]:
    groups = {}
    for modality, patterns in settings.columns.items():
        names = []
        for pattern in patterns or [""]:
            key = column_key(pattern)
            found = [key] if key in keys else [c for c in keys if fnmatchcase(c, key)]
            if not found:
                complaint = unknown("column", pattern, keys[:50])
                raise InputError(f"{path}: task.columns.{modality}: {complaint}")
            names += found
        groups[modality] = list(dict.fromkeys(names))
    return groups


def _guessed_groups(keys: list[str], path: Path) -> dict[str, list[str]]:
    """Group columns by their first word (acc_x, acc.y, mfcc12); the rest form one more modality."""
    by_prefix: dict[str, list[str]] = {}
    for key in keys:
        if not _NO_MEASUREMENT.fullmatch(key):
            by_prefix.setdefault(re.split(r"[\W\d_]", key)[0], []).append(key)
    if not by_prefix:
        raise InputError(f"{path} has no columns of measurements beside the label.")
    groups: dict[str, list[str]] = {}
    for prefix, names in by_prefix.items():
        groups.setdefault(prefix if prefix and len(names) > 1 else _UNGROUPED, []).extend(names)
    if len(groups) > MAX_MODALITIES:
        raise InputError(
            f"{path}: the columns' first words make {len(groups)} modalities, and the limit "
            f'is {MAX_MODALITIES}. Group them in task.columns, as {{ all = ["*"] }}.'
        )
    return dict(sorted(groups.items()))
