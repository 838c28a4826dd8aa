"""Bindings say where in which buffer each tensor lives."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ggjit.buffers.buffer import Buffer, BufferType
from ggjit.buffers.host import HostBuffer
from ggjit.errors import ArgumentError, OutOfMemoryError, ShapeError, require_type
from ggjit.graph.arrays import convert, decode, raw_bytes
from ggjit.graph.dims import Sizes, checked_sizes, evaluate, resolve
from ggjit.graph.dtypes import Array
from ggjit.graph.evaluation import strided
from ggjit.graph.graph import Graph
from ggjit.graph.leaves import Constant
from ggjit.graph.state import State
from ggjit.graph.tensor import Tensor


@dataclass(frozen=True, eq=False)
class Slot:
    buffer: Buffer
    offset: int = 0


class _UnboundError(ArgumentError, KeyError):
    __str__ = Exception.__str__  # KeyError's would put the message in quotes


class Bindings(Mapping[Tensor, Slot]):
    """A slot for each tensor that has memory of its own. A view is found through the tensor that holds it.

    Where `sizes` is asked for, it maps the names of Dims to their live values.
    """

    def __init__(self, slots: Mapping[Tensor, Slot]) -> None:
        self._slots = dict(slots)

    def __getitem__(self, tensor: Tensor) -> Slot:
        if tensor.home not in self._slots:
            raise _UnboundError(f"{tensor} has no memory in these bindings")
        return self._slots[tensor.home]

    def __iter__(self) -> Iterator[Tensor]:
        return iter(self._slots)

    def __len__(self) -> int:
        return len(self._slots)

    def set(self, tensor: Tensor, value: Any, sizes: Sizes | None = None) -> None:
        """Stores an array in a tensor that is not a view."""
        if tensor.is_view or tensor.dtype.is_quantized:
            raise ArgumentError(f"cannot set {tensor}: it is a view, or quantised")
        array = convert(f"set {tensor}", value, tensor.dtype)
        if array.shape != (shape := resolve(tensor.shape, checked_sizes([tensor.shape], sizes))):
            raise ShapeError(f"set {tensor}: expected shape {shape}, got {array.shape}")
        slot = self[tensor]
        slot.buffer.set_tensor(tensor, raw_bytes(array), slot.offset)

    def get(self, tensor: Tensor, sizes: Sizes | None = None) -> Array:  # type: ignore[override]
        """A copy of a tensor's values, dequantised."""
        sizes = checked_sizes([tensor.layout, tensor.home.shape], sizes)
        slot = self[tensor]
        flat = slot.buffer.get_tensor(tensor.home, live_bytes(tensor.home, sizes), slot.offset)
        return strided(flat, tensor.layout, sizes).copy()

    def array(self, tensor: Tensor, sizes: Sizes | None = None) -> Array:
        """A tensor in a host buffer as an array over its memory; or, if it is quantised, over its values."""
        sizes = sizes or checked_sizes([tensor.layout, tensor.home.shape], sizes)
        slot = self[tensor]
        if not isinstance(slot.buffer, HostBuffer) or not slot.buffer.type.is_host:
            raise ArgumentError(f"{tensor} lies in {slot.buffer}, which the host cannot read in place")
        raw = slot.buffer.memory[slot.offset : slot.offset + live_bytes(tensor.home, sizes)]
        return strided(decode(raw, tensor.dtype), tensor.layout, sizes)


def live_bytes(tensor: Tensor, sizes: Sizes) -> int:
    if not sizes:
        return tensor.max_bytes
    return tensor.dtype.nbytes(math.prod([evaluate(size, sizes) for size in tensor.shape]))


def aligned(size: int, alignment: int) -> int:
    return -(-size // alignment) * alignment


def lay_out(tensors: Sequence[Tensor], buffer_type: BufferType) -> list[Slot]:
    """A slot for each tensor, one after another, in as few new buffers as `max_size` allows."""
    places: list[tuple[int, int]] = []
    ends = [0]
    for tensor in tensors:
        size = buffer_type.alloc_size(tensor)
        if size > buffer_type.max_size:
            raise OutOfMemoryError(
                f"{tensor} needs {size:,} bytes, but a {buffer_type.name} buffer holds {buffer_type.max_size:,}"
            )
        start = aligned(ends[-1], buffer_type.alignment)
        if start + size > buffer_type.max_size:
            start = 0
            ends.append(0)
        places.append((len(ends) - 1, start))
        ends[-1] = start + size
    buffers = [buffer_type.alloc_buffer(end) for end in ends] if tensors else []
    return [Slot(buffers[index], offset) for index, offset in places]


def alloc_tensors(tensors: Graph | Iterable[Tensor], buffer_type: BufferType) -> Bindings:
    """Gives each tensor, or each node of a graph, memory of its own, and fills in constants and states."""
    require_type("alloc_tensors", "tensors", tensors, Graph | Iterable, "a graph, or several tensors")
    require_type("alloc_tensors", "buffer_type", buffer_type, BufferType, "one such as `device.buffer_type`")
    nodes = list(tensors.nodes if isinstance(tensors, Graph) else tensors)
    for node in nodes:
        require_type("alloc_tensors", "each of the tensors", node, Tensor, "a tensor")
    homes = list(dict.fromkeys(result.home for node in nodes for result in node.results))
    slots = dict(zip(homes, lay_out(homes, buffer_type), strict=True))
    for tensor, slot in slots.items():
        if isinstance(tensor, Constant):
            slot.buffer.set_tensor(tensor, tensor.source.memory, slot.offset)
        elif isinstance(tensor, State):
            slot.buffer.set_tensor(tensor, raw_bytes(tensor.numpy()), slot.offset)
    return Bindings(slots)
