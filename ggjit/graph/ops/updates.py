"""Ops that give a tensor with some elements changed. They work in place when nothing needs the old tensor later."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ggjit.errors import ArgumentError, BoundsError, DTypeError, ShapeError
from ggjit.graph.building import new_tensor
from ggjit.graph.cases import Case, N, floats, ints
from ggjit.graph.dims import Shape, dims_in, lower, positive_part, product, same, upper
from ggjit.graph.dtypes import Array
from ggjit.graph.evaluation import strided
from ggjit.graph.layout import Layout
from ggjit.graph.op import Guard, bounds_guards, op, ops, per_element
from ggjit.graph.operands import TensorLike, as_indices, as_tensor, plain
from ggjit.graph.ops.affine import affine_view
from ggjit.graph.ops.indexing import take, take_range
from ggjit.graph.ops.views import broadcast_to, copy, reshape
from ggjit.graph.shapes import as_axis, replaced, require_broadcasts
from ggjit.graph.tensor import Tensor

_COMBINE = {"add": np.add, "multiply": np.multiply, "max": np.maximum, "min": np.minimum}
MODES = ("set", *_COMBINE)


def _dense(x: TensorLike) -> Tensor:
    x = plain(x)
    return x if x.layout.is_dense else copy(x)


def _update(x: Array, value: Array, window: Layout) -> Array:
    result = np.array(x, order="C")
    strided(result.reshape(-1), window, {})[...] = value
    return result


def _update_gradient(g: Tensor, y: Tensor, x: Tensor, value: Tensor, window: Layout) -> tuple[Tensor, Tensor]:
    shape, strides, offset = window
    if not dims_in((window, g.shape)):
        steps = tuple((int(stride),) for stride in strides)
        return update(g, window, 0), affine_view(g.ravel(), shape, (int(offset),), steps)
    positions = as_tensor(offset)
    for size, stride in zip(shape, strides, strict=True):
        positions = positions[..., None] + ops.arange(size) * stride
    return update(g, window, 0), take(g.ravel(), positions)


def _window_guards(node: Tensor) -> Iterator[Guard]:
    def message() -> str:
        return f"update: the window {node.attrs['window']} does not lie within shape {node.shape}"

    shape, strides, first = node.attrs["window"]
    yield from (Guard(size, ShapeError, message()) for size in shape if lower(size) < 0)
    last = first
    for size, stride in zip(shape, strides, strict=True):
        first, last = first - (size - 1) * positive_part(-stride), last + (size - 1) * positive_part(stride)
    yield from bounds_guards(first, last, node.size, product(shape), message)


@op(
    evaluate=_update,
    guards=_window_guards,
    gradient=_update_gradient,
    cases=[
        Case(floats(N, 37), Layout((N, 11), (37, 3), 2), floats(11)),
        Case(ints(5, 19, dtype="int16"), Layout((19, 2), (1, -19), 38), ints(19, 2, dtype="int16")),
    ],
    flops=lambda node: product(node.attrs["window"].shape),
    takes_complex=True,
    updates=True,
)
def update(x: TensorLike, window: Layout, value: TensorLike, /) -> Tensor:
    """`x`, with `value` in the elements that a layout picks from it. The layout is that of a view of a dense `x`."""
    x = _dense(x)
    value = as_tensor(value, x.dtype)
    require_broadcasts("update", "a value", value.shape, window.shape)
    if any(same(stride, 0) and upper(size) > 1 for size, stride in zip(window.shape, window.strides, strict=True)):
        raise ArgumentError("update: a broadcast view cannot be written, as its elements share memory; copy it first")
    if not upper(product(window.shape)):
        return plain(x)
    if window.is_dense and same(product(window.shape), product(x.shape)):
        return copy(reshape(broadcast_to(value, window.shape), x.shape))
    return new_tensor("update", (x, value), x.shape, x.dtype, window=window)


@op(name="window", view=lambda layout, window: window, flops=per_element(0))
def written_part(node: Tensor) -> Tensor:
    """The view of an update that holds its value. For any other node, it is the node."""
    if node.op != "update":
        return node
    window = node.attrs["window"]
    return new_tensor("window", [node], window.shape, node.dtype, window=window)


def is_lasting(tensor: Tensor) -> bool:
    """Whether a tensor's memory outlives the call, so that no update can take it over. An input may be donated."""
    return tensor.home.op in ("constant", "state")


def may_overlap(a: Layout, b: Layout) -> bool:
    """False only if two layouts over one memory have no element in common."""
    if dims_in((a, b)):
        return True
    origin = np.empty(1, np.uint8)  # NumPy compares addresses, and reads nothing
    fixed: list[Any] = [a.at({}), b.at({})]
    first, second = (as_strided(as_strided(origin, (2,), (x.offset,))[1:], x.shape, x.strides) for x in fixed)
    return np.may_share_memory(first, second, max_work=1000)  # type: ignore[arg-type]


def _inset(x: Array, value: Array, starts: tuple[int, ...], sizes: tuple[int, ...]) -> Array:
    result = x.copy()
    result[tuple(slice(start, start + size) for start, size in zip(starts, sizes, strict=True))] = value
    return result


