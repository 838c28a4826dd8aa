"""Ops that work through a row in order: sorting, selection and running sums.

Their nodes work along the last axis. For another one, the public function puts views round the node.
"""

from __future__ import annotations

from collections.abc import Iterator
from math import inf, nan

import numpy as np

from ggjit.errors import ShapeError, as_flag
from ggjit.graph.building import new_tensor, new_tensors
from ggjit.graph.cases import Case, N, floats, ints
from ggjit.graph.custom import computed_as
from ggjit.graph.dims import Size, as_size, is_size, lower, product, upper
from ggjit.graph.dtypes import INT64, Array, DTypeLike
from ggjit.graph.node import TensorType
from ggjit.graph.op import Guard, checked, op, ops
from ggjit.graph.operands import TensorLike, plain
from ggjit.graph.ops.creation import arange
from ggjit.graph.ops.indexing import take
from ggjit.graph.ops.reductions import running
from ggjit.graph.ops.views import permute_dims, reshape
from ggjit.graph.shapes import as_axis
from ggjit.graph.tensor import Tensor

SHORT_ROW = 32
"""The CPU sorts rows of up to this many elements side by side, one in each lane."""

_ODD = (nan, nan, inf, -inf, 0.0, -0.0, 0.0, 1, 1)


def _swapped(op: str, x: Tensor, axis: int) -> Tensor:
    """Swaps `axis` with the last axis."""
    order, axis = list(range(x.ndim)), as_axis(op, axis, x.shape)
    order[axis], order[-1] = order[-1], order[axis]
    return permute_dims(x, order)


def _rows(op: str, x: Tensor, axis: int) -> Tensor:
    return _swapped(op, x.astype(computed_as(x.dtype)), axis)


def stable_order(x: Array, descending: bool) -> Array:
    """The meaning of `argsort`."""
    if not descending:
        return np.argsort(x, kind="stable")
    backwards: Array = x.shape[-1] - 1 - np.argsort(x[..., ::-1], kind="stable")
    return backwards[..., ::-1]


def _sorting_flops(node: Tensor) -> Size:
    """As many flops as the CPU does in the time that it takes to sort."""
    size = upper(node.shape[-1])
    return product(node.shape) * (4 * size if size <= SHORT_ROW else 800 * size.bit_length())


@op(
    evaluate=stable_order,
    cases=[
        Case(floats(N, 67, special=_ODD)),
        Case(floats(3, N, 5, special=_ODD), axis=1, descending=True),
        Case(ints(2, 1031, low=-9, high=9), descending=True),
    ],
    defaults={"descending": False},
    flops=_sorting_flops,
    takes_complex=True,
)
def argsort(x: TensorLike, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Tensor:
    """The int64 indices that sort `x` along an axis. NaN is the largest value, and ties always keep their order."""
    as_flag("argsort", "stable", stable)
    rows, descending = _rows("argsort", plain(x), axis), as_flag("argsort", "descending", descending)
    return _swapped("argsort", new_tensor("argsort", [rows], rows.shape, INT64, descending=descending), axis)


def _row_starts(x: Tensor) -> Tensor:
    return reshape(arange(product(x.shape[:-1])) * x.shape[-1], (*x.shape[:-1], 1))


def _sort_by_indices(x: Tensor, descending: bool) -> Tensor:
    return take(reshape(x, (product(x.shape),)), _row_starts(x) + argsort(x, descending=descending))


@op(
    evaluate=lambda x, descending: np.take_along_axis(x, stable_order(x, descending), -1),
    decompose=_sort_by_indices,
    cases=[
        Case(floats(N, 9, special=_ODD)),
        Case(ints(5, N, 3), axis=0, descending=True),
    ],
    defaults={"descending": False},
    flops=_sorting_flops,
    takes_complex=True,
)
def sort(x: TensorLike, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Tensor:
    """The values of `x` in order along an axis. NaN is the largest value, and ties always keep their order."""
    as_flag("sort", "stable", stable)
    x, descending = plain(x), as_flag("sort", "descending", descending)
    rows = _rows("sort", x, axis)
    values = new_tensor("sort", [rows], rows.shape, rows.dtype, descending=descending)
    return _swapped("sort", values.astype(x.dtype), axis)


def _top(x: Array, k: int, largest: bool) -> tuple[Array, Array]:
    indices = stable_order(x, largest)[..., :k]
    return np.take_along_axis(x, indices, -1), indices


def _top_gradient(g: tuple[Tensor, None], y: tuple[Tensor, Tensor], x: Tensor, k: Size, largest: bool) -> Tensor:
    return reshape(ops.put(ops.full(x.size, 0, dtype=x.dtype), _row_starts(x) + y[1], g[0]), x.shape)


def _selecting_flops(node: Tensor) -> Size:
    """One pass over the rows. For a large k, keeping the best in order costs more than that."""
    return 16 * product(node.inputs[0].shape) + (4 * _sorting_flops(node) if upper(node.shape[-1]) > SHORT_ROW else 0)


def _has_enough(node: Tensor) -> Iterator[Guard]:
    k, size = node.attrs["k"], node.inputs[0].shape[-1]
    yield Guard(size - k, ShapeError, f"top_k: k is {k}, but the axis has only {size} elements")


@op(
    evaluate=_top,
    gradient=_top_gradient,
    cases=[
        Case(floats(N, 67, special=_ODD), 5),
        Case(floats(N + 3, 5, special=_ODD), N, axis=0, largest=False),
        Case(floats(3, 4099, dtype="float16"), 40),
        Case(ints(3, 37, low=-4, high=4), 37),
    ],
    defaults={"largest": True},
    guards=_has_enough,
    flops=_selecting_flops,
)
def top_k(x: TensorLike, /, k: Size, *, axis: int = -1, largest: bool = True) -> tuple[Tensor, Tensor]:
    """The `k` largest values along an axis, or the smallest, best first; and their int64 indices.

    NaN is the largest value, and of equal ones the first wins.
    """
    if not is_size(k) or lower(k := as_size(k)) < 0:
        raise ShapeError(f"top_k: k must be a size that is never negative, not {k!r}")
    x, largest = plain(x), as_flag("top_k", "largest", largest)
    rows = _rows("top_k", x, axis)
    shape = (*rows.shape[:-1], k)
    types = TensorType(shape, rows.dtype), TensorType(shape, INT64)
    values, indices = new_tensors("top_k", [rows], types, k=k, largest=largest)
    checked(values)
    return _swapped("top_k", values.astype(x.dtype), axis), _swapped("top_k", indices, axis)


def _cumsum_gradient(g: Tensor, y: Tensor, x: Tensor, axis: int) -> Tensor:
    backwards = (..., slice(None, None, -1), *[slice(None)] * (-1 - axis))
    return cumsum(g[backwards], axis)[backwards]


@op(
    evaluate=np.cumsum,
    gradient=_cumsum_gradient,
    defaults={"axis": -1},
    cases=[
        Case(floats(N, 67), -1),
        Case(floats(N, 5, 19), 0),
        Case(floats(300_007, low=1, high=2)),
        Case(floats(3, 4099, dtype="bfloat16", low=0), 1),
        Case(ints(5, 37, special=(2**31 - 1,) * 9), 1),
    ],
    flops=lambda node: 64 * product(node.shape),  # each sum waits for the last
    takes_complex=True,
)
def cumsum(x: TensorLike, /, axis: int | None = None, *, dtype: DTypeLike | None = None) -> Tensor:
    """Running sums along an axis, which only a vector may leave out. For the dtype, see `sum`."""
    return running("cumsum", x, axis, dtype)
