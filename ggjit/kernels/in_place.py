"""The rules for when a kernel's result may take the memory of one of its operands."""

from __future__ import annotations

from collections.abc import Container, Sequence

from ggjit.graph.dims import Shape, same
from ggjit.graph.ops.updates import is_lasting, may_overlap
from ggjit.graph.tensor import Tensor
from ggjit.loops.assemble import Group
from ggjit.loops.ir import Loop
from ggjit.loops.passes import reductions_in, rows_of


def _flat_runs(tensor: Tensor) -> Shape:
    return tuple(size for run in tensor.layout.runs() for size in run)


def overwritable(out: Tensor, same_index: Sequence[Tensor], others: Sequence[Tensor] = ()) -> list[Tensor]:
    """The tensors whose memory `out` could take, among those that a kernel reads only at the index that it writes."""

    def matches(tensor: Tensor) -> bool:
        layout = tensor.layout
        in_step = same(layout.strides, out.layout.strides) or same(_flat_runs(tensor), _flat_runs(out))
        lines_up = same(tensor.shape, out.shape) and in_step and same(layout.offset, 0)
        return lines_up and tensor.dtype.block_bytes == out.dtype.block_bytes

    barred = {tensor.home for tensor in (*others, *(t for t in same_index if not matches(t)))}
    return [tensor.home for tensor in same_index if tensor.home not in barred]


def read_in_step(loop: Loop) -> set[int]:
    """The buffers of a simplified loop that it reads only where it writes, and never after it has written there.

    If it has several stores, all their values must be computed before the first is made.
    """
    (store, *others), rows = loop.stores, rows_of(loop)
    size, place = store.target.buffer.dtype.block_bytes, store.target.operands
    if store.scattered or any(others or node.free != rows for node in reductions_in(loop.roots)):
        return set()
    if any((x.target.buffer.dtype.block_bytes, x.target.operands, x.axes) != (size, place, store.axes) for x in others):
        return set()
    elsewhere = {x.buffer.number for x in loop.loads if x.operands != place or x.buffer.dtype.block_bytes != size}
    return {load.buffer.number for load in loop.loads} - elsewhere


def may_take_over(update: Tensor) -> bool:
    """Whether an update could lie in the memory of its old tensor, if nothing needed that later."""
    old = update.inputs[0]
    return not is_lasting(old) and old.layout.is_dense and same(old.layout.offset, 0)


def spoils_an_operand(group: Group, read: Container[Tensor], in_step: Container[int]) -> bool:
    """Whether an update's loop, if it ran in place, might write an element before it had read it."""
    target, old = group.tensors[0], group.stored[0].inputs[0]
    for number, x in enumerate(group.tensors):
        is_in_step = number in in_step and same(x.layout.offset, target.layout.offset)
        if x in read and x.home is old.home and not is_in_step and may_overlap(x.layout, target.layout):
            return True
    return False
