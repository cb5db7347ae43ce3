"""Cutting a blob into chunks, and putting it together from chunks in any order."""

from collections.abc import Iterator, Sequence
from typing import Protocol

import numpy as np

from protocol.messages import Part
from protocol.tensors import BadMessage


def split(
    pieces: Sequence[memoryview], chunk_bytes: int
) -> Iterator[tuple[Part, list[memoryview]]]:
    """Cut the concatenation of `pieces` without copying it."""
    total_bytes = sum(map(len, pieces))
    for index, start in enumerate(range(0, total_bytes, chunk_bytes)):
        chunk = []
        for piece in pieces:
            if -chunk_bytes < start < len(piece):
                chunk.append(piece[max(start, 0) : start + chunk_bytes])
            start -= len(piece)
        yield Part(index=index, chunk_bytes=chunk_bytes, total_bytes=total_bytes), chunk


class Store(Protocol):
    def write(self, offset: int, chunk: memoryview) -> None: ...

    def read(self) -> memoryview: ...


class MemoryStore:
    def __init__(self, size_bytes: int) -> None:
        self._size_bytes = size_bytes
        self._memory: memoryview | None = None

    def write(self, offset: int, chunk: memoryview) -> None:
        if len(chunk) == self._size_bytes:
            self._memory = chunk
            return
        if self._memory is None:
            self._memory = np.empty(self._size_bytes, np.uint8).data
        self._memory[offset : offset + len(chunk)] = chunk

    def read(self) -> memoryview:
        assert self._memory is not None
        return self._memory


class Assembly:
    """A blob whose size the receiver knows, so a sender cannot make it reserve more."""

    def __init__(self, total_bytes: int, store: Store | None = None) -> None:
        self._total_bytes = total_bytes
        self._store = store or MemoryStore(total_bytes)
        self._chunk_bytes: int | None = None
        self._seen: set[int] = set()
        self.missing_bytes = total_bytes

    def add(self, part: Part, chunk: memoryview) -> None:
        """Take a chunk, or drop it if it came before."""
        if part.total_bytes != self._total_bytes:
            fault = "oversized" if part.total_bytes > self._total_bytes else "wrong shape"
            raise BadMessage(f"{fault}: {part.total_bytes} bytes, expected {self._total_bytes}")
        offset = part.index * part.chunk_bytes
        fits = 0 < len(chunk) == min(part.chunk_bytes, self._total_bytes - offset)
        if not fits or self._chunk_bytes not in (None, part.chunk_bytes):
            raise BadMessage(f"malformed: chunk {part.index} does not fit its place")
        self._chunk_bytes = part.chunk_bytes
        if part.index not in self._seen:
            self._seen.add(part.index)
            self._store.write(offset, chunk)
            self.missing_bytes -= len(chunk)

    def blob(self) -> memoryview:
        assert not self.missing_bytes
        return self._store.read()
