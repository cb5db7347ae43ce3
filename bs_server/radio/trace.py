"""Channel gains from a user's CSV file: a row per round and client, or a column per client."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from bs_server.uplink import Floats
from mfl_base.errors import InputError
from mfl_base.order import natural_order
from mfl_base.tables import Table, column_key, read_table

MAX_TRACE_BYTES = 128 * 2**20
_LEAST_GAIN = 1e-30
"""What a client out of reach is given, so that no rate is exactly zero."""
_DB_SIGNS = {"gain": 0, "gain_linear": 0, "gain_db": 1, "path_loss_db": -1, "pathloss_db": -1}
"""By column name: 0 for a linear gain, else the sign that makes its decibels a gain."""

Rows = NDArray[np.intp]


@dataclass(frozen=True)
class Trace:
    """Arrays of [row, client]. A run longer than the trace starts it again."""

    gains: Floats
    present: NDArray[np.bool_]

    def row(self, round_index: int) -> int:
        return (round_index - 1) % len(self.gains)


def read_trace(path: Path, names: Sequence[str]) -> Trace:
    table = read_table(path, ["round", "client"], MAX_TRACE_BYTES)
    gains = (_long if "client" in table else _wide)(table, names)
    return Trace(np.maximum(gains, _LEAST_GAIN), gains > 0)


def _long(table: Table, names: Sequence[str]) -> Floats:
    columns = [key for key in table.header if _plain(key) in _DB_SIGNS]
    if len(columns) != 1:
        raise InputError(
            f"{table.path} needs exactly one column named gain (linear), gain_db or path_loss_db. "
            f"It has: {', '.join(table.header.values())}."
        )
    typed = table.text("client")
    if "" in typed:
        raise table.error(typed.index(""), "client", "the client's name is missing.")
    keys = {label: column_key(label) for label in dict.fromkeys(typed)}
    chosen = _match(table.path, sorted(set(keys.values()), key=natural_order), names)
    place = {key: index for index, key in enumerate(chosen)}
    clients = np.array([place.get(keys[label], -1) for label in typed])
    rows = np.flatnonzero(clients >= 0)
    as_typed = {key: label for label, key in keys.items()}
    rows = _in_order(table, rows, clients[rows], [as_typed[key] for key in chosen])
    return _gains(table, columns[0], _DB_SIGNS[_plain(columns[0])], rows).reshape(-1, len(names))


def _wide(table: Table, names: Sequence[str]) -> Floats:
    columns = {_plain(key).removesuffix("_db"): key for key in table.header if key != "round"}
    if len(columns) < len(table.header) - 1:
        raise InputError(f"{table.path} has a client's gain both in dB and linear. Keep one.")
    for label, key in columns.items():
        if label.endswith("_dbm"):
            raise table.error(0, key, "dBm is a power. Subtract the transmit power, and say dB.")
    rows = _in_order(table, np.arange(len(table)), np.zeros(len(table), dtype=np.intp), None)
    chosen = [columns[label] for label in _match(table.path, list(columns), names)]
    return np.column_stack(
        [_gains(table, key, int(_plain(key).endswith("_db")), rows) for key in chosen]
    )


def _plain(key: str) -> str:
    """Read 'Gain (dB)' and 'gain [dB]' as gain_db."""
    return column_key(re.sub(r"[()\[\]]", " ", key))


def _match(path: Path, labels: list[str], names: Sequence[str]) -> list[str]:
    """Pair the run's clients with the trace's: by name or, if no name is shared, in order."""
    known = set(labels)
    missing = [name for name in names if column_key(name) not in known]
    if not missing:
        return [column_key(name) for name in names]
    if len(missing) < len(names):
        raise InputError(
            f"{path} names some of this run's clients, but not '{missing[0]}'. Name every one, "
            "or just number them, which pairs them in order."
        )
    if len(labels) < len(names):
        raise InputError(
            f"{path} has gains for {len(labels)} clients and the run has {len(names)}. "
            "Add the others, or run with fewer."
        )
    return labels[: len(names)]


def _in_order(table: Table, rows: Rows, clients: Rows, labels: list[str] | None) -> Rows:
    """Sort rows by round and client, and insist on exactly one for each pair."""
    rounds = table.numbers("round")[rows]
    if not (whole := (rounds >= 0) & (rounds < 1e12) & (rounds == np.floor(rounds))).all():
        raise table.error(rows[whole.argmin()], "round", "expected a whole number, 0 or more.")
    count, first = len(labels) if labels else 1, int(rounds.min())
    slots = (rounds.astype(np.int64) - first) * count + clients
    order = np.argsort(slots, kind="stable")
    wrong = np.flatnonzero(slots[order] != np.arange(len(slots)))
    if not len(wrong) and len(slots) % count == 0:
        return rows[order]
    slot = wrong[0] if len(wrong) else len(slots)
    if len(wrong) and slots[order[slot]] < slot:
        raise table.error(rows[order[slot]], "round", "this row repeats an earlier one's round.")
    whose = f" of client '{labels[slot % count]}'" if labels else ""
    raise InputError(
        f"{table.path} has no row for round {first + slot // count}{whose}. Add it; a gain of 0 "
        "(-inf in dB) means out of reach."
    )


def _gains(table: Table, column: str, db_sign: int, rows: Rows) -> Floats:
    values = table.numbers(column)[rows]
    with np.errstate(over="ignore"):
        gains = 10 ** (db_sign * values / 10) if db_sign else values
    if (good := (gains >= 0) & (gains <= 1)).all():
        return gains
    value = values[good.argmin()]
    if np.isnan(value):
        complaint = "the gain is missing. Fill it in; 0 (-inf in dB) means out of reach."
    elif db_sign:
        sign = "negative" if db_sign > 0 else "positive"
        complaint = f"{value:g} dB would amplify the signal. This column's values are {sign}."
    else:
        complaint = (
            f"a linear power gain lies from 0 to 1, and this is {value:g}. "
            "If these are decibels, end the column's name with _db."
        )
    raise table.error(rows[good.argmin()], column, complaint)
