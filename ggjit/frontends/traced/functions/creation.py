"""NumPy's functions that make, copy and convert arrays. `np.zeros` and its kin come here if given `like=`."""

from __future__ import annotations

import operator
from functools import partial
from typing import Any

import numpy as np

from ggjit.errors import DTypeError
from ggjit.frontends.traced import masks
from ggjit.frontends.traced.array import TracedArray
from ggjit.frontends.traced.conversion import (
    cast,
    is_ordered,
    is_weak,
    numpy_dtype,
    operand,
    promoted,
    tensor_of,
    traced,
)
from ggjit.frontends.traced.functions.registry import Traceable, implements
from ggjit.frontends.traced.functions.views import as_shape
from ggjit.frontends.traced.indexing import detached
from ggjit.frontends.traced.ufuncs import stored
from ggjit.graph.ops import creation
from ggjit.graph.ops.views import broadcast_to
from ggjit.graph.tensor import Tensor

makes = partial(implements, gives="own")


def _new(tensor: Tensor, order: str | None, like: Any = None) -> Any:
    if order == "F":
        return TracedArray.of(tensor.T).T
    return TracedArray.of(tensor, order == "C" or is_ordered(like))


@makes(np.full, arrays=0)
def full(shape: Any, fill_value: Any, dtype: Any = None, order: str = "C", *, device: Any = None) -> Any:
    fill = tensor_of(fill_value, None if dtype is None else numpy_dtype(dtype))
    return _new(broadcast_to(fill, as_shape(shape)), order)


@makes(np.full_like)
def full_like(
    a: Traceable, fill_value: Any, dtype: Any = None, order: str = "K", subok: bool = True, shape: Any = None
) -> Any:
    filled = full(a.shape if shape is None else shape, fill_value, a.dtype if dtype is None else dtype)
    return _new(filled.tensor, order, a if filled.ndim == a.ndim else None)


def _filled_with(value: int, functions: list[Any], like: list[Any]) -> None:
    @makes(*functions, arrays=0)
    def filled(shape: Any, dtype: Any = None, order: str = "C", *, device: Any = None) -> Any:
        return full(shape, value, float if dtype is None else dtype, order)

    @makes(*like)
    def filled_like(
        a: Traceable, dtype: Any = None, order: str = "K", subok: bool = True, shape: Any = None, *, device: Any = None
    ) -> Any:
        return full_like(a, value, dtype, order, subok, shape)


_filled_with(0, [np.zeros, np.empty], [np.zeros_like, np.empty_like])
_filled_with(1, [np.ones], [np.ones_like])


def _as_real(function: Any) -> Any:
    """For a function whose values depend on no array, so that NumPy can make them now."""
    return lambda *args, **kwargs: TracedArray.of(tensor_of(function(*args, **kwargs)))


for _function in (np.arange, np.eye, np.identity, np.tri):
    makes(_function, arrays=0)(_as_real(_function))


def positions(size: Any) -> Any:
    """`np.arange(size)`, with no constant in memory."""
    return TracedArray.of(creation.arange(size))


@makes(np.copy)
def copy(a: Traceable, order: str = "K", subok: bool = False) -> Any:
    return _new(detached(a.tensor), order, a)


@makes(np.ndarray.astype)
def astype(
    x: Traceable, dtype: Any, order: str = "K", casting: Any = "unsafe", subok: bool = True, copy: Any = True
) -> Any:
    if not np.can_cast(x.dtype, dtype := numpy_dtype(dtype), casting):
        raise DTypeError(f"Cannot cast array data from {x.dtype} to {dtype} according to the rule {casting!r}")
    if dtype == x.dtype and not copy and order == "K":
        return x
    result = _new(detached(masks.elementwise(partial(cast, dtype=dtype), [x.tensor])), order, x)
    result.is_scalar = x.is_scalar
    return result


makes(np.astype)(lambda x, dtype, *, copy=True, device=None: astype(x, dtype, copy=copy))


@makes(np.array, arrays=0)
def array(object: Any, dtype: Any = None, *, copy: Any = True, order: Any = "K", ndmin: int = 0) -> Any:
    result = traced(object, dtype)
    is_laid_out = order in (None, "K", "A") or result.flags[order]
    if copy or result.is_scalar or not is_laid_out or isinstance(object, list | tuple):
        result = _new(detached(result.tensor), order, result)
    return result[(*[None] * (ndmin - result.ndim), ...)] if ndmin > result.ndim else result


@makes(np.asarray, np.asanyarray, arrays=0)
def asarray(a: Any, dtype: Any = None, order: Any = None, *, device: Any = None, copy: Any = None) -> Any:
    return array(a, dtype, copy=copy, order=order)


makes(np.ascontiguousarray, arrays=0)(lambda a, dtype=None: array(a, dtype, copy=None, order="C", ndmin=1))


@makes(np.copyto, arrays=0)
def copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    source = operand(src)
    dtype = promoted(dst, source) if is_weak(source) and isinstance(dst, TracedArray) else None
    stored(tensor_of(source, dtype), dst, casting, where)


@implements(np.linspace, arrays=0, gives="unordered")
def linspace(
    start: Any, stop: Any, num: int = 50, endpoint: bool = True, retstep: bool = False, dtype: Any = None
) -> Any:
    computed = promoted(operand(start), operand(stop), 1.0)
    start, stop, num = traced(start, computed), traced(stop, computed), operator.index(num)
    steps = num - bool(endpoint)
    step = (stop - start) / max(steps, 1)
    index = positions(num).reshape(num, *[1] * step.ndim)
    points = index.astype(computed) * step + start
    points = np.where(index == steps, stop, points) if steps > 0 else points
    if dtype is not None:
        points = (np.floor(points) if numpy_dtype(dtype).kind in "iu" else points).astype(dtype)
    return (points, step if steps > 0 else np.nan) if retstep else points


@implements(np.logspace, arrays=0, gives="unordered")
def logspace(start: Any, stop: Any, num: int = 50, endpoint: bool = True, base: float = 10.0) -> Any:
    return float(base) ** linspace(start, stop, num, endpoint)


def _of_the_shape_alone(function: Any) -> Any:
    return lambda arr, *args, **kwargs: function(np.broadcast_to(0, arr.shape), *args, **kwargs)


for _indices in (np.diag_indices_from, np.tril_indices_from, np.triu_indices_from):
    makes(_indices)(_of_the_shape_alone(_indices))
