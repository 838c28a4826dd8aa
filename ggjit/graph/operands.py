"""Turns the arguments of an op into tensors: arrays, Python numbers and sizes mix freely with them."""

from __future__ import annotations

import contextlib
import math
import reprlib
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from ggjit.errors import ArgumentError, DTypeError
from ggjit.graph.arrays import SINGLE, as_array, has_dtype
from ggjit.graph.dims import Expr, bounds
from ggjit.graph.dtypes import (
    BOOL,
    COMPLEX64,
    FLOAT16,
    FLOAT32,
    INT32,
    INT64,
    UINT64,
    DType,
    dtype_of,
    floating,
    promote,
)
from ggjit.graph.leaves import constant
from ggjit.graph.op import OPS
from ggjit.graph.tensor import Tensor
from ggjit.graph.versions import latest

TensorLike: TypeAlias = Any
"""A tensor, a NumPy array, nested lists, a number or a size."""

_FLOAT16_OVERFLOW = 65520
_WEAK: dict[type, DType] = {bool: BOOL, int: INT64, float: FLOAT32, complex: COMPLEX64}


def _weak_dtype(value: TensorLike) -> DType | None:
    """Numbers and sizes are weak: they have a kind, but take their width from the tensor that they meet."""
    if isinstance(value, Expr):
        return INT64
    return next((dtype for kind, dtype in _WEAK.items() if isinstance(value, kind)), None)


def as_tensor(value: TensorLike, dtype: DType | None = None) -> Tensor:
    """`value` as a tensor; of `dtype`, if one is given."""
    tensor: Tensor
    if dtype is FLOAT16 and isinstance(value, int | float | Expr):
        largest = max(map(abs, bounds(value) if isinstance(value, Expr) else [value]))
        if _FLOAT16_OVERFLOW <= largest < math.inf:
            raise DTypeError(f"{value} meets a float16 tensor, but {largest} does not fit in float16; use astype")
    if isinstance(value, Expr):
        tensor = OPS["full"].build((), value, dtype=dtype or INT64)
    elif isinstance(value, Tensor):
        tensor = latest(value)
    elif dtype and (dtype.kind in ("float", "complex") or _weak_dtype(value) in (BOOL, INT64)):
        tensor = constant(value, dtype)
    else:
        tensor = constant(value)
    return tensor if dtype is None or tensor.dtype is dtype else tensor.astype(dtype)


def side_by_side(*values: TensorLike) -> list[TensorLike]:
    """The operands of one op, with its arrays and lists as constants. None and sizes stay as they are.

    Float64 values become float32 beside a narrower float tensor, and otherwise keep their precision. Python's floats
    take the precision of the other operands.
    """
    bare = {n: as_array("constant", x) for n, x in enumerate(values) if not _is_symbolic(x) and not isinstance(x, int)}
    if floats := [x.dtype for x in values if isinstance(x, Tensor) and x.dtype.kind not in ("bool", "int")]:
        is_wide = any(dtype in SINGLE for dtype in floats)
    else:
        is_wide = any(dtype_of(array) in SINGLE and has_dtype(values[n]) for n, array in bare.items())
    operands = [latest(x) if isinstance(x, Tensor) else x for x in values]
    for n, array in bare.items():
        if is_wide or (dtype := dtype_of(array)) not in SINGLE:
            operands[n] = constant(array)
        elif isinstance(values[n], float | complex):
            operands[n] = array.item()
        else:
            operands[n] = constant(array, SINGLE[dtype])
    return operands


def _is_symbolic(value: TensorLike) -> bool:
    return value is None or isinstance(value, Tensor | Expr)


def plain(value: TensorLike) -> Tensor:
    """`value` as a tensor, dequantised if need be."""
    tensor = as_tensor(value)
    return tensor.astype(FLOAT32) if tensor.dtype.is_quantized else tensor


def as_floats(value: TensorLike) -> Tensor:
    tensor = as_tensor(value)
    return tensor.astype(floating(tensor.dtype))


def as_float(op: str, what: str, value: Any) -> float:
    """An option that is one real number."""
    with contextlib.suppress(OverflowError):
        if isinstance(value, int | float | np.integer | np.floating):
            return float(value)
    raise ArgumentError(f"{op}: {what} must be a number that a float can hold, not {reprlib.repr(value)}")


def as_indices(op: str, value: TensorLike) -> Tensor:
    tensor = as_tensor(value)
    if tensor.dtype.kind != "int":
        if tensor.max_bytes:
            raise DTypeError(f"{op}: indices and positions must be integers, not {tensor.dtype}")
        return tensor.astype(INT64)  # NumPy reads an empty list as floats
    if tensor.dtype is UINT64:  # so that a huge one does not wrap round into the range
        return OPS["minimum"].build(tensor, INT64.limits[1]).astype(INT64)  # type: ignore[no-any-return]
    return tensor.astype(promote(tensor.dtype, INT32))


def unify(*values: TensorLike, rule: Callable[[DType], DType] = lambda dtype: dtype) -> list[Tensor]:
    """The values as tensors of one dtype: their promoted dtype, passed through `rule`."""
    values = tuple(value if _weak_dtype(value) else as_tensor(value) for value in side_by_side(*values))
    strong = [value.dtype for value in values if isinstance(value, Tensor)]
    dtype = promote(*strong) if strong else BOOL
    for value in values:
        weak = _weak_dtype(value)
        if weak and weak.kind != dtype.kind:
            dtype = promote(dtype, weak)
    return [as_tensor(value, rule(dtype)) for value in values]
