"""A GPU's own memory, and pinned host memory that it copies to and from without stopping the host."""

from __future__ import annotations

import ctypes

import numpy as np

from ggjit.backends.cuda import driver
from ggjit.backends.cuda.context import Context
from ggjit.backends.gpu.memory import GpuMemory
from ggjit.buffers.buffer import Buffer, BufferType
from ggjit.buffers.host import HostBuffer, address_of
from ggjit.errors import OutOfMemoryError
from ggjit.graph.arrays import raw_bytes
from ggjit.graph.dtypes import Array
from ggjit.kernels.gpu.launch import padded

CopyArguments = tuple[object, ...]
"""The arguments of an asynchronous driver function, but for the stream."""


class DeviceBuffer(Buffer):
    def __init__(self, type: BufferType, size: int, context: Context) -> None:
        super().__init__(type, size)
        self.context = context
        try:
            with context:
                self._allocation = context.own(context.call("cuMemAlloc", padded(size)), "cuMemFree")
        except OutOfMemoryError as error:
            raise OutOfMemoryError(f"cannot allocate {size:,} bytes on {error}") from None
        self.address = int(self._allocation.handle)
        context.complete("cuMemsetD8Async", self.address, 0, padded(size))

    def at(self, offset: int, size: int | None) -> int:
        """The address of a range, once that is known to lie in the buffer."""
        return self.address + int(self.span(offset, size).start)

    def set(self, data: Array, offset: int = 0) -> None:
        data = raw_bytes(np.ascontiguousarray(data))
        target = self.at(offset, data.size)
        if data.size:
            self.context.complete("cuMemcpyHtoDAsync", target, address_of(data), data.size)

    def get(self, offset: int = 0, size: int | None = None) -> Array:
        span = self.span(offset, size)
        data = np.empty(span.stop - span.start, np.uint8)
        if data.size:
            self.context.complete("cuMemcpyDtoHAsync", address_of(data), self.address + offset, data.size)
        return data

    def copy(self, source: Buffer, size: int, source_offset: int = 0, offset: int = 0) -> None:
        overlaps = source is self and abs(offset - source_offset) < size
        if isinstance(source, DeviceBuffer) and size and not overlaps:
            function, arguments = self.transfer(source, size, source_offset, offset)
            self.context.complete(function, *arguments)
        else:
            super().copy(source, size, source_offset, offset)

    def transfer(self, source: DeviceBuffer, size: int, source_offset: int, offset: int) -> tuple[str, CopyArguments]:
        """The call that copies from a buffer of this GPU or of another."""
        ours, theirs = self.at(offset, size), source.at(source_offset, size)
        if source.context is self.context:
            return "cuMemcpyDtoDAsync", (ours, theirs, size)
        self.context.reach(source.context)
        return "cuMemcpyPeerAsync", (ours, self.context.handle, theirs, source.context.handle, size)

    def clear(self, value: int = 0) -> None:
        if self.size:
            self.context.complete("cuMemsetD8Async", self.address, value, self.size)


class DeviceMemory(GpuMemory):
    def __init__(self, name: str, budget: int, context: Context) -> None:
        super().__init__(name, budget)
        self._context = context

    def _allocate(self, size: int) -> DeviceBuffer:
        return DeviceBuffer(self, size, self._context)


class PinnedMemory(BufferType):
    is_host = True

    def __init__(self, context: Context) -> None:
        self.name, self._context = f"{context.name} pinned", context

    def alloc_buffer(self, size: int) -> HostBuffer:
        context = self._context
        with context:
            address = context.call("cuMemHostAlloc", max(size, 1), driver.api().CU_MEMHOSTALLOC_PORTABLE)
        pages = (ctypes.c_uint8 * size).from_address(address)
        pages.owner = context.own(address, "cuMemFreeHost")  # type: ignore[attr-defined]  # they outlive every view
        memory = np.frombuffer(memoryview(pages), np.uint8)
        memory.fill(0)
        return HostBuffer(self, memory)
