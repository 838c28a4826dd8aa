"""Tensors made from sizes and numbers alone. In each function, `device` pins the result."""

from __future__ import annotations

import math
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from ggjit.errors import ArgumentError, DTypeError, ShapeError, as_flag
from ggjit.graph.arrays import as_array, convert, default_dtype
from ggjit.graph.building import new_tensor
from ggjit.graph.cases import Case, N
from ggjit.graph.dims import Expr, Size, as_size, bounds, is_size, maximum, positive_part, steps_over, upper
from ggjit.graph.dtypes import (
    COMPLEX128,
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    UINT64,
    DType,
    DTypeLike,
    dtype_or_default,
    plain_dtype,
    promote,
)
from ggjit.graph.op import op
from ggjit.graph.operands import TensorLike, as_float, as_tensor, plain
from ggjit.graph.ops.logic import where
from ggjit.graph.ops.views import broadcast_to, copy, reshape
from ggjit.graph.scopes import Pin, on
from ggjit.graph.shapes import ShapeLike, as_shape
from ggjit.graph.tensor import Tensor


def placed(device: Pin) -> AbstractContextManager[None]:
    """Pins the nodes built inside to a function's `device`. None keeps the pin that is in force."""
    return nullcontext() if device is None else on(device)


@op(
    evaluate=lambda shape, value: np.full(shape, value),
    cases=[Case((N, 19), 2.5), Case((3,), N * 2 + 1, dtype="int32"), Case((N,), True)],
    elementwise=True,
)
def full(shape: ShapeLike, fill_value: TensorLike, *, dtype: DTypeLike | None = None, device: Pin = None) -> Tensor:
    """A tensor with one value everywhere. The value may be a size, or a tensor with no axes."""
    wanted = None if dtype is None else plain_dtype("full", dtype)
    if isinstance(fill_value, Tensor | np.ndarray) and not fill_value.ndim:
        with placed(device):
            return copy(broadcast_to(as_tensor(fill_value, wanted), as_shape("full", shape)))
    if not isinstance(fill_value, int | float | complex | np.generic | Expr):
        raise ArgumentError("full: the value must be one number or a size; for more, use broadcast_to")
    extremes = as_array("full", bounds(fill_value) if isinstance(fill_value, Expr) else fill_value, wanted)
    target = wanted or default_dtype(fill_value, extremes)
    converted = convert("full", extremes, target)
    value = fill_value if isinstance(fill_value, Expr) else converted.item()
    shape = as_shape("full", shape)
    with placed(device):
        return new_tensor("full", (), shape, target, shape=shape, value=value)


def zeros(shape: ShapeLike, *, dtype: DTypeLike | None = "float32", device: Pin = None) -> Tensor:
    return full(shape, 0, dtype=dtype_or_default("zeros", dtype), device=device)


def ones(shape: ShapeLike, *, dtype: DTypeLike | None = "float32", device: Pin = None) -> Tensor:
    return full(shape, 1, dtype=dtype_or_default("ones", dtype), device=device)


def empty(shape: ShapeLike, *, dtype: DTypeLike | None = "float32", device: Pin = None) -> Tensor:
    """A tensor to be filled in by `x[i] = v`. It starts as zeros."""
    return zeros(shape, dtype=dtype, device=device)


def full_like(
    x: TensorLike, /, fill_value: TensorLike, *, dtype: DTypeLike | None = None, device: Pin = None
) -> Tensor:
    """`full`, with the shape of `x`, and by default its dtype."""
    x = as_tensor(x)
    return full(x.shape, fill_value, dtype=promote(x.dtype) if dtype is None else dtype, device=device)


def zeros_like(x: TensorLike, /, *, dtype: DTypeLike | None = None, device: Pin = None) -> Tensor:
    return full_like(x, 0, dtype=dtype, device=device)


def ones_like(x: TensorLike, /, *, dtype: DTypeLike | None = None, device: Pin = None) -> Tensor:
    return full_like(x, 1, dtype=dtype, device=device)


def empty_like(x: TensorLike, /, *, dtype: DTypeLike | None = None, device: Pin = None) -> Tensor:
    return zeros_like(x, dtype=dtype, device=device)


