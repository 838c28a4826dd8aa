"""NumPy's sums, extremes and running totals, and the `reduce` and `accumulate` methods of its ufuncs."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ggjit.errors import ArgumentError
from ggjit.frontends.traced import masks
from ggjit.frontends.traced.array import TracedArray
from ggjit.frontends.traced.conversion import cast, numpy_dtype, tensor_of, traced
from ggjit.frontends.traced.functions.gathering import checked
from ggjit.frontends.traced.functions.registry import Traceable, along, at, axes_of, axis_of, implements
from ggjit.frontends.traced.protocols import HANDLERS, name_of, unsupported
from ggjit.frontends.traced.ufuncs import stored
from ggjit.graph.dims import product, upper
from ggjit.graph.ops import reductions
from ggjit.graph.ops.sorting import cumsum
from ggjit.graph.tensor import Tensor

_REDUCTIONS: dict[np.ufunc, Callable[..., Tensor]] = {
    np.add: reductions.sum,
    np.multiply: reductions.prod,
    np.maximum: reductions.max,
    np.minimum: reductions.min,
    np.logical_and: reductions.all,
    np.logical_or: reductions.any,
}
_SCANS: dict[np.ufunc, Callable[..., Tensor]] = {np.add: cumsum, np.multiply: reductions.cumulative_prod}
_ASSOCIATIVE = {*_REDUCTIONS, np.fmax, np.fmin, np.logaddexp, np.logical_xor, np.hypot}
_ASSOCIATIVE |= {np.bitwise_and, np.bitwise_or, np.bitwise_xor}


def _dtype_for(ufunc: np.ufunc, x: TracedArray, dtype: Any) -> np.dtype[Any]:
    if ufunc not in _ASSOCIATIVE:
        raise unsupported(f"a reduction by {name_of(ufunc)}")
    if dtype is not None:
        return numpy_dtype(dtype)
    return ufunc.resolve_dtypes((None, x.dtype, None), reduction=True, casting="unsafe")[0]


def reduce(
    ufunc: np.ufunc,
    a: Traceable,
    axis: Any = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    dtype = _dtype_for(ufunc, a, dtype)
    axes = axes_of(a, None if not a.ndim and axis in (0, -1) else axis)
    neutral = ufunc.identity if initial is None or ufunc in _SCANS else initial
    if where is not True:
        if neutral is None:
            raise ArgumentError(f"{ufunc.__name__} has no identity, so a reduction with where= needs initial=")
        a = np.where(where, a.astype(dtype), np.asarray(neutral).astype(dtype))
    if initial is not None and not upper(product(a.shape[each] for each in axes)):
        return np.full_like(reduce(np.add, a, axes, keepdims=keepdims), initial, dtype)[()]
    if ufunc in _REDUCTIONS:
        result = TracedArray.result(_reduced(ufunc, a.tensor, axes, dtype, bool(keepdims)), a.is_ordered)
    else:
        result = _folded(ufunc, a.astype(dtype), axes, keepdims)
    return result if initial is None else ufunc(result, traced(initial, dtype))


def _reduced(ufunc: np.ufunc, x: Tensor, axes: tuple[int, ...], dtype: np.dtype[Any], keepdims: bool) -> Tensor:
    if ufunc.identity is not None and 0 in axes:
        selection = masks.padded(x, tensor_of(np.asarray(ufunc.identity, x.dtype.dtype)))
        x = x if selection is None else selection.rows
    is_widened_anyway = x.dtype.kind in ("bool", "int") and dtype.kind in "iu"
    return cast(_REDUCTIONS[ufunc](x if is_widened_anyway else cast(x, dtype), axes, keepdims=keepdims), dtype)


def _folded(ufunc: np.ufunc, x: Any, axes: tuple[int, ...], keepdims: bool) -> Any:
    """A reduction that has no op, by halving each axis again and again."""
    for axis in axes:
        if not x.shape[axis]:
            raise unsupported(f"a reduction of no elements by {name_of(ufunc)}")
        while half := x.shape[axis] // 2:
            pairs = ufunc(x[at(axis, slice(half))], x[at(axis, slice(half, 2 * half))])
            x = np.concatenate([pairs, x[at(axis, slice(-1, None))]], axis) if x.shape[axis] % 2 else pairs
    return (x if keepdims else np.squeeze(x, axes))[()]


def accumulate(ufunc: np.ufunc, a: Traceable, axis: Any = None, dtype: Any = None) -> Any:
    a, axis = along(a, axis)
    a = a.astype(_dtype_for(ufunc, a, dtype))
    if ufunc in _SCANS:
        return TracedArray.of(cast(_SCANS[ufunc](a.tensor, axis=axis), a.dtype), a.is_ordered)
    reach = 1
    while reach < a.shape[axis]:  # each pass doubles the stretch that an element sums up
        later = ufunc(a[at(axis, slice(-reach))], a[at(axis, slice(reach, None))])
        a, reach = np.concatenate([a[at(axis, slice(reach))], later], axis), 2 * reach
    return a


def _method(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(ufunc: np.ufunc, array: Any, axis: Any = 0, out: Any = None, **options: Any) -> Any:
        result = function(ufunc, traced(array), axis, **options)
        return result if out is None else stored(result.tensor, out[0], "unsafe")

    return call


HANDLERS.update(reduce=_method(reduce), accumulate=_method(accumulate))


def _reduction(ufunc: np.ufunc) -> Any:
    def function(
        a: Traceable,
        axis: Any = None,
        dtype: Any = None,
        *,
        keepdims: Any = False,
        initial: Any = None,
        where: Any = True,
    ) -> Any:
        return reduce(ufunc, a, axis, dtype, keepdims=keepdims, initial=initial, where=where)

    return function


def _without_nan(function: Callable[..., Any], neutral: float) -> Any:
    return lambda a, *args, **kwargs: function(
        np.where(np.isnan(a), neutral, a) if a.dtype.kind in "fc" else a, *args, **kwargs
    )


def _extreme_without_nan(function: Callable[..., Any], neutral: float) -> Any:
    def extreme(a: Traceable, axis: Any = None, *, keepdims: bool = False) -> Any:
        found = _without_nan(function, neutral)(a, axis, keepdims=keepdims)
        return np.where(np.isnan(a).all(axis, keepdims=keepdims), np.nan, found)[()] if a.dtype.kind == "f" else found

    return extreme


def _position(find: Callable[..., Tensor]) -> Any:
    def function(a: Traceable, axis: Any = None, *, keepdims: bool = False) -> Any:
        return TracedArray.result(find(a.tensor, None if axis is None else axis_of(a, axis), keepdims=bool(keepdims)))

    return function


def _position_without_nan(find: Callable[..., Any], neutral: float) -> Any:
    def function(a: Traceable, axis: Any = None, *, keepdims: bool = False) -> Any:
        found = _without_nan(find, neutral)(a, axis, keepdims=keepdims)
        return checked(found, ~np.isnan(a).all(axis).any())

    return function


def _cumulative(ufunc: np.ufunc) -> Any:
    def function(x: Traceable, *, axis: Any = None, dtype: Any = None, include_initial: bool = False) -> Any:
        if axis is None and x.ndim > 1:
            raise ArgumentError("For arrays which have more than one dimension the axis argument is required.")
        totals = accumulate(ufunc, x, axis, dtype)
        widths = [(int(each == axis_of(totals, axis or 0)), 0) for each in range(totals.ndim)]
        return np.pad(totals, widths, constant_values=ufunc.identity) if include_initial else totals

    return function


implements(np.sum)(_reduction(np.add))
implements(np.prod)(_reduction(np.multiply))
implements(np.max, np.amax)(_reduction(np.maximum))
implements(np.min, np.amin)(_reduction(np.minimum))
implements(np.all)(_reduction(np.logical_and))
implements(np.any)(_reduction(np.logical_or))
implements(np.argmax)(_position(reductions.argmax))
implements(np.argmin)(_position(reductions.argmin))
implements(np.cumsum)(partial(accumulate, np.add))
implements(np.cumprod)(partial(accumulate, np.multiply))
implements(np.cumulative_sum)(_cumulative(np.add))
implements(np.cumulative_prod)(_cumulative(np.multiply))
implements(np.nansum)(_without_nan(np.sum, 0))
implements(np.nanprod)(_without_nan(np.prod, 1))
implements(np.nancumsum)(_without_nan(np.cumsum, 0))
implements(np.nancumprod)(_without_nan(np.cumprod, 1))
implements(np.nanmax)(_extreme_without_nan(np.max, -np.inf))
implements(np.nanmin)(_extreme_without_nan(np.min, np.inf))
implements(np.nanargmax)(_position_without_nan(np.argmax, -np.inf))
implements(np.nanargmin)(_position_without_nan(np.argmin, np.inf))
implements(np.ptp)(
    lambda a, axis=None, *, keepdims=False: a.max(axis, keepdims=keepdims) - a.min(axis, keepdims=keepdims)
)
implements(np.count_nonzero)(lambda a, axis=None, *, keepdims=False: a.astype(bool).sum(axis, keepdims=keepdims))
