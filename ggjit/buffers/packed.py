"""Buffers that hold weights in the layout that a kernel wants."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

from ggjit.buffers.bindings import Slot
from ggjit.buffers.buffer import BufferType
from ggjit.buffers.host import HostBuffer, allocate
from ggjit.buffers.weights import hold, key
from ggjit.graph.dtypes import Array
from ggjit.graph.leaves import Constant
from ggjit.graph.tensor import Tensor


class Packer(Protocol):
    """One layout of weights. Packers that are equal make the same bytes."""

    @property
    def name(self) -> str: ...

    def size(self, weights: PackedWeights) -> int: ...

    def pack(self, weights: PackedWeights, plain: Array, packed: Array) -> None:
        """Fills `packed` from the bytes of the whole constant that the weights are taken from."""

    def unpack(self, weights: PackedWeights, packed: Array) -> Array:
        """The weights' values, exactly."""


class PackedWeights(Constant):
    """A constant, or a view of one, as it is held in a packed buffer."""

    def __init__(self, weights: Tensor, packer: Packer) -> None:
        assert isinstance(weights.base, Constant)
        super().__init__(weights.base.source, weights.shape, weights.dtype)
        self.name = weights.base.name
        self.origin = weights
        self.buffer_type = PackedBufferType(packer)


class PackedBuffer(HostBuffer):
    type: PackedBufferType

    def set_tensor(self, tensor: Tensor, data: Array, offset: int) -> None:
        assert isinstance(tensor, PackedWeights)
        self.type.packer.pack(tensor, data, self.memory[self.span(offset, self.type.alloc_size(tensor))])

    def get_tensor(self, tensor: Tensor, size: int, offset: int) -> Array:
        assert isinstance(tensor, PackedWeights)
        packed = self.memory[self.span(offset, self.type.alloc_size(tensor))]
        return self.type.packer.unpack(tensor, packed).reshape(-1)


class PackedBufferType(BufferType):
    """Host memory, but not `is_host`: only the packer and its kernels can read the layout."""

    def __init__(self, packer: Packer) -> None:
        self.packer = packer
        self.name = f"packed {packer.name}"

    def alloc_buffer(self, size: int) -> PackedBuffer:
        return PackedBuffer(self, allocate(size, self.alignment, huge_pages=True))

    def alloc_size(self, tensor: Tensor) -> int:
        assert isinstance(tensor, PackedWeights)
        return self.packer.size(tensor)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PackedBufferType) and self.packer == other.packer

    def __hash__(self) -> int:
        return hash(self.packer)


def pack(tensors: Sequence[PackedWeights]) -> dict[Tensor, Slot]:
    """Binds weights to their packed copies."""
    slots = hold({key(weights, weights.buffer_type): weights for weights in tensors})
    return {weights: slots[key(weights, weights.buffer_type)] for weights in tensors}
