"""The standard's ways to make a tensor of an array or of another tensor, with their rules for when it is a copy."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

from ggjit.errors import ArgumentError, DTypeError, ShapeError, as_flag
from ggjit.graph.arrays import as_array, has_dtype
from ggjit.graph.dims import Expr
from ggjit.graph.dtypes import DTypeLike, as_dtype
from ggjit.graph.leaves import Constant, constant
from ggjit.graph.operands import TensorLike, as_tensor, plain, unify
from ggjit.graph.ops import unary, views
from ggjit.graph.ops.creation import placed
from ggjit.graph.ops.indexing import stack
from ggjit.graph.scopes import Pin
from ggjit.graph.shapes import MAX_RANK
from ggjit.graph.state import State, Write
from ggjit.graph.tensor import Tensor
from ggjit.graph.values import DLPACK_CPU

Function = TypeVar("Function", bound=Callable[..., Tensor])


def _unshared(x: Tensor) -> Tensor:
    """The same values, in a tensor that no write to `x` changes. A constant's bytes need no copy for that."""
    return Constant(x.source, x.shape, x.dtype) if isinstance(x, Constant) else views.copy(x)


def never_a_view(function: Function) -> Function:
    """For a function that hands back its first argument when it has nothing to do, which a user may then write to."""

    @functools.wraps(function)
    def call(x: TensorLike, /, *args: Any, **options: Any) -> Tensor:
        result = function(x, *args, **options)
        return _unshared(result) if isinstance(x, Tensor) and result.base is as_tensor(x).base else result

    return cast(Function, call)


def asarray(obj: Any, /, dtype: DTypeLike | None = None, *, device: Pin = None, copy: bool | None = None) -> Tensor:
    """A tensor from a tensor, an array, a number or nested lists of those. An array keeps its dtype.

    A tensor that needs no change is itself returned, unless `copy` is True. Anything else is copied, so `copy=False`
    refuses it. `device` pins the result.
    """
    copy = None if copy is None else as_flag("asarray", "copy", copy)
    target = None if dtype is None else as_dtype(dtype)
    if isinstance(obj, Tensor) and target in (None, obj.dtype) and device in (None, obj.device) and not copy:
        return obj
    if copy is False:
        raise ArgumentError(f"asarray: this {type(obj).__name__} cannot become the tensor without a copy")
    with placed(device):
        if isinstance(obj, Tensor):
            obj = as_tensor(obj)
            return _unshared(obj) if target in (None, obj.dtype) else unary.astype(obj, target)
        if isinstance(obj, Expr):
            return as_tensor(obj, target)
        if isinstance(obj, list | tuple) and _holds_tensor(obj):
            rows = [asarray(row, target) if target or isinstance(row, list | tuple) else row for row in obj]
            return stack(unify(*rows))
        if target is None or target.kind not in ("bool", "int"):
            return constant(obj, target)
        values = as_array("asarray", obj, target)
        if target.kind == "int" and values.dtype.kind in "biu" and not has_dtype(obj):
            return constant(values, target)  # Python's integers must fit
        return constant(unary.astype(values, target).numpy())


def _holds_tensor(items: list[Any] | tuple[Any, ...], depth: int = 1) -> bool:
    kinds = set(map(type, items))
    if depth > MAX_RANK:
        raise ShapeError(f"asarray: the lists nest more than {MAX_RANK} deep, which is the limit on axes")
    if any(issubclass(kind, list | tuple) for kind in kinds) and any(
        _holds_tensor(item, depth + 1) for item in items if isinstance(item, list | tuple)
    ):
        return True
    return any(issubclass(kind, Tensor | Expr) for kind in kinds)


def astype(x: TensorLike, dtype: DTypeLike, /, *, copy: bool = True, device: Pin = None) -> Tensor:
    """Converts to another dtype. Floats become integers by truncation, saturating, and NaN becomes 0.

    With `copy=False`, a tensor that has the dtype already is itself returned.
    """
    copy = as_flag("astype", "copy", copy)
    if isinstance(x, Tensor) and x.dtype == dtype:
        is_writable = not (x.dtype.is_quantized or isinstance(x.base, State | Write))
        return asarray(x, device=device, copy=(copy and is_writable) or None)
    with placed(device):
        return unary.astype(x, dtype)


def from_dlpack(x: Any, /, *, device: Pin = None, copy: bool | None = None) -> Tensor:
    """A tensor from any library's array that supports DLPack. It is a snapshot, so `copy=False` is refused."""
    if not hasattr(x, "__dlpack__"):
        raise DTypeError(f"from_dlpack: a {type(x).__name__} does not support DLPack; use asarray")
    if not isinstance(x, Tensor) and x.__dlpack_device__()[0] != DLPACK_CPU:
        x = np.from_dlpack(x, device="cpu")  # its library copies it to the host
    return asarray(x, device=device, copy=copy)


def positive(x: TensorLike, /) -> Tensor:
    """Elementwise `+x`, which is a copy."""
    return _unshared(plain(x))
