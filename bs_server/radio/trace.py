"""Channel gains from a user's CSV file."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from bs_server.uplink import Floats


@dataclass(frozen=True)
class Trace:
    """Arrays of [row, client]. A run longer than the trace starts it again."""

    gains: Floats
    present: NDArray[np.bool_]

    def row(self, round_index: int) -> int:
        return (round_index - 1) % len(self.gains)


def read_trace(path: Path, names: Sequence[str]) -> Trace:
    raise NotImplementedError
