"""Room for a round's updates: memory up to a budget, then one temporary file."""

import mmap
import os
import tempfile
from dataclasses import dataclass
from typing import IO

from protocol.chunks import MemoryStore, Store

MEMORY_BUDGET_BYTES = 2**27


@dataclass(frozen=True)
class _FileStore:
    descriptor: int
    start: int
    size_bytes: int

    def write(self, offset: int, chunk: memoryview) -> None:
        while chunk:
            written = os.pwrite(self.descriptor, chunk, self.start + offset)
            chunk, offset = chunk[written:], offset + written

    def read(self) -> memoryview:
        pages = mmap.mmap(
            self.descriptor, self.size_bytes, access=mmap.ACCESS_READ, offset=self.start
        )
        return memoryview(pages)


class Spool:
    """Keeps the station's memory from growing with clients × model size."""

    def __init__(self, budget_bytes: int = MEMORY_BUDGET_BYTES) -> None:
        self._budget_bytes = budget_bytes
        self._memory_bytes = self._file_bytes = 0
        self._file: IO[bytes] | None = None

    def reserve(self, size_bytes: int) -> Store:
        if self._memory_bytes + size_bytes <= self._budget_bytes:
            self._memory_bytes += size_bytes
            return MemoryStore(size_bytes)
        if self._file is None:
            self._file = tempfile.TemporaryFile()  # noqa: SIM115 - it serves every round
        store = _FileStore(self._file.fileno(), self._file_bytes, size_bytes)
        self._file_bytes += size_bytes + -size_bytes % mmap.ALLOCATIONGRANULARITY
        return store

    def clear(self) -> None:
        """Take back everything reserved."""
        self._memory_bytes = self._file_bytes = 0
