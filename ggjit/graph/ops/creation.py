"""Tensors made from a size or a number alone."""

from __future__ import annotations

import math

import numpy as np

from ggjit.errors import ArgumentError, DTypeError
from ggjit.graph.arrays import convert, default_dtype
from ggjit.graph.building import new_tensor
from ggjit.graph.cases import Case, N
from ggjit.graph.dims import Expr, Size, as_size, bounds, is_size, positive_part, steps_over, upper
from ggjit.graph.dtypes import FLOAT32, INT64, DTypeLike, dtype_or_default, plain_dtype
from ggjit.graph.op import op
from ggjit.graph.operands import as_float
from ggjit.graph.shapes import ShapeLike, as_shape
from ggjit.graph.tensor import Tensor


@op(
    evaluate=lambda shape, value: np.full(shape, value),
    cases=[Case((N, 19), 2.5), Case((3,), N * 2 + 1, dtype="int32"), Case((N,), True)],
    elementwise=True,
)
def full(shape: ShapeLike, fill_value: complex | Size, *, dtype: DTypeLike | None = None) -> Tensor:
    """A tensor with one value everywhere. The value may be a size."""
    if not isinstance(fill_value, int | float | complex | np.generic | Expr):
        raise ArgumentError("full: the value must be one number or a size; for more, use broadcast_to")
    extremes = np.asarray(bounds(fill_value) if isinstance(fill_value, Expr) else fill_value)
    target = default_dtype(fill_value, extremes) if dtype is None else plain_dtype("full", dtype)
    converted = convert("full", extremes, target)
    value = fill_value if isinstance(fill_value, Expr) else converted.item()
    shape = as_shape("full", shape)
    return new_tensor("full", (), shape, target, shape=shape, value=value)


def zeros(shape: ShapeLike, *, dtype: DTypeLike | None = "float32") -> Tensor:
    return full(shape, 0, dtype=dtype_or_default("zeros", dtype))


def ones(shape: ShapeLike, *, dtype: DTypeLike | None = "float32") -> Tensor:
    return full(shape, 1, dtype=dtype_or_default("ones", dtype))


@op(
    evaluate=lambda start, step, count: start + step * np.arange(count),
    cases=[Case(N), Case(N + 9, 2, -3, dtype="int32"), Case(1, N, dtype="float32"), Case(0.5, 9, 0.25)],
)
def arange(
    start: float | Size, /, stop: float | Size | None = None, step: float = 1, *, dtype: DTypeLike | None = None
) -> Tensor:
    """Evenly spaced values from `start` up to, but not including, `stop`: int64 if all three are whole."""
    if stop is None:
        start, stop = 0, start
    if not isinstance(step, int | float | np.number) or step == 0:
        raise ArgumentError(f"arange: the step must be a number other than 0, not {step!r}")
    whole = all(map(is_size, (start, stop, step)))
    count: Size
    if whole:
        start, stop, step = as_size(start), as_size(stop), int(step)
        count = steps_over(positive_part(stop - start if step > 0 else start - stop), step)
    else:
        start, stop, step = (as_float("arange", "each of start, stop and step", x) for x in (start, stop, step))
        if not all(map(math.isfinite, (step, steps := (stop - start) / step))):
            raise ArgumentError(f"arange: from {start} to {stop} by {step} is no finite number of steps")
        count = max(0, math.ceil(steps))
    target = (INT64 if whole else FLOAT32) if dtype is None else plain_dtype("arange", dtype)
    if target.kind != "float" and (not whole or target.kind == "bool"):
        raise DTypeError(f"arange: the values from {start} to {stop} by {step} are not {target}")
    if whole:
        step = step if upper(count) > 1 else 1
        ends = [*bounds(as_size(start)), *bounds(as_size(start + step * (count - 1)))]
        convert("arange", convert("arange", [*ends, int(step)], INT64)[:-1], target)
    return new_tensor("arange", (), (count,), target, start=start, step=step, count=count)
