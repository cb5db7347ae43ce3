"""The run's row files and its checkpoint, kept in step whenever the process may die.

A commit first replaces the checkpoint, which carries the new rows and where they belong, and only
then appends them. So every row on disk is covered by a checkpoint, and a torn append is redone.
"""

import json
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from bs_server import records
from bs_server.rounds.round import Snapshot
from mfl_base.errors import InputError
from mfl_base.files import write_whole

_ROW_FILES = (records.CLIENTS, records.POWER, records.REJECTIONS, records.ROUNDS)
_encode_row = json.JSONEncoder(allow_nan=False).encode


@dataclass(frozen=True)
class Saved:
    snapshot: Snapshot
    totals: dict[str, Any]


class Ledger:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._lengths = dict.fromkeys(_ROW_FILES, 0)
        self._pending: dict[str, list[str]] = {name: [] for name in _ROW_FILES}

    def recover(self) -> Saved | None:
        """Bring the row files in line with the checkpoint, and return it if there is one."""
        path = self._folder / records.CHECKPOINT
        for torn in self._folder.glob(".*.partial"):
            torn.unlink(missing_ok=True)
        if not path.exists():
            if any(self.rows(records.ROUNDS)):
                raise InputError(f"{path} is missing, so this run cannot go on.")
            return None
        try:
            arrays = load_file(path)
            facts = json.loads(arrays.pop("facts").tobytes())
        except (SafetensorError, KeyError, ValueError) as error:
            raise InputError(f"{path} is damaged, so this run cannot go on: {error}") from None
        self._lengths = facts["lengths"]
        for name, length in self._lengths.items():
            if length and not (
                (file := self._folder / name).exists() and file.stat().st_size >= length
            ):
                raise InputError(f"{file} has lost rows, so this run cannot go on.")
        self._append({name: arrays.pop(name).tobytes() for name in _ROW_FILES})
        return Saved(Snapshot(facts["round"], arrays, facts["station"]), facts["totals"])

    def rows(self, name: str) -> Iterator[Any]:
        if (self._folder / name).exists():
            with (self._folder / name).open("rb") as file:
                yield from map(json.loads, file)

    def add(self, name: str, row: Mapping[str, Any]) -> None:
        self._pending[name].append(_encode_row(row) + "\n")

    def commit(self, saved: Saved) -> None:
        texts = {name: "".join(lines).encode() for name, lines in self._pending.items()}
        facts = {
            "format_version": records.FORMAT_VERSION,
            "round": saved.snapshot.round,
            "station": saved.snapshot.facts,
            "totals": saved.totals,
            "lengths": self._lengths,
        }
        blobs = texts | {"facts": json.dumps(facts).encode()}
        arrays = {name: np.frombuffer(blob, np.uint8) for name, blob in blobs.items()}
        arrays |= {
            name: np.asarray(each, order="C") for name, each in saved.snapshot.arrays.items()
        }
        write_whole(self._folder / records.CHECKPOINT, save(arrays), durable=True)
        self._append(texts)
        for lines in self._pending.values():
            lines.clear()

    def _append(self, texts: Mapping[str, bytes]) -> None:
        lengths = {}
        for name, text in texts.items():
            lengths[name] = self._lengths[name] + len(text)
            if text or name in (records.CLIENTS, records.ROUNDS):
                self._write_at(self._folder / name, self._lengths[name], text)
        self._lengths = lengths

    @staticmethod
    def _write_at(path: Path, offset: int, text: bytes) -> None:
        with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT, 0o666), "wb", buffering=0) as file:
            try:
                file.seek(offset)
                while text:
                    text = text[file.write(text) :]
                os.fsync(file.fileno())
            except OSError:
                file.truncate(offset)  # a full disk leaves no half row
                raise
