"""The memory of a simulated device: counted against its capacity, and out of the host's reach."""

from __future__ import annotations

import weakref
from collections.abc import Callable

from ggjit.buffers.bindings import Bindings, Slot
from ggjit.buffers.buffer import Buffer, BufferType
from ggjit.buffers.host import HOST, HostBufferType
from ggjit.errors import DeviceError, OutOfMemoryError
from ggjit.graph.dtypes import Array
from ggjit.graph.tensor import Tensor
from ggjit.locks import Lock


class SimulatedBuffer(Buffer):
    def __init__(self, type: BufferType, size: int) -> None:
        super().__init__(type, size)
        self.hidden = HOST.alloc_buffer(size)

    def set(self, data: Array, offset: int = 0) -> None:
        self.hidden.set(data, offset)

    def get(self, offset: int = 0, size: int | None = None) -> Array:
        return self.hidden.get(offset, size)


class SimulatedMemory(BufferType):
    def __init__(self, name: str, capacity: int, link_seconds: Callable[[int], float]) -> None:
        self.name, self.capacity = name, capacity
        self.link_seconds = link_seconds
        """The time that so many bytes take on their way out."""
        self.used = self.peak = 0
        self._lock = Lock()

    def alloc_buffer(self, size: int) -> Buffer:
        if size > self.max_size:
            raise OutOfMemoryError(f"a {self.name} buffer holds {self.max_size:,} bytes, not {size:,}")
        with self._lock:
            if size > (free := self.capacity - self.used):
                raise OutOfMemoryError(f"{self.name} has {free:,} bytes free, and cannot give {size:,}")
            buffer = SimulatedBuffer(self, size)
            self._count(size)
        weakref.finalize(buffer, self._count, -size)
        return buffer

    def _count(self, size: int) -> None:
        with self._lock:
            self.used += size
            self.peak = max(self.peak, self.used)

    def revealed(self, tensor: Tensor, slot: Slot) -> Slot:
        """A slot as the device's own kernels see it."""
        if not isinstance(slot.buffer, SimulatedBuffer) or slot.buffer.type is not self:
            raise DeviceError(f"{self.name} cannot reach {tensor}, which lies in {slot.buffer}")
        return Slot(slot.buffer.hidden, slot.offset)

    def revealed_all(self, tensors: list[Tensor], bindings: Bindings) -> Bindings:
        return Bindings({tensor.home: self.revealed(tensor, bindings[tensor]) for tensor in tensors})


class PinnedMemory(HostBufferType):
    def __init__(self, name: str) -> None:
        self.name = f"{name} pinned"
