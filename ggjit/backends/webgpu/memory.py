"""The three types of buffer, and the copies between them and the host.

Type        Kernels use it    The host writes            The host reads
local       yes               through wgpu's staging     through a staging buffer
mappable    yes               in place                   in place
staging     no                through wgpu's staging     in place
"""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from ggjit.backends.gpu.memory import GpuMemory
from ggjit.backends.webgpu.connection import CHUNK, Connection
from ggjit.buffers.bindings import aligned
from ggjit.buffers.buffer import Buffer
from ggjit.errors import Error
from ggjit.graph.dtypes import Array
from ggjit.kernels.gpu.launch import padded
from ggjit.locks import Lock

MemoryKind = Literal["local", "mappable", "staging"]

_USAGES = {
    "local": "STORAGE|COPY_SRC|COPY_DST",
    "mappable": "STORAGE|COPY_SRC|COPY_DST|MAP_READ|MAP_WRITE",
    "staging": "COPY_DST|MAP_READ",
}
_READ = "READ_NOSYNC"  # "READ" makes a submission of its own, with no check for a lost device
WORD = 4
"""WebGPU copies whole words."""
_MAP_ALIGNMENT = 8
_MOST_SPARE_BYTES = 4 * CHUNK


class WebGpuMemory(GpuMemory):
    def __init__(self, connection: Connection, kind: MemoryKind, budget: int) -> None:
        super().__init__(connection.name + " staging" * (kind == "staging"), budget)
        self.connection, self.kind = connection, kind
        self.max_size = connection.adapter.largest_buffer
        self.staging: StagingPool = self if isinstance(self, StagingPool) else StagingPool(connection)

    def _allocate(self, size: int) -> WebGpuBuffer:
        with self.connection.guard(f"allocating {size:,} bytes") as device:
            return WebGpuBuffer(self, size, device.create_buffer(size=padded(size), usage=_USAGES[self.kind]))


class StagingPool(WebGpuMemory):
    """Host memory that the device can copy to. Buffers are lent out, and kept for the next copy."""

    def __init__(self, connection: Connection) -> None:
        super().__init__(connection, "staging", sys.maxsize)
        self._spare: dict[int, list[WebGpuBuffer]] = defaultdict(list)

    def borrow(self, size: int) -> WebGpuBuffer:
        size = 1 << (size - 1).bit_length()
        with self._lock:
            if self._spare[size]:
                return self._spare[size].pop()
        return self._allocate(size)

    def give_back(self, buffer: WebGpuBuffer) -> None:
        with self._lock:
            if sum(size * len(spare) for size, spare in self._spare.items()) < _MOST_SPARE_BYTES:
                self._spare[buffer.size].append(buffer)


class Download:
    """Words on their way to the host, submitted together with some `earlier` commands."""

    def __init__(
        self, staging: StagingPool, source: Any, start: int, size: int, deliver: Callable[[Array], None], *earlier: Any
    ) -> None:
        self._connection, self._staging, self._size, self._deliver = staging.connection, staging, size, deliver
        self._buffer: WebGpuBuffer | None = staging.borrow(size)
        self._error: Error | None = None
        self._lock = Lock()
        target = self._buffer.native
        self.submission = self._connection.submit(
            *earlier, record=lambda encoder: encoder.copy_buffer_to_buffer(source, start, target, 0, size)
        )
        self._connection.counts["downloaded"] += size
        self._arrival = self._connection.promise(lambda device: target.map_async(_READ, 0, size))

    def finish(self) -> None:
        """Waits, and delivers the bytes once. If that fails, every call raises."""
        self._connection.do_chores()
        with self._lock:
            if self._buffer:
                try:
                    self._connection.settle(self._arrival, self.submission)
                    self._deliver(np.frombuffer(self._buffer.native.read_mapped(0, self._size, copy=False), np.uint8))
                except Error as error:
                    self._error = error
                buffer, self._buffer = self._buffer, None
                if buffer.native.map_state == "mapped":
                    buffer.native.unmap()
                    self._staging.give_back(buffer)
        if self._error:
            raise self._error


class WebGpuBuffer(Buffer):
    type: WebGpuMemory

    def __init__(self, type: WebGpuMemory, size: int, native: Any) -> None:
        super().__init__(type, size)
        self.native, self.connection = native, type.connection

    def set(self, data: Array, offset: int = 0) -> None:
        span = self.span(offset, data.size)
        if not data.size:
            return
        is_mapped = self.type.kind == "mappable"
        start, stop = _widened(span, _MAP_ALIGNMENT if is_mapped else WORD)
        if (start, stop) != (span.start, span.stop):
            data = np.concatenate([self._read(start, span.start), data, self._read(span.stop, stop)])
        data = np.ascontiguousarray(data)
        if not is_mapped:
            self.connection.write(self.native, start, data)
            return
        with self.connection.mapped(self.native, "WRITE", start, data.size):
            self.native.write_mapped(data, start)
            self.connection.counts["uploaded"] += data.size

    def get(self, offset: int = 0, size: int | None = None) -> Array:
        span = self.span(offset, size)
        return self._read(span.start, span.stop)

    def _read(self, first: int, last: int) -> Array:
        out = np.empty(last - first, np.uint8)
        if self.type.kind == "local":
            for done in range(0, out.size, CHUNK):
                self.download(first + done, out[done : done + CHUNK]).finish()
        elif out.size:
            start, stop = _widened(slice(first, last), _MAP_ALIGNMENT)
            with self.connection.mapped(self.native, _READ, start, stop - start):
                out[:] = self.native.read_mapped(start, stop - start, copy=False)[first - start : last - start]
                self.connection.counts["downloaded"] += stop - start
        return out

    def download(self, offset: int, out: Array) -> Download:
        """Starts to fill an array of at most `CHUNK` bytes, which is not empty."""
        start, stop = _widened(slice(offset, offset + out.size), WORD)

        def deliver(words: Array) -> None:
            out[:] = words[offset - start :][: out.size]

        return Download(self.type.staging, self.native, start, stop - start, deliver)

    def is_beside(self, source: Buffer) -> bool:
        """Whether the device itself can copy from that buffer to this one."""
        is_ours = isinstance(source, WebGpuBuffer) and source.connection is self.connection
        return is_ours and source is not self and not isinstance(source.type, StagingPool)

    def copy(self, source: Buffer, size: int, source_offset: int = 0, offset: int = 0) -> None:
        source.span(source_offset, size)
        self.span(offset, size)
        is_direct = self.is_beside(source) and not (source_offset % WORD or offset % WORD)
        if whole := is_direct * size // WORD * WORD:
            assert isinstance(source, WebGpuBuffer)
            arguments = source.native, source_offset, self.native, offset, whole
            self.connection.submit(record=lambda encoder: encoder.copy_buffer_to_buffer(*arguments))
        if whole < size:
            super().copy(source, size - whole, source_offset + whole, offset + whole)

    def clear(self, value: int = 0) -> None:
        if value:
            self.connection.write(self.native, 0, np.full(padded(self.size), value, np.uint8))
        else:
            self.connection.submit(record=lambda encoder: encoder.clear_buffer(self.native))


def _widened(span: slice, alignment: int) -> tuple[int, int]:
    return span.start // alignment * alignment, aligned(span.stop, alignment)
