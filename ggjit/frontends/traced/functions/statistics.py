"""NumPy's means, variances, quantiles and correlations."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ggjit.errors import ArgumentError, ShapeError
from ggjit.frontends.traced import masks
from ggjit.frontends.traced.array import TracedArray
from ggjit.frontends.traced.conversion import numpy_dtype, scalar, traced
from ggjit.frontends.traced.functions.registry import Traceable, axes_of, implements
from ggjit.frontends.traced.numbers import pinned
from ggjit.frontends.traced.trace import require_default
from ggjit.graph.dims import product, same


def _count(a: Traceable, axis: Any, keepdims: bool, where: Any) -> Any:
    """How many elements each result sums."""
    if where is not True:
        return np.broadcast_to(traced(where), a.shape).sum(axis, keepdims=keepdims)
    axes = axes_of(a, axis)
    if 0 in axes and (selection := masks.padded(a.tensor, a.tensor.dtype.dtype.type(0))) is not None:
        return TracedArray.of(selection.mask).sum() * product(a.shape[each] for each in axes if each)
    return product(a.shape[each] for each in axes)


def _dtypes(a: Traceable, dtype: Any) -> tuple[np.dtype[Any], np.dtype[Any]]:
    """The dtype that a mean is summed in, and the one that it has."""
    result = numpy_dtype(dtype) if dtype is not None else np.dtype(float) if a.dtype.kind in "biu" else a.dtype
    return np.dtype("float32") if result.kind in "fV" and result.itemsize == 2 else result, result


@implements(np.mean)
def mean(a: Traceable, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, where: Any = True) -> Any:
    summed, result = _dtypes(a, dtype)
    return (a.sum(axis, summed, keepdims=keepdims, where=where) / _count(a, axis, keepdims, where)).astype(result)


@implements(np.var)
def var(
    a: Traceable,
    axis: Any = None,
    dtype: Any = None,
    *,
    ddof: Any = 0,
    keepdims: bool = False,
    where: Any = True,
    correction: Any = None,
) -> Any:
    summed, result = _dtypes(a, dtype)
    deviation = a - mean(a, axis, summed, keepdims=True, where=where)
    squares = deviation.real**2 + deviation.imag**2 if deviation.dtype.kind == "c" else deviation * deviation
    freedom = _count(a, axis, keepdims, where) - (ddof if correction is None else correction)
    freedom = max(freedom, 0) if type(freedom) in (int, float) else np.maximum(traced(freedom), 0)
    return (squares.sum(axis, keepdims=keepdims, where=where) / freedom).astype(np.zeros(0, result).real.dtype)


def _std(a: Traceable, *args: Any, **kwargs: Any) -> Any:
    return np.sqrt(np.var(a, *args, **kwargs))


def _ignoring_nan(function: Callable[..., Any]) -> Any:
    return lambda a, *args, where=True, **kwargs: function(a, *args, where=~np.isnan(a) & where, **kwargs)


implements(np.std)(_std)
implements(np.nanmean)(_ignoring_nan(np.mean))
implements(np.nanvar)(_ignoring_nan(np.var))
implements(np.nanstd)(_ignoring_nan(np.std))


@implements(np.average)
def average(a: Traceable, axis: Any = None, weights: Any = None, *, keepdims: bool = False) -> Any:
    if weights is None:
        return mean(a, axis, keepdims=keepdims)
    weights = traced(weights)
    dtype = np.result_type(a.dtype, weights.dtype, *["float64"] * (a.dtype.kind in "biu"))
    if not same(weights.shape, a.shape):
        axes = axes_of(a, axis)
        if axis is None or not same(weights.shape, tuple(a.shape[each] for each in axes)):
            raise ShapeError(f"average: weights of shape {weights.shape} do not match axis {axis} of shape {a.shape}")
        weights = weights.transpose(np.argsort(axes)).reshape([n if i in axes else 1 for i, n in enumerate(a.shape)])
    weights = weights.astype(dtype)
    return (a * weights).sum(axis, keepdims=keepdims) / weights.sum(axis, keepdims=keepdims)


def _of_sorted_rows(statistic: Callable[..., Any], a: Traceable, axis: Any, keepdims: bool, skips_nan: bool) -> Any:
    """A statistic of the values along some axes. It gets them sorted along the last axis, and how many count."""
    axes = axes_of(a, axis)
    kept = [size for each, size in enumerate(a.shape) if each not in axes]
    count = product(a.shape[each] for each in axes)
    rows = np.sort(np.moveaxis(a, axes, range(len(kept), a.ndim)).reshape((*kept, count)))
    result = statistic(rows, (~np.isnan(rows)).sum(-1) if skips_nan else traced(count))
    if a.dtype.kind == "f" and not skips_nan:
        result = np.where(np.isnan(rows[..., -1]), np.nan, result)
    return scalar(np.expand_dims(result, [each - a.ndim for each in axes]) if keepdims else result)


def _at(rows: Traceable, index: Traceable) -> Any:
    """An element of each row. The index broadcasts against the other axes, and may have more of its own."""
    return rows[(*np.indices(rows.shape[:-1], sparse=True), index)] if index.ndim else rows[..., index]


def _median(skips_nan: bool) -> Any:
    def middle(rows: Any, count: Any) -> Any:
        return mean(np.stack([_at(rows, (count - 1) // 2), _at(rows, count // 2)]), 0)

    return lambda a, axis=None, *, keepdims=False: _of_sorted_rows(middle, a, axis, keepdims, skips_nan)


def _quantiles(scale: int, skips_nan: bool) -> Any:
    def quantile(a: Traceable, q: Any, axis: Any = None, *, method: str = "linear", keepdims: bool = False) -> Any:
        require_default("numpy.quantile", "method", method, "linear")
        shares = np.asarray(q := pinned(q)) / scale
        if not ((shares >= 0) & (shares <= 1)).all():
            raise ArgumentError(f"quantiles must be in the range [0, {scale}]")
        dtype = (np.quantile if scale == 1 else np.percentile)(np.zeros(2, a.dtype), q).dtype

        def interpolated(rows: Any, count: Any) -> Any:
            place = (count - 1) * shares.reshape((*shares.shape, *[1] * (rows.ndim - 1)))
            below = np.floor(place).astype(np.intp)
            low, high, weight = _at(rows, below), _at(rows, np.minimum(below + 1, count - 1)), place - below
            gap = high - low
            return np.where(weight >= 0.5, high - gap * (1 - weight), low + gap * weight).astype(dtype)

        return _of_sorted_rows(interpolated, a, axis, keepdims, skips_nan)

    return quantile


for _prefix in ("", "nan"):
    implements(getattr(np, f"{_prefix}median"), gives="unordered")(_median(bool(_prefix)))
    implements(getattr(np, f"{_prefix}quantile"), gives="unordered")(_quantiles(1, bool(_prefix)))
    implements(getattr(np, f"{_prefix}percentile"), gives="unordered")(_quantiles(100, bool(_prefix)))


@implements(np.cov, gives="unordered")
def cov(
    m: Traceable, y: Any = None, rowvar: bool = True, bias: bool = False, ddof: Any = None, *, dtype: Any = None
) -> Any:
    parts = [m] if y is None else [m, traced(y)]
    if any(x.ndim > 2 for x in parts):
        raise ShapeError("cov: an array has more than two axes")
    dtype = np.result_type(*(x.dtype for x in parts), np.float64) if dtype is None else dtype
    rows = [np.atleast_2d(x if rowvar else x.T).astype(dtype) for x in parts]
    variables = rows[0] if y is None else np.concatenate(rows)
    centred = variables - variables.mean(1, keepdims=True)
    freedom = variables.shape[1] - ((not bias) if ddof is None else ddof)
    return (centred @ centred.T.conj() * (1 / freedom if freedom > 0 else math.inf)).squeeze()


@implements(np.corrcoef, gives="unordered")
def corrcoef(x: Traceable, y: Any = None, rowvar: bool = True, *, dtype: Any = None) -> Any:
    covariance = cov(x, y, rowvar, dtype=dtype)
    if not covariance.ndim:
        return covariance / covariance
    deviation = np.sqrt(np.diagonal(covariance).real)
    correlation = covariance / deviation[:, None] / deviation
    correlation.real = np.clip(correlation.real, -1, 1)
    return correlation
