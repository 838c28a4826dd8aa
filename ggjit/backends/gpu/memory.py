"""A GPU's memory: laid out as its kernels expect, and counted against a budget."""

from __future__ import annotations

import weakref
from abc import abstractmethod

from ggjit.buffers.bindings import Bindings, Slot
from ggjit.buffers.buffer import Buffer, BufferType
from ggjit.errors import DeviceError, OutOfMemoryError
from ggjit.graph.tensor import Tensor
from ggjit.kernels.gpu.launch import ALIGNMENT, padded
from ggjit.locks import Lock


class GpuMemory(BufferType):
    alignment = ALIGNMENT

    def __init__(self, name: str, budget: int) -> None:
        self.name, self.budget = name, budget
        self.used = 0
        self._lock = Lock()

    @abstractmethod
    def _allocate(self, size: int) -> Buffer:
        """A buffer of zeros, behind which lie at least `padded(size)` bytes."""

    def alloc_size(self, tensor: Tensor) -> int:
        return padded(tensor.max_bytes)

    def alloc_buffer(self, size: int) -> Buffer:
        if size > self.max_size:
            raise OutOfMemoryError(f"a {self.name} buffer holds {self.max_size:,} bytes, not {size:,}")
        with self._lock:
            if size > (free := self.budget - self.used):
                raise OutOfMemoryError(
                    f"{self.name} cannot give {size:,} bytes: {free:,} are free of its budget of {self.budget:,}"
                )
            self._count(size)
        try:
            buffer = self._allocate(size)  # outside the lock, which a finaliser may want while the driver's is held
        except BaseException:
            self._count(-size)
            raise
        weakref.finalize(buffer, self._count, -size).atexit = False
        return buffer

    def _count(self, size: int) -> None:
        with self._lock:
            self.used += size


class Addresses:
    """Finds the tensors of a graph plan, and gives memory to the temporaries that nobody planned for."""

    def __init__(self, bindings: Bindings, buffer_type: BufferType) -> None:
        self._bindings, self._type = bindings, buffer_type
        self._temporaries: dict[Tensor, Slot] = {}

    def slot(self, tensor: Tensor) -> Slot:
        home = tensor.home
        if home.op == "temporary" and home not in self._bindings:
            if home not in self._temporaries:
                self._temporaries[home] = Slot(self._type.alloc_buffer(self._type.alloc_size(home)))
            return self._temporaries[home]
        slot = self._bindings[home]
        if slot.buffer.type is not self._type:
            raise DeviceError(f"{self._type.name} cannot reach {home}, which lies in {slot.buffer}")
        return slot
