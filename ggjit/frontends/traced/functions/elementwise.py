"""NumPy's elementwise functions that are not ufuncs."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from ggjit.errors import ArgumentError
from ggjit.frontends.traced import masks
from ggjit.frontends.traced.array import TracedArray
from ggjit.frontends.traced.conversion import cast, operand, promoted, scalar, tensor_of, traced
from ggjit.frontends.traced.functions.registry import Traceable, implements
from ggjit.graph.dims import same
from ggjit.graph.ops import logic


@implements(np.where)
def where(condition: Traceable, *choices: Any) -> Any:
    if not choices:
        return np.nonzero(condition)
    if len(choices) != 2:
        raise ArgumentError("where: either both or neither of x and y should be given")
    dtype = promoted(*(operands := list(map(operand, choices))))
    # Unlike a ufunc, NumPy's `where` lets a Python int wrap round.
    tensors = [tensor_of(np.asarray(x).astype(dtype) if type(x) is int else x, dtype) for x in operands]
    return TracedArray.of(masks.elementwise(logic.where, [cast(condition.tensor, np.dtype(bool)), *tensors]))


@implements(np.select, arrays=0)
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    result = traced(default, promoted(*map(operand, [*choicelist, default])))
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        result = where(traced(condition), choice, result)
    return result


@implements(np.choose)
def choose(a: Traceable, choices: Any) -> Any:
    index, *options = np.broadcast_arrays(a, *choices)
    return np.take_along_axis(np.stack(options), np.where(index < 0, len(options), index.astype(np.intp))[None], 0)[0]


@implements(np.clip)
def clip(a: Traceable, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    if a.dtype.kind in "iu":  # a bound that the dtype cannot reach is no bound
        low = None if type(low) is int and low <= np.iinfo(a.dtype).min else low
        high = None if type(high) is int and high >= np.iinfo(a.dtype).max else high
    a = traced(a, promoted(a, *(operand(x) for x in (low, high) if x is not None)))
    a = a if low is None else np.maximum(a, low)
    return scalar(a if high is None else np.minimum(a, high))


@implements(np.round, np.around)
def rounded(a: Traceable, decimals: int = 0) -> Any:
    decimals = operator.index(decimals)
    if a.dtype.kind in "iu" and decimals >= 0:
        return a
    scale = 10.0 ** abs(decimals)
    if decimals >= 0:
        return np.rint(a * scale) / scale if decimals else np.rint(a)
    return (np.rint(a / scale) * scale).astype(a.dtype)


@implements(np.nan_to_num, gives="own")
def nan_to_num(x: Traceable, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    result = np.array(x, copy=copy or None, like=x)
    for part in {"c": [result.real, result.imag], "f": [result]}.get(x.dtype.kind, []):
        limits = np.finfo(part.dtype)
        large = np.where(part > 0, limits.max if posinf is None else posinf, limits.min if neginf is None else neginf)
        part[...] = np.where(np.isnan(part), nan, np.where(np.isinf(part), large, part))
    return scalar(result)


@implements(np.isclose, arrays=0)
def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    a, b = operand(a), operand(b) * 1.0
    close = (np.less_equal(abs(a - b), atol + rtol * abs(b)) & np.isfinite(b)) | (a == b)
    return close | (np.isnan(a) & np.isnan(b)) if equal_nan else close


@implements(np.array_equal, arrays=2)
def array_equal(a1: Traceable, a2: Traceable, equal_nan: bool = False) -> Any:
    return same(a1.shape, a2.shape) and np.all((a1 == a2) | (np.isnan(a1) & np.isnan(a2) & bool(equal_nan)))


@implements(np.angle)
def angle(z: Traceable, deg: bool = False) -> Any:
    radians = np.arctan2(z.imag, z.real)
    return radians * (180 / np.pi) if deg else radians


@implements(np.sinc)
def sinc(x: Traceable) -> Any:
    y = np.pi * x
    return scalar(np.where(y == 0, 1, np.sin(y) / y))


@implements(np.polyval, arrays=2)
def polyval(p: Traceable, x: Traceable) -> Any:
    y = np.zeros_like(x)
    for coefficient in p:
        y = y * x + coefficient
    return y


implements(np.allclose, arrays=0)(lambda a, b, *args, **kwargs: np.all(isclose(a, b, *args, **kwargs)))
implements(np.fix)(lambda x: np.trunc(x))
implements(np.isposinf)(lambda x: np.isinf(x) & (x > 0))
implements(np.isneginf)(lambda x: np.isinf(x) & (x < 0))
implements(np.isreal)(lambda x: x.imag == 0)
implements(np.iscomplex)(lambda x: x.imag != 0)
