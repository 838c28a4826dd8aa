"""The two interfaces of memory: a buffer type gets it, and a buffer holds tensors in it."""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod

import numpy as np

from ggjit.errors import BoundsError, require_type
from ggjit.graph.arrays import decode
from ggjit.graph.dtypes import Array
from ggjit.graph.tensor import Tensor


class BufferType(ABC):
    """A kind of memory, and the way that tensors are laid out in it."""

    name: str
    alignment: int = 64
    max_size: int = sys.maxsize
    """The most bytes that one buffer can have."""
    is_host: bool = False
    """Whether its buffers are host arrays, as `buffer_from_host` makes them, with tensors in NumPy's layout."""

    @abstractmethod
    def alloc_buffer(self, size: int) -> Buffer:
        """A new buffer, full of zeros."""

    def alloc_size(self, tensor: Tensor) -> int:
        """The bytes that a tensor needs when its Dims are at their bounds."""
        return tensor.max_bytes

    def __repr__(self) -> str:
        return f"<BufferType {self.name}>"


class Buffer(ABC):
    """A run of bytes. Data goes in and out as flat uint8 arrays."""

    def __init__(self, type: BufferType, size: int) -> None:
        self.type = type
        self.size = size

    @abstractmethod
    def set(self, data: Array, offset: int = 0) -> None: ...

    @abstractmethod
    def get(self, offset: int = 0, size: int | None = None) -> Array:
        """A copy of `size` bytes, or of all from `offset` on."""

    def copy(self, source: Buffer, size: int, source_offset: int = 0, offset: int = 0) -> None:
        """Copies bytes from a buffer of any type into this one."""
        self.set(source.get(source_offset, size), offset)

    def clear(self, value: int = 0) -> None:
        self.set(np.full(self.size, value, np.uint8))

    def set_tensor(self, tensor: Tensor, data: Array, offset: int) -> None:
        """Stores a tensor from its plain bytes. A buffer with a layout of its own converts them."""
        self.set(data, offset)

    def get_tensor(self, tensor: Tensor, size: int, offset: int) -> Array:
        """A copy of a tensor's values, flat and dequantised; in plain form it takes `size` bytes."""
        return decode(self.get(offset, size), tensor.dtype)

    def span(self, offset: int, size: int | None) -> slice:
        """The checked range of `size` bytes at `offset`."""
        require_type("Buffer", "offset", offset, int | np.integer, "an integer")
        require_type("Buffer", "size", size, int | np.integer | None, "an integer")
        stop = self.size if size is None else offset + size
        if not 0 <= offset <= stop <= self.size:
            raise BoundsError(f"bytes {offset} to {stop} are outside a {self.type.name} buffer of {self.size}")
        return slice(offset, stop)

    def __repr__(self) -> str:
        return f"<Buffer of {self.size} bytes in {self.type.name}>"
