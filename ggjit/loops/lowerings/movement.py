"""Ops that move elements: `take`, the updates, `set_rows`, `concat` and `pad`."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import reduce

from ggjit.graph.dims import Shape, Size, maximum, same, upper
from ggjit.graph.ops.padding import Widths
from ggjit.graph.ops.updates import written_shape
from ggjit.loops.expressions import Apply, Expression, constant
from ggjit.loops.ir import Indices, register_dtype
from ggjit.loops.lowering import Element, Operand, Scatter, checked, lowering


def _with(index: Indices, axis: int, position: Expression, count: int = 1) -> Indices:
    return (*index[:axis], position, *index[axis + count :])


def _entry(op: str, out: Element, x: Operand, indices: Operand, axis: int) -> tuple[Indices, Expression]:
    """The index into `x` that some indices pick along an axis, and the checked position that it comes from."""
    size, rank = x.shape[axis], len(indices.shape)
    position = checked(op, indices(*out.index[axis : axis + rank]), -size, size)
    return _with(out.index, axis, (position < 0).select(position + size, position), rank), position


@lowering("take")
def take(out: Element, x: Operand, indices: Operand, axis: int) -> Expression:
    index, position = _entry("take", out, x, indices, axis)
    value = x(*index)
    return Apply(value.dtype, (value, position), "after")  # the index is checked even if the value ignores it


@lowering("put", domain=written_shape)
def put(out: Element, x: Operand, indices: Operand, values: Operand, axis: int, mode: str) -> Scatter:
    op = {"max": "maximum", "min": "minimum"}.get(mode, mode)
    return Scatter(_entry("put", out, x, indices, axis)[0], values(*out.index), op)


@lowering("update", domain=written_shape)
def update(out: Element, x: Operand, value: Operand) -> Expression:
    """Its store goes to the node's `written_part`. As for `put`, the kernel first copies `x`, if it must."""
    return value(*out.index)


@lowering("inset")
def inset(out: Element, x: Operand, value: Operand, starts: Shape, sizes: Shape) -> Expression:
    index = [each - start for each, start in zip(out.index, starts, strict=True)]
    tests = ((each >= 0) & (each < size) for each, size in zip(index, sizes, strict=True))
    return reduce(operator.and_, tests).branch(value(*index), x(*out.index))


@lowering("set_rows", domain=written_shape)
def set_rows(out: Element, state: Operand, indices: Operand, values: Operand, axis: int) -> Scatter:
    position = checked("set_rows", indices(out.index[axis]), 0, state.shape[axis])
    return Scatter(_with(out.index, axis, position), values(*out.index))


@lowering("concat")
def concat(out: Element, *parts: Operand, axis: int) -> Expression:
    def element(parts: Sequence[Operand], position: Expression) -> Expression:
        """A binary search for the part that holds a position."""
        if len(parts) == 1:
            return parts[0](*_with(out.index, axis, position))
        first, last = parts[: len(parts) // 2], parts[len(parts) // 2 :]
        middle: Size = sum(part.shape[axis] for part in first)
        return (position < middle).branch(element(first, position), element(last, position - middle))

    return element([part for part in parts if upper(part.shape[axis])] or parts[:1], out.index[axis])


def _repeated(position: Expression, size: Size, mode: str) -> Expression:
    """Where a position outside an axis reads it."""
    if mode == "edge":
        return position.at_most(size - 1).at_least(0)
    if mode == "wrap":
        return position % size
    return size - 1 - abs(position % maximum(2 * size - 2, 1) - (size - 1))


@lowering("pad")
def pad(out: Element, x: Operand, widths: Widths, mode: str, value: float) -> Expression:
    index = tuple(each - before for each, (before, _) in zip(out.index, widths, strict=True))

    def element(index: Indices, axis: int) -> Expression:
        if axis == len(index):
            return x(*index)
        position, size = index[axis], x.shape[axis]
        if same(widths[axis], (0, 0)):
            return element(index, axis + 1)
        if mode == "constant":
            border = constant(value, register_dtype(out.dtype))
        elif axis < len(index) - 1:
            return element(_with(index, axis, _repeated(position, size, mode)), axis + 1)
        else:  # within a row, the branch keeps the inside a run of neighbours
            border = x(*_with(index, axis, _repeated(position, size, mode)))
        return ((position >= 0) & (position < size)).branch(element(index, axis + 1), border)

    return element(index, 0)
