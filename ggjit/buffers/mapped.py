"""Files mapped into memory, so that constants read them with no copy."""

from __future__ import annotations

import contextlib
import errno
import mmap
import os
import time
import weakref
from collections.abc import Iterable

import numpy as np

from ggjit.buffers.buffer import BufferType
from ggjit.buffers.host import HOST, HostBuffer, HostBufferType
from ggjit.errors import ArgumentError, BoundsError, FormatError, NotFoundError, OutOfMemoryError
from ggjit.graph.dims import product, upper
from ggjit.graph.dtypes import Array, DType
from ggjit.graph.layout import Layout
from ggjit.graph.leaves import Source

_CLOCK_TICK = 0.01  # seconds; Linux dates a write by a clock that moves at least this often


class MappedBufferType(HostBufferType):
    name = "mapped"

    def alloc_buffer(self, size: int) -> HostBuffer:
        raise ArgumentError("mapped buffers come from files, and cannot be allocated")


MAPPED = MappedBufferType()


class MappedFile(HostBuffer):
    """A whole file, read-only. Pages are read when they are first touched.

    The mapping shows any later write to the file, and touching a page that was cut off ends the process. So
    whoever is about to read it calls `check_unchanged`.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = path
        try:
            with open(path, "rb") as file:
                self._descriptor = os.dup(file.fileno())  # it follows the file through a rename or a deletion
            weakref.finalize(self, os.close, self._descriptor).atexit = False
            self._version = size, written = self._current_version()
            self._mapping = mmap.mmap(self._descriptor, 0, access=mmap.ACCESS_READ) if size else None
        except OSError as error:  # a limit on memory or open files, or a file system that maps nothing
            kind = OutOfMemoryError if error.errno == errno.ENOMEM else NotFoundError
            raise kind(f"{path}: cannot be mapped into memory: {error.strerror}") from None
        super().__init__(MAPPED, np.frombuffer(self._mapping or b"", np.uint8))
        if abs(time.time() - written / 1e9) < _CLOCK_TICK:
            time.sleep(_CLOCK_TICK)  # so that the next write gets a later date

    def check_unchanged(self) -> None:
        try:
            is_same = self._current_version() == self._version
        except OSError:  # a network file system has lost the file
            is_same = False
        if not is_same:
            raise FormatError(f"{self._path}: the file has changed since its weights were loaded; load them again")

    def _current_version(self) -> tuple[int, int]:
        status = os.fstat(self._descriptor)
        return status.st_size, status.st_mtime_ns

    def region(self, offset: int, nbytes: int) -> Source:
        if not 0 <= offset <= offset + nbytes <= self.size:
            raise BoundsError(f"bytes {offset} to {offset + nbytes} are outside a file of {self.size}")
        return _Region(self, offset, nbytes)

    def release(self, offset: int, nbytes: int) -> None:
        """Drops some pages from memory. Touching them maps them again."""
        start = offset // mmap.PAGESIZE * mmap.PAGESIZE
        if self._mapping is not None and nbytes and hasattr(mmap, "MADV_DONTNEED"):
            with contextlib.suppress(OSError):
                self._mapping.madvise(mmap.MADV_DONTNEED, start, offset + nbytes - start)


class _Region(Source):
    def __init__(self, file: MappedFile, offset: int, nbytes: int) -> None:
        self.file, self._offset, self._nbytes = file, offset, nbytes

    @property
    def memory(self) -> Array:  # type: ignore[override]
        self.file.check_unchanged()
        return self.file.memory[self._offset : self._offset + self._nbytes]

    def release(self) -> None:
        self.file.release(self._offset, self._nbytes)

    def part(self, dtype: DType, layout: Layout) -> Source | None:
        """Adjacent elements are a region too, so a plan that reads them in place still watches the file."""
        if not layout.is_dense:
            return None
        size = dtype.nbytes(upper(product(layout.shape)))
        return _Region(self.file, self._offset + dtype.nbytes(int(layout.offset)), size)


def buffer_over(source: Source) -> HostBuffer:
    """A constant's bytes as a read-only buffer, with no copy."""
    return HostBuffer(type_over(source), source.memory)


def type_over(source: Source) -> BufferType:
    return MAPPED if isinstance(source, _Region) else HOST


def files_of(sources: Iterable[Source]) -> list[MappedFile]:
    """The files that some constants are mapped from, each once."""
    return list(dict.fromkeys(source.file for source in sources if isinstance(source, _Region)))
