"""Buffers in the process's own memory."""

from __future__ import annotations

import contextlib
import ctypes
import mmap
import os

import numpy as np

from ggjit.buffers.buffer import Buffer, BufferType
from ggjit.errors import ArgumentError, OutOfMemoryError
from ggjit.graph.arrays import raw_bytes
from ggjit.graph.dtypes import Array

_HUGE_PAGE = 2 << 20
FILLING_THREADS = min(4, os.cpu_count() or 1)
"""Packing a model is mostly the cost of first touching its pages, which a few threads share well."""


def address_of(array: Array) -> int:
    """Most arrays can go by the buffer protocol, in a third of the time of `array.ctypes`."""
    try:
        return ctypes.addressof(ctypes.c_char.from_buffer(array))  # type: ignore[arg-type]
    except (TypeError, ValueError, BufferError):  # read-only, empty, or a dtype that has no buffer format
        return array.ctypes.data


def allocate(size: int, alignment: int = 64, *, huge_pages: bool = False) -> Array:
    """Aligned zero bytes, which take memory only once they are touched.

    Linux often gives huge pages only on request. They suit what is streamed whole, but not a KV cache, of which
    the first token would touch every one.
    """
    try:
        if size < _HUGE_PAGE or not hasattr(mmap, "MADV_HUGEPAGE"):
            memory = np.zeros(size + alignment, np.uint8)
        else:
            alignment = _HUGE_PAGE
            mapping = mmap.mmap(-1, size + alignment, mmap.MAP_PRIVATE)  # private, so a fork gets its own
            with contextlib.suppress(OSError):
                mapping.madvise(mmap.MADV_HUGEPAGE if huge_pages else mmap.MADV_NORMAL)
            memory = np.frombuffer(mapping, np.uint8)
    except (MemoryError, OSError, OverflowError, ValueError) as error:
        raise OutOfMemoryError(f"cannot allocate {size:,} bytes of host memory") from error
    start = -address_of(memory) % alignment
    return memory[start : start + size]


class HostBuffer(Buffer):
    """A buffer over an array, which it neither copies nor owns alone."""

    def __init__(self, type: BufferType, array: Array) -> None:
        super().__init__(type, array.nbytes)
        self._array = array
        self.address = address_of(array)

    @property
    def memory(self) -> Array:
        return raw_bytes(self._array)

    def set(self, data: Array, offset: int = 0) -> None:
        self._writable()[self.span(offset, data.nbytes)] = raw_bytes(np.ascontiguousarray(data))

    def get(self, offset: int = 0, size: int | None = None) -> Array:
        return self.memory[self.span(offset, size)].copy()

    def clear(self, value: int = 0) -> None:
        self._writable().fill(value)

    def _writable(self) -> Array:
        if not self._array.flags.writeable:
            raise ArgumentError(f"{self} is read-only")
        return self.memory


class BorrowedBuffer(HostBuffer):
    """Stands for an array that changes with each call: an input, or an output."""

    _NOTHING = np.empty(0, np.uint8)

    def __init__(self) -> None:
        super().__init__(HOST, self._NOTHING)

    def borrow(self, array: Array) -> None:
        self._array, self.size, self.address = array, array.nbytes, address_of(array)

    def give_back(self) -> None:
        self._array, self.size = self._NOTHING, 0


class HostBufferType(BufferType):
    name = "host"
    is_host = True

    def alloc_buffer(self, size: int) -> HostBuffer:
        return HostBuffer(self, allocate(size, self.alignment))


HOST = HostBufferType()
