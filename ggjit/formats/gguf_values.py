"""Reads the typed values of a GGUF header in order, without trusting any count or length in it."""

import struct
from pathlib import Path
from typing import Any

import numpy as np

from ggjit.errors import FormatError
from ggjit.formats.weights import cut_short

# The limits bound the time and memory that a damaged file can cost. A vocabulary of 262,144 tokens with
# its scores and merges has about 1.3 million values in 16 MB.
MAX_HEADER_BYTES = 256 << 20
MAX_VALUES = 1 << 22
MAX_NESTING = 8

_STRING, _ARRAY = 8, 9
_NUMBER_CODES = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}
_WINDOW = 1 << 16  # bytes that are searched for strings at once
_ONE_BY_ONE = 32  # strings read singly between searches, to step over whatever ended a run


class ValueReader:
    def __init__(self, path: Path, memory: memoryview) -> None:
        self.offset = 0
        self._path = path
        self._file_size = len(memory)
        self._memory = memory[:MAX_HEADER_BYTES]
        self._values = 0

    def numbers(self, code: str, count: int) -> tuple[Any, ...]:
        """`count` numbers of the type that `struct` calls `code`."""
        return struct.unpack(f"<{count}{code}", self._take(count * struct.calcsize(f"<{code}"), "the header"))

    def uint32(self) -> int:
        return int(self.numbers("I", 1)[0])

    def uint64(self) -> int:
        return int(self.numbers("Q", 1)[0])

    def count(self, what: str) -> int:
        """The number of items that follow, once it is clear that there is room for them."""
        count = self.uint64()
        self._check_end(self.offset + count, f"a list of {count:,} {what}")
        self._values += count
        if self._values > MAX_VALUES:
            raise FormatError(f"{self._path}: {count:,} {what} pass the limit of {MAX_VALUES:,} in a header")
        return count

    def string(self) -> str:
        size = self.uint64()
        return str(self._take(size, "a string in the header"), "utf-8", "replace")

    def value(self) -> Any:
        """A type code and a value of that type. An array becomes a list."""
        return self._items(self.uint32(), 1, depth=0)[0]

    def _items(self, kind: int, count: int, depth: int) -> list[Any]:
        if kind in _NUMBER_CODES:
            return list(self.numbers(_NUMBER_CODES[kind], count))
        if kind == _STRING:
            return self._strings(count)
        if kind != _ARRAY:
            raise FormatError(f"{self._path}: unknown metadata type {kind} before byte {self.offset:,}")
        if depth == MAX_NESTING:
            raise FormatError(f"{self._path}: metadata arrays are nested past the limit of {MAX_NESTING}")
        return [self._items(self.uint32(), self.count("values"), depth + 1) for _ in range(count)]

    def _strings(self, count: int) -> list[str]:
        strings: list[str] = []
        while len(strings) < count:
            strings += (self.string() for _ in range(min(_ONE_BY_ONE, count - len(strings))))
            if len(strings) < count:
                run, size = _short_strings(self._memory[self.offset :][:_WINDOW], count - len(strings))
                strings += run
                self.offset += size
        return strings

    def _take(self, size: int, what: str) -> memoryview:
        start = self.offset
        self.offset += size
        self._check_end(self.offset, what)
        return self._memory[start : self.offset]

    def _check_end(self, end: int, what: str) -> None:
        if end > self._file_size:
            raise cut_short(self._path, what, end, self._file_size)
        if end > MAX_HEADER_BYTES:
            raise FormatError(f"{self._path}: {what} passes the limit of {MAX_HEADER_BYTES:,} bytes")


def _short_strings(window: memoryview, limit: int) -> tuple[list[str], int]:
    """Up to `limit` strings from the start of the window, and the bytes that they take.

    A vocabulary is mostly strings of 1 to 255 bytes with no NUL, and this reads a run of those without a
    Python loop: it finds everything that looks like such a length, and keeps the ones that form a chain.
    """
    lengths = np.ndarray(max(len(window) - 7, 0), "<u8", window, strides=(1,))  # one at every byte
    starts = np.flatnonzero(lengths - np.uint64(1) < 255)[:limit]
    bounds = np.append(0, starts + 8 + lengths[starts].astype(np.intp))
    count = int(np.logical_and.accumulate((starts == bounds[:-1]) & (bounds[1:] <= len(window))).sum())
    run = np.array(window[: bounds[count]])
    run[starts[:count]] = 0  # each length is now a separator of eight NULs
    if np.count_nonzero(run) != len(run) - 8 * count:
        return [], 0
    return str(run.data, "utf-8", "replace").split("\0" * 8)[1:], len(run)