@op(
    evaluate=_inset,
    cases=[Case(floats(9, 131), floats(129), (1, 1), (8, 129)), Case(ints(7), ints(), (0,), (5,))],
    takes_complex=True,
)
def inset(x: Tensor, value: Tensor, starts: tuple[int, ...], sizes: tuple[int, ...]) -> Tensor:
    """`x`, with `value` in a box of it. Unlike `update`, it writes every element."""
    return new_tensor("inset", (x, value), x.shape, x.dtype, starts=starts, sizes=sizes)


def as_inset(update: Tensor) -> Tensor | None:
    """The same as an `update`, if its window is a box that holds at least half of the elements."""
    window: Any = update.attrs["window"]
    if dims_in((window, update.shape)) or len(window.shape) != update.ndim:
        return None
    shape = tuple(map(upper, update.shape))
    starts = tuple(map(int, np.unravel_index(window.offset, shape)))
    axes = zip(starts, window.shape, window.strides, shape, update.layout.strides, strict=True)
    is_box = all(start + size <= whole and (size == 1 or step == own) for start, size, step, whole, own in axes)
    is_large = 2 * math.prod(window.shape) >= math.prod(shape)
    return inset(update.inputs[0], update.inputs[1], starts, window.shape) if is_box and is_large else None


def _put(x: Array, indices: Array, values: Array, axis: int, mode: str) -> Array:
    result = np.array(x, order="C")
    place: Any = (*[slice(None)] * axis, indices)
    if mode == "set":
        result[place] = values  # of equal indices, NumPy keeps the last
    else:
        _COMBINE[mode].at(result, place, np.broadcast_to(values, result[place].shape))
    return result


def written_shape(node: Tensor) -> Shape:
    """The shape of what an `update`, a `put` or a `set_rows` writes."""
    if node.op == "update":
        return Layout(*node.attrs["window"]).shape
    return replaced(node.shape, node.attrs["axis"], *node.inputs[1].shape)


def put_gradient(
    g: Tensor, y: Tensor, x: Tensor, indices: Tensor, values: Tensor, axis: int, mode: str = "set"
) -> tuple[Tensor, None, Tensor]:
    def at_indices(whole: Tensor) -> Tensor:
        return take(whole, indices, axis)

    def total(first: TensorLike, others: TensorLike, combine: str = "add") -> Tensor:
        return put(broadcast_to(as_tensor(first, g.dtype), x.shape), indices, others, axis, combine)

    if mode == "add":
        return g, None, at_indices(g)
    if mode == "set":
        order = reshape(ops.arange(indices.size), indices.shape)
        is_last = take(put(ops.full(x.shape[axis], 0), indices, order), indices) == order
        is_last = reshape(is_last, (*indices.shape, *[1] * (x.ndim - axis - 1)))
        return put(g, indices, 0, axis), None, ops.where(is_last, at_indices(g), 0)
    if mode == "multiply":  # the product of the other factors, found with no division by zero
        is_zero = values == 0
        factors, zeros = ops.where(is_zero, 1, values), ops.where(is_zero, values, 0)
        other_zeros = at_indices(total(0, is_zero)) - is_zero
        vanishing = ops.where(other_zeros == 0, 1, ops.where(other_zeros == 1, at_indices(total(0, zeros)) - zeros, 0))
        return total(g, values, mode), None, at_indices(g * total(x, factors, mode)) / factors * vanishing
    old_wins, new_wins = (x == y) | (x != x), (values == at_indices(y)) | (values != values)
    share = g / total(old_wins, new_wins)
    return ops.where(old_wins, share, 0), None, ops.where(new_wins, at_indices(share), 0)


@op(
    evaluate=_put,
    gradient=put_gradient,
    indices=take_range,
    cases=[
        Case(floats(11, 37), ints(N, low=-11, high=11), floats(N, 37)),
        Case(floats(11), ints(3, 67, dtype="int64", low=0, high=11), floats(67), mode="add"),
        Case(ints(5, 11), ints(19, low=0, high=11), ints(5, 19), axis=1, mode="max"),
        Case(floats(7, dtype="complex64"), ints(5, 3, low=-7, high=7), floats(3, dtype="complex64"), mode="multiply"),
    ],
    flops=lambda node: 4 * product(written_shape(node)),
    takes_complex=True,
    updates=True,
)
def put(x: TensorLike, indices: TensorLike, values: TensorLike, /, axis: int = 0, mode: str = "set") -> Tensor:
    """`x`, with `values` in the entries that `take(x, indices, axis)` reads. Of equal indices, the last wins.

    The modes "add", "multiply", "max" and "min" combine each value with the entry instead, in the indices' order.
    """
    x, indices = _dense(x), as_indices("put", indices)
    if mode not in MODES:
        raise ArgumentError(f"put: mode must be one of {MODES}, not {mode!r}")
    if mode in ("max", "min") and x.dtype.kind == "complex":
        raise DTypeError(f"put: {x.dtype} values have no {mode}")
    axis, values = as_axis("put", axis, x.shape), as_tensor(values, x.dtype)
    require_broadcasts("put", "values", values.shape, replaced(x.shape, axis, *indices.shape))
    if not upper(x.shape[axis]) and lower(product(indices.shape)):
        raise BoundsError(f"put: every index is out of range, as axis {axis} of shape {x.shape} is empty")
    return new_tensor("put", (x, indices, values), x.shape, x.dtype, axis=axis, mode=mode)
