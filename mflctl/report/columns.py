"""A run's rows as arrays, with NaN for what is unknown, so that plots need no loop over rows."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mflctl.runs import Run

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]

MOST_BINS = 200


def bins(count: int, most: int = MOST_BINS) -> tuple[Indices, Indices]:
    """Group `count` things into at most `most` bins; return where each starts, and its size."""
    starts = np.arange(0, count, max(-(-count // most), 1))
    return starts, np.diff(starts, append=count)


class Columns:
    def __init__(self, rows: Sequence[Mapping[str, Any]]) -> None:
        self.rows = rows
        self._numbers: dict[str, Floats] = {}

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, key: str) -> Floats:
        if key not in self._numbers:
            values = np.array([row.get(key) for row in self.rows], dtype=float)
            self._numbers[key] = np.where(np.isfinite(values), values, np.nan)
        return self._numbers[key]

    def positions(self, key: str, among: Sequence[Any]) -> Indices:
        """Return where each row's value stands in `among`."""
        position = {value: index for index, value in enumerate(among)}
        return np.array([position[row[key]] for row in self.rows], dtype=np.intp)


class Grants(Columns):
    """The grants of finished rounds, and the round and the client that each belongs to."""

    def __init__(self, run: Run) -> None:
        self.rounds = Columns(run.rounds)
        numbers = [row["round"] for row in run.rounds]
        finished = set(numbers)
        super().__init__([row for row in run.clients if row["round"] in finished])
        fleet = [entry["client"] for entry in run.manifest["fleet"]]
        self.names = list(dict.fromkeys(fleet + [row["client"] for row in self.rows]))
        self.round_at = self.positions("round", numbers)
        self.client_at = self.positions("client", self.names)
        self.outcome = np.array([row["outcome"] for row in self.rows], dtype=str)
        self.bin_starts, self.bin_sizes = bins(len(numbers))
        self.rounds_in_bin = int(self.bin_sizes.max(initial=1))

    def by_round(self, values: Floats) -> Floats:
        """Add up a value of each grant by round."""
        return np.bincount(self.round_at, np.nan_to_num(values), len(self.rounds)).astype(float)

    def bin_edges(self) -> Floats:
        """Return the edges, on an axis of rounds, of the bins of `binned`."""
        numbers = self.rounds["round"]
        return np.append(numbers[self.bin_starts] - 0.5, numbers[-1] + 0.5)

    def binned(self, of_rounds: Floats) -> Floats:
        """Average neighbouring rounds where there are more than a plot can show."""
        return np.asarray(np.add.reduceat(of_rounds, self.bin_starts) / self.bin_sizes)

    def binning_note(self) -> str:
        return f" Means over {self.rounds_in_bin} rounds." if self.rounds_in_bin > 1 else ""
