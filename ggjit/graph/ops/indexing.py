"""Ops that gather the elements of other tensors: `take` and `concat`."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence

import numpy as np

from ggjit.errors import ShapeError
from ggjit.graph.building import new_tensor
from ggjit.graph.cases import Case, N, bools, floats, ints, weights
from ggjit.graph.dims import Size, dims_in, same, simplest
from ggjit.graph.dtypes import QUANTIZED, promote
from ggjit.graph.op import IndexRange, op, ops
from ggjit.graph.operands import TensorLike, as_indices, as_tensor, plain, unify
from ggjit.graph.ops.views import expand_dims, reshape
from ggjit.graph.shapes import as_axis, replaced, require_same
from ggjit.graph.tensor import Tensor

_MOST_DIMS = 8
"""The copy of each part computes its offset from all the Dims before it, so code grows with the square of their
number. A `concat` of more is built as a tree, which copies the values once for each level."""


def take_range(node: Tensor) -> IndexRange:
    size = node.inputs[0].shape[node.attrs["axis"]]
    return IndexRange(1, -size, size)


@op(
    evaluate=lambda x, indices, axis: np.take(x, indices, axis),
    gradient=lambda g, y, x, at, axis: (ops.put(ops.full(x.shape, 0, dtype=g.dtype), at, g, axis, "add"), None),
    indices=take_range,
    takes_complex=True,
    cases=[
        Case(floats(11, 37), ints(N, low=-11, high=11), axis=0),
        Case(floats(3, 11, 5, dtype="float16"), ints(2, 7, dtype="int64", low=0, high=11), axis=1),
        Case(ints(N, 11), ints(19, low=-11, high=11), axis=-1),
        Case(bools(11), ints(low=0, high=11)),
        *(Case(weights(11, 3 * of.block_size, dtype=of.name), ints(N, low=0, high=11), axis=0) for of in QUANTIZED),
        Case(weights(3, 32, dtype="q8_0"), ints(5, low=0, high=32), axis=1),
    ],
)
def take(x: TensorLike, indices: TensorLike, /, axis: int | None = None) -> Tensor:
    """The entries of `x` at `indices` along an axis. Negative indices count from the end.

    Only a vector may leave the axis out. A quantised table gives float32.
    """
    x, indices = as_tensor(x), as_indices("take", indices)
    if axis is None and x.ndim > 1:
        raise ShapeError(f"take: shape {x.shape} has several axes; say which, with axis=, where 0 looks up rows")
    axis = as_axis("take", 0 if axis is None else axis, x.shape)
    if axis == x.ndim - 1 or not x.layout.has_whole_blocks(x.dtype.block_size):
        x = plain(x)
    return new_tensor("take", (x, indices), replaced(x.shape, axis, *indices.shape), promote(x.dtype), axis=axis)


def take_or_fill(x: Tensor, positions: Tensor, axis: int, fill: float = 0) -> Tensor:
    """The entries along an axis at a vector of positions, with `fill` for a position that is outside the axis."""
    is_inside = (positions >= 0) & (positions < x.shape[axis])
    entries = take(x, ops.where(is_inside, positions, 0), axis)
    return ops.where(reshape(is_inside, (*positions.shape, *[1] * (x.ndim - 1 - axis % x.ndim))), entries, fill)


def _concat_gradient(g: Tensor, y: Tensor, *parts: Tensor, axis: int) -> list[Tensor]:
    whole, pieces = tuple((0, size, 1) for size in g.shape), []
    starts: Iterable[Size] = itertools.accumulate((part.shape[axis] for part in parts), initial=0)
    for start, part in zip(starts, parts, strict=False):
        ranges = (*whole[:axis], (start, part.shape[axis], 1), *whole[axis + 1 :])
        pieces.append(new_tensor("slice", [g], part.shape, g.dtype, ranges=ranges))
    return pieces


@op(
    evaluate=lambda *parts, axis: np.concatenate(parts, axis),
    gradient=_concat_gradient,
    takes_complex=True,
    cases=[
        Case([floats(N, 37), floats(3, 37), floats(0, 37)]),
        Case([floats(5, 19), floats(5, N), ints(5, 1)], axis=-1),
        Case([bools(2, 3, 5), bools(2, 4, 5)], axis=1),
    ],
)
def concat(arrays: Sequence[TensorLike], /, axis: int | None = 0) -> Tensor:
    """Joins tensors along an axis; with `axis=None`, flat."""
    parts = _parts("concat", arrays)
    if axis is None:
        parts, axis = [reshape(part, -1) for part in parts], 0
    first = parts[0].shape
    axis = as_axis("concat", axis, first)
    total: Size = 0
    for part in parts:
        operands = f"{first} and {part.shape} along axis {axis}"
        require_same("concat", operands, "the ranks", len(first), part.ndim)
        for a, b in zip(replaced(first, axis), replaced(part.shape, axis), strict=True):
            require_same("concat", operands, "the sizes", a, b)
        total = total + part.shape[axis]
    dims = dims_in([total])
    if len(dims) > _MOST_DIMS and len(parts) > _MOST_DIMS:
        step = max(-(-len(parts) // _MOST_DIMS), _MOST_DIMS)
        groups = [parts[start : start + step] for start in range(0, len(parts), step)]
        return concat([concat(group, axis) for group in groups], axis)
    total = simplest(total, [*dims, *(size for part in parts if part.is_view for size in part.inputs[0].shape)])
    return new_tensor("concat", parts, replaced(first, axis, total), parts[0].dtype, axis=axis)


def stack(arrays: Sequence[TensorLike], /, axis: int = 0) -> Tensor:
    """Joins tensors of one shape along a new axis."""
    parts = _parts("stack", arrays)
    first = parts[0].shape
    axis = as_axis("stack", axis, first, extra=1)
    for part in parts:
        if not same(part.shape, first):
            raise ShapeError(f"stack: the shapes {first} and {part.shape} differ")
    return concat([expand_dims(part, axis) for part in parts], axis)


def _parts(op: str, arrays: Sequence[TensorLike]) -> list[Tensor]:
    if isinstance(arrays, Tensor) or not isinstance(arrays, Iterable):
        raise ShapeError(f"{op}: expected a sequence of tensors, not a {type(arrays).__name__}")
    if not (parts := unify(*arrays)):
        raise ShapeError(f"{op}: there is nothing to join")
    return parts
