"""The standard's questions about dtypes: their limits, their kinds, and how they promote."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from ggjit.errors import ArgumentError, DTypeError
from ggjit.graph.arrays import as_array
from ggjit.graph.dims import Expr
from ggjit.graph.dtypes import (
    BFLOAT16,
    BOOL,
    PLAIN,
    SIGNED,
    UINT64,
    UNSIGNED,
    DType,
    DTypeLike,
    as_dtype,
    dtype_of,
    promote,
    real_dtype,
)
from ggjit.graph.operands import TensorLike, unify
from ggjit.graph.ops.creation import zeros
from ggjit.graph.tensor import Tensor

KINDS: dict[str, tuple[DType, ...]] = {
    "bool": (BOOL,),
    "signed integer": SIGNED,
    "unsigned integer": UNSIGNED,
    "integral": SIGNED + UNSIGNED,
    "real floating": tuple(dtype for dtype in PLAIN if dtype.kind == "float"),
    "complex floating": tuple(dtype for dtype in PLAIN if dtype.kind == "complex"),
    "numeric": tuple(dtype for dtype in PLAIN if dtype is not BOOL),
}


@dataclass(frozen=True)
class FloatInfo:
    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: DType


@dataclass(frozen=True)
class IntegerInfo:
    bits: int
    max: int
    min: int
    dtype: DType


def _is_dtype(value: Any) -> bool:
    return isinstance(value, DType | str | type | np.dtype) or not hasattr(value, "__array__")


def _dtype(op: str, value: DTypeLike | TensorLike) -> DType:
    if isinstance(value, Tensor):
        return value.dtype
    return as_dtype(value) if _is_dtype(value) else dtype_of(as_array(op, value))


def finfo(type: DTypeLike | TensorLike, /) -> FloatInfo:
    """The limits of a float dtype, of each part of a complex one, or of a tensor's."""
    dtype = real_dtype(_dtype("finfo", type))
    if dtype.kind != "float":
        raise DTypeError(f"finfo: {dtype} is not a float or complex dtype")
    if dtype is BFLOAT16:
        import ml_dtypes

        info: Any = ml_dtypes.finfo(dtype.dtype)  # type: ignore[no-untyped-call]
    else:
        info = np.finfo(dtype.dtype)
    return FloatInfo(info.bits, float(info.eps), float(info.max), float(info.min), float(info.smallest_normal), dtype)


def iinfo(type: DTypeLike | TensorLike, /) -> IntegerInfo:
    """The limits of an integer dtype, or of a tensor's."""
    dtype = _dtype("iinfo", type)
    if dtype.kind != "int":
        raise DTypeError(f"iinfo: {dtype} is not an integer dtype")
    low, high = dtype.limits
    return IntegerInfo(8 * dtype.block_bytes, high, low, dtype)


def isdtype(dtype: DTypeLike, kind: DTypeLike | tuple[DTypeLike, ...]) -> bool:
    """Whether a dtype is of a kind, such as "integral" or "real floating", or is a given dtype, or any of several."""
    own = as_dtype(dtype)
    return any([own in _members(each) for each in (kind if isinstance(kind, tuple) else (kind,))])  # noqa: C419


def _members(kind: DTypeLike) -> tuple[DType, ...]:
    if isinstance(kind, str) and kind in KINDS:
        return KINDS[kind]
    try:
        return (as_dtype(kind),)
    except DTypeError:
        raise ArgumentError(f"a kind is a dtype or one of {', '.join(map(repr, KINDS))}, not {kind!r}") from None


def result_type(*arrays_and_dtypes: DTypeLike | TensorLike) -> DType:
    """The dtype that an op such as `add` gives for these tensors, dtypes and Python numbers."""
    if not arrays_and_dtypes:
        raise ArgumentError("result_type: it needs at least one tensor or dtype")
    operands = [
        x if isinstance(x, int | float | complex | Expr) else zeros((), dtype=promote(_dtype("result_type", x)))
        for x in arrays_and_dtypes
    ]
    return unify(*operands)[0].dtype


def can_cast(from_: DTypeLike | TensorLike, to: DTypeLike, /) -> bool:
    """Whether promotion turns one dtype into another of its family, which loses no value."""
    source, target = promote(_dtype("can_cast", from_)), as_dtype(to)
    if source.kind != target.kind and (source.kind, target.kind) != ("float", "complex"):
        return False
    if UINT64 in (source, target) and source.is_unsigned != target.is_unsigned:
        return False
    return promote(source, target) is target
