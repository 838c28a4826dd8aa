"""Statistics and running totals that are built from the reductions and scans."""

from __future__ import annotations

from math import nan

from ggjit.errors import ShapeError, as_count, as_flag
from ggjit.graph.dims import Expr, product, upper
from ggjit.graph.dtypes import BOOL, DTypeLike, real_dtype
from ggjit.graph.operands import TensorLike, as_float, as_floats, as_tensor, plain, unify
from ggjit.graph.ops import reductions
from ggjit.graph.ops.complexes import imag, real
from ggjit.graph.ops.creation import full
from ggjit.graph.ops.indexing import concat
from ggjit.graph.ops.logarithms import widened
from ggjit.graph.ops.logic import where
from ggjit.graph.ops.slicing import along
from ggjit.graph.ops.sorting import cumsum
from ggjit.graph.ops.unary import sqrt
from ggjit.graph.ops.views import broadcast_to, copy
from ggjit.graph.shapes import Axes, as_axes, as_axis, replaced
from ggjit.graph.tensor import Tensor


def _variance(op: str, x: Tensor, axis: Axes, correction: float, keepdims: bool) -> Tensor:
    """Takes two passes, so that a large mean does not cancel. The result is at least float32."""
    x, axes, correction = widened(x), as_axes(op, axis, x.shape), as_float(op, "the correction", correction)
    deviations = x - reductions.mean(x, axes, keepdims=True)
    if x.dtype.kind == "complex":
        squares = real(deviations) * real(deviations) + imag(deviations) * imag(deviations)
    else:
        squares = deviations * deviations
    result = reductions.mean(squares, axes, keepdims=as_flag(op, "keepdims", keepdims))
    if not correction:
        return result
    count = product(x.shape[each] for each in axes)
    if not isinstance(count, Expr):
        return result * (count / (count - correction) if count > correction else nan)
    live = as_tensor(count, result.dtype)
    return result * where(live > correction, live / (live - correction), nan)


def var(x: TensorLike, /, axis: Axes = None, *, correction: float = 0.0, keepdims: bool = False) -> Tensor:
    """The variance. The squares' sum is divided by their number less `correction`, which is 1 for a sample's."""
    x = as_floats(x)
    return _variance("var", x, axis, correction, keepdims).astype(real_dtype(x.dtype))


def std(x: TensorLike, /, axis: Axes = None, *, correction: float = 0.0, keepdims: bool = False) -> Tensor:
    """The standard deviation, which is the square root of `var`."""
    x = as_floats(x)
    return sqrt(_variance("std", x, axis, correction, keepdims)).astype(real_dtype(x.dtype))


def count_nonzero(x: TensorLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The number of elements that are not zero, as int64."""
    return reductions.sum(plain(x).astype(BOOL), axis, keepdims=keepdims)


def diff(
    x: TensorLike, /, *, axis: int = -1, n: int = 1, prepend: TensorLike = None, append: TensorLike = None
) -> Tensor:
    """The differences between neighbours along an axis, taken `n` times, after joining on `prepend` and `append`."""
    rows, n = plain(x), as_count("diff", "n", n)
    axis = as_axis("diff", axis, rows.shape)
    if prepend is not None or append is not None:
        parts = unify(*(part for part in (prepend, rows, append) if part is not None))
        rows = concat(
            [part if part.ndim else broadcast_to(part, replaced(rows.shape, axis, 1)) for part in parts], axis
        )
    if not (n := min(n, upper(rows.shape[axis]))):
        return copy(rows)
    for _ in range(n):
        later, earlier = along(rows, axis, slice(1, None)), along(rows, axis, slice(-1))
        rows = later != earlier if rows.dtype is BOOL else later - earlier
    return rows


def _scan_axis(op: str, x: Tensor, axis: int | None) -> int:
    if axis is None and x.ndim > 1:
        raise ShapeError(f"{op}: shape {x.shape} has several axes; say which, with axis=")
    return as_axis(op, 0 if axis is None else axis, x.shape)


def _starting_from(initial: int, totals: Tensor, axis: int) -> Tensor:
    return concat([full(replaced(totals.shape, axis, 1), initial, dtype=totals.dtype), totals], axis)


def cumulative_sum(
    x: TensorLike, /, axis: int | None = None, *, dtype: DTypeLike | None = None, include_initial: bool = False
) -> Tensor:
    """Running sums along an axis, which only a vector may leave out. With `include_initial`, a 0 comes first."""
    axis = _scan_axis("cumulative_sum", x := plain(x), axis)
    sums = cumsum(x, axis, dtype=dtype)
    return _starting_from(0, sums, axis) if as_flag("cumulative_sum", "include_initial", include_initial) else sums


def cumulative_prod(
    x: TensorLike, /, axis: int | None = None, *, dtype: DTypeLike | None = None, include_initial: bool = False
) -> Tensor:
    """Running products along an axis, which only a vector may leave out. With `include_initial`, a 1 comes first."""
    axis = _scan_axis("cumulative_prod", x := plain(x), axis)
    totals = reductions.cumulative_prod(x, axis=axis, dtype=dtype)
    return _starting_from(1, totals, axis) if as_flag("cumulative_prod", "include_initial", include_initial) else totals