@op(
    evaluate=lambda start, step, count: start + step * np.arange(count),
    cases=[Case(N), Case(N + 9, 2, -3, dtype="int32"), Case(1, N, dtype="float32"), Case(0.5, 9, 0.25)],
)
def arange(
    start: float | Size,
    /,
    stop: float | Size | None = None,
    step: float = 1,
    *,
    dtype: DTypeLike | None = None,
    device: Pin = None,
) -> Tensor:
    """Evenly spaced values from `start` up to, but not including, `stop`: int64 if all three are whole."""
    start, stop, step = map(_number, (start, stop, step))
    if stop is None:
        start, stop = 0, start
    if not isinstance(step, int | float | np.number) or step == 0:
        raise ArgumentError(f"arange: the step must be a number other than 0, not {step!r}")
    whole = all(map(is_size, (start, stop, step)))
    target = (INT64 if whole else FLOAT32) if dtype is None else plain_dtype("arange", dtype)
    if target.kind == "bool" or (target.kind == "int" and not whole):
        raise DTypeError(f"arange: the values from {start} to {stop} by {step} are not {target}")
    with placed(device):
        if target.kind == "complex":
            return arange(start, stop, step, dtype=FLOAT64).astype(target)
        if whole:
            return _whole_range(as_size(start), as_size(stop), int(step), target)
        start, stop, step = (as_float("arange", "each of start, stop and step", x) for x in (start, stop, step))
        if not all(map(math.isfinite, (step, steps := (stop - start) / step))):
            raise ArgumentError(f"arange: from {start} to {stop} by {step} is no finite number of steps")
        count = max(0, math.ceil(steps))
        return new_tensor("arange", (), (count,), target, start=start, step=step, count=count)


def _number(value: Any) -> Any:
    return value.item() if isinstance(value, Tensor) else value


def _whole_range(start: Size, stop: Size, step: int, dtype: DType) -> Tensor:
    count = steps_over(positive_part(stop - start if step > 0 else start - stop), step)
    start, step = start if upper(count) else 0, step if upper(count) > 1 else 1
    ends = [*bounds(start), *bounds(start + step * positive_part(count - 1))]
    convert("arange", convert("arange", ends, UINT64 if dtype is UINT64 else INT64), dtype)
    if dtype is UINT64 and isinstance(start, int) and max(*ends, abs(step)) > INT64.limits[1]:
        return arange(count, dtype=dtype) * (step % 2**64) + start  # the node's own numbers are int64
    convert("arange", step, INT64)
    return new_tensor("arange", (), (count,), dtype, start=start, step=step, count=count)


def index_dtype(size: Size) -> DType:
    """The narrowest dtype for positions in so many elements, with room for the sum of two."""
    return INT32 if upper(size) < 2**30 else INT64


def diagonal_distances(rows: Size, columns: Size, k: Size) -> Tensor:
    """For each element of a matrix, a number with the sign of its distance above the `k`th diagonal."""
    k = k if isinstance(k, Expr) else min(max(int(k), -upper(rows)), upper(columns))
    dtype = index_dtype(upper(rows) + upper(columns) + max(map(abs, bounds(k))))
    return arange(columns, dtype=dtype) - k - reshape(arange(rows, dtype=dtype), (rows, 1))


def _one_size(op: str, size: Size) -> Size:
    if not is_size(size):
        raise ShapeError(f"{op}: expected an integer or a size, not {size!r}")
    return as_shape(op, size)[0]


def eye(
    n_rows: Size, n_cols: Size | None = None, /, *, k: Size = 0, dtype: DTypeLike | None = None, device: Pin = None
) -> Tensor:
    """A matrix with ones on its `k`th diagonal, and zeros elsewhere. Diagonals above the main one are positive."""
    rows, columns = _one_size("eye", n_rows), _one_size("eye", n_rows if n_cols is None else n_cols)
    if not is_size(k):
        raise ArgumentError(f"eye: k must be an integer or a size, not {k!r}")
    with placed(device):
        return (diagonal_distances(rows, columns, k) == 0).astype(dtype_or_default("eye", dtype))


def linspace(
    start: TensorLike,
    stop: TensorLike,
    /,
    num: Size,
    *,
    dtype: DTypeLike | None = None,
    device: Pin = None,
    endpoint: bool = True,
) -> Tensor:
    """`num` evenly spaced values from `start` to `stop`, or up to it if not `endpoint`. Each is rounded only once."""
    num, endpoint = _one_size("linspace", num), as_flag("linspace", "endpoint", endpoint)
    given = promote(FLOAT32, plain(start).dtype, plain(stop).dtype)
    target = given if dtype is None else plain_dtype("linspace", dtype)
    if target.kind not in ("float", "complex"):
        raise DTypeError(f"linspace: it makes float or complex values, not {target}; for integers, use arange")
    with placed(device):
        first, last = (as_tensor(x, COMPLEX128 if given.kind == "complex" else FLOAT64) for x in (start, stop))
        if first.ndim or last.ndim:
            raise ShapeError(f"linspace: start and stop must be numbers, not of shapes {first.shape} and {last.shape}")
        steps, intervals = arange(num, dtype=FLOAT64), maximum(num - int(endpoint), 1)
        values = steps * ((last - first) / intervals) + first
        return (where(steps == intervals, last, values) if endpoint else values).astype(target)
