"""Files mapped into memory, so that constants read them with no copy."""

from __future__ import annotations

import contextlib
import errno
import mmap
import os

import numpy as np

from ggjit.buffers.host import HOST, HostBuffer, HostBufferType
from ggjit.errors import ArgumentError, BoundsError, NotFoundError, OutOfMemoryError
from ggjit.graph.leaves import Source


class MappedBufferType(HostBufferType):
    name = "mapped"

    def alloc_buffer(self, size: int) -> HostBuffer:
        raise ArgumentError("mapped buffers come from files, and cannot be allocated")


MAPPED = MappedBufferType()


class MappedFile(HostBuffer):
    """A whole file, read-only. Pages are read when they are first touched."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        try:
            with open(path, "rb") as file:
                empty = os.fstat(file.fileno()).st_size == 0
                self._mapping = None if empty else mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        except OSError as error:  # a limit on memory or open files, or a file system that maps nothing
            kind = OutOfMemoryError if error.errno == errno.ENOMEM else NotFoundError
            raise kind(f"{path}: cannot be mapped into memory: {error.strerror}") from None
        super().__init__(MAPPED, np.frombuffer(self._mapping or b"", np.uint8))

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
        super().__init__(file.memory[offset : offset + nbytes])
        self.file, self.offset = file, offset

    def release(self) -> None:
        self.file.release(self.offset, self.memory.size)


def buffer_over(source: Source) -> HostBuffer:
    """A constant's bytes as a read-only buffer, with no copy."""
    return HostBuffer(MAPPED if isinstance(source, _Region) else HOST, source.memory)
