"""An upload that takes bits / rate: each chunk leaves when its last bit would have."""

import math
from collections import deque
from collections.abc import Iterator, Sequence

from protocol.chunks import split
from protocol.messages import MAX_CHUNK_BYTES, Part

_LEAST_CHUNK_BYTES = 2**14
_CHUNK_S = 0.05
_ROUNDING = 1e-7


def chunk_bytes_for(rate_bps: float | None) -> int:
    if rate_bps is None:
        return MAX_CHUNK_BYTES
    return int(min(max(rate_bps * _CHUNK_S / 8, _LEAST_CHUNK_BYTES), MAX_CHUNK_BYTES))


class Upload:
    def __init__(
        self,
        pieces: Sequence[memoryview],
        chunk_bytes: int,
        rate_bps: float | None,
        started_s: float,
        deadline_at_s: float,
    ) -> None:
        """Times are absolute, so a late wake-up is caught up and never adds up."""
        self.started_s, self._rate_bps = started_s, rate_bps
        self._chunks = deque(split(pieces, chunk_bytes))
        self._total_bits = 8 * sum(map(len, pieces))
        self._end_s = self._when_sent_s(self._total_bits)
        # Optimal schedules end on the deadline itself, and rounding must not make them late.
        if 0 < self._end_s - deadline_at_s <= _ROUNDING * (deadline_at_s - started_s) + 1e-9:
            self._end_s = deadline_at_s

    @property
    def done(self) -> bool:
        return not self._chunks

    @property
    def next_s(self) -> float:
        part = self._chunks[0][0]
        return min(self._when_sent_s(8 * (part.index + 1) * part.chunk_bytes), self._end_s)

    def due(self, now_s: float) -> Iterator[tuple[Part, list[memoryview]]]:
        while self._chunks and self.next_s <= now_s:
            yield self._chunks.popleft()

    def sent_bits(self, now_s: float) -> int:
        if self.done or self._rate_bps is None:
            return self._total_bits
        return min(int(self._rate_bps * (now_s - self.started_s)), self._total_bits)

    def _when_sent_s(self, bits: int) -> float:
        if self._rate_bps is None:
            return self.started_s
        return self.started_s + (bits / self._rate_bps if self._rate_bps else math.inf)
