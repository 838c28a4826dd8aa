"""NumPy's functions that build an array from the parts of others."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np

from ggjit.errors import DTypeError, ShapeError
from ggjit.frontends.traced.array import TracedArray
from ggjit.frontends.traced.conversion import cast, numpy_dtype, tensor_of, traced
from ggjit.frontends.traced.functions.creation import positions
from ggjit.frontends.traced.functions.registry import Traceable, along, at, axis_of, implements
from ggjit.frontends.traced.functions.views import as_shape
from ggjit.frontends.traced.protocols import holds_traced
from ggjit.frontends.traced.trace import require_default
from ggjit.graph.dims import product, same
from ggjit.graph.ops import arranging
from ggjit.graph.ops.diagonals import diagonal
from ggjit.graph.ops.indexing import concat
from ggjit.graph.ops.padding import pad as padded
from ggjit.graph.ops.selection import repeat_each

joins = partial(implements, arrays=0)


@joins(np.concatenate)
def concatenate(arrays: Iterable[Any], axis: Any = 0, *, dtype: Any = None, casting: Any = "same_kind") -> Any:
    parts = list(map(traced, arrays))
    dtype = np.result_type(*(x.dtype for x in parts)) if dtype is None else numpy_dtype(dtype)
    if not all(np.can_cast(x.dtype, dtype, casting) for x in parts):
        raise DTypeError(f"concatenate: cannot cast all the arrays to {dtype} according to the rule {casting!r}")
    return TracedArray.of(
        concat([cast(x.tensor, dtype) for x in parts], None if axis is None else axis_of(parts[0], axis))
    )


@joins(np.stack)
def stack(arrays: Iterable[Any], axis: int = 0, **options: Any) -> Any:
    parts = list(map(traced, arrays))
    if not all(same(x.shape, parts[0].shape) for x in parts):
        raise ShapeError("stack: all input arrays must have the same shape")
    return concatenate([np.expand_dims(x, axis) for x in parts], axis, **options)


@joins(np.hstack)
def hstack(tup: Iterable[Any], **options: Any) -> Any:
    parts = [np.atleast_1d(traced(x)) for x in tup]
    return concatenate(parts, int(parts[0].ndim > 1), **options)


joins(np.vstack)(lambda tup, **options: concatenate([np.atleast_2d(traced(x)) for x in tup], **options))
joins(np.dstack)(lambda tup: concatenate([np.atleast_3d(traced(x)) for x in tup], 2))
joins(np.column_stack)(lambda tup: concatenate([x if x.ndim > 1 else x.reshape(-1, 1) for x in map(traced, tup)], 1))
joins(np.append)(lambda arr, values, axis=None: concatenate([arr, values], axis))


@joins(np.block, gives="unordered")
def block(arrays: Any) -> Any:
    def depth(value: Any) -> int:
        return 1 + depth(value[0]) if isinstance(value, list) else 0

    def rank(value: Any) -> int:
        return max(map(rank, value)) if isinstance(value, list) else int(np.ndim(value))

    def joined(value: Any) -> Any:
        if isinstance(value, list):
            return concatenate(map(joined, value), -depth(value))
        return traced(value)[(*[None] * (ndim - np.ndim(value)), ...)]

    ndim = max(depth(arrays), rank(arrays))
    return joined(arrays)


implements(np.tile)(lambda A, reps: TracedArray.of(arranging.tile(A.tensor, as_shape(reps))))


@implements(np.repeat)
def repeat(a: Traceable, repeats: Any, axis: Any = None) -> Any:
    a, axis = along(a, axis)
    if holds_traced(repeats) and not np.isscalar(repeats):
        return TracedArray.of(repeat_each(a.tensor, tensor_of(repeats), axis))
    if np.ndim(repeats):
        return np.take(a, np.repeat(np.arange(a.shape[axis]), repeats), axis)
    before, size, after = a.shape[:axis], a.shape[axis], a.shape[axis + 1 :]
    copies = np.broadcast_to(np.expand_dims(a, axis + 1), (*before, size, count := operator.index(repeats), *after))
    return copies.reshape((*before, size * count, *after))


@implements(np.resize)
def resize(a: Traceable, new_shape: Any) -> Any:
    shape: Any = as_shape(new_shape)
    return a.ravel()[positions(product(shape)) % a.size].reshape(shape) if a.size else np.zeros_like(a, shape=shape)


@implements(np.roll)
def roll(a: Traceable, shift: Any, axis: Any = None) -> Any:
    if axis is None:
        return roll(a.ravel(), shift, 0).reshape(a.shape)
    if isinstance(shift, TracedArray) and not shift.ndim:
        size = a.shape[axis]
        return np.take(a, (positions(size) - shift.astype(np.intp)) % size, axis)
    for count, each in np.broadcast(np.array(as_shape(shift)), axis):
        each = axis_of(a, each)
        if cut := -int(count) % (a.shape[each] or 1):
            a = concatenate([a[at(each, slice(cut, None))], a[at(each, slice(cut))]], each)
    return a


@implements(np.pad)
def pad(array: Traceable, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Any:
    require_default("numpy.pad", "mode", mode, "constant", "empty", "edge", "reflect", "symmetric", "wrap")
    widths = np.broadcast_to(pad_width, (array.ndim, 2)).tolist()
    if any(type(width) is not int or width < 0 for pair in widths for width in pair):
        raise ShapeError(f"pad: the widths must be integers that are not negative, not {pad_width!r}")
    if mode in ("constant", "empty") and type(constant_values) is int and not constant_values:
        return TracedArray.of(padded(array.tensor, widths))
    values = np.broadcast_to(traced(constant_values, array.dtype), (array.ndim, 2))
    for axis, (before, after) in enumerate(widths):
        if mode == "constant":
            shapes = [(*array.shape[:axis], n, *array.shape[axis + 1 :]) for n in (before, after)]
            first, last = map(np.broadcast_to, values[axis], shapes)
        else:
            index = np.pad(np.arange(size := array.shape[axis]), (before, after), mode)  # type: ignore[call-overload]
            first, last = (_picked(array, part, axis) for part in (index[:before], index[before + size :]))
        array = concatenate([part for part in (first, array, last) if part is array or part.shape[axis]], axis)
    return array


def _picked(array: Any, index: Any, axis: int) -> Any:
    """`take`, as a view if the indices are evenly spaced."""
    steps = set(np.diff(index).tolist()) or {1}
    if len(steps) > 1 or not len(index):
        return np.take(array, index, axis)
    if steps == {0}:
        shape = (*array.shape[:axis], len(index), *array.shape[axis + 1 :])
        return np.broadcast_to(array[at(axis, slice(index[0], index[0] + 1))], shape)
    return array[at(axis, slice(index[0], None, steps.pop()))][at(axis, slice(len(index)))]


@implements(np.delete, gives="unordered")
def delete(arr: Traceable, obj: Any, axis: Any = None) -> Any:
    arr, axis = along(arr, axis)
    return _picked(arr, np.delete(np.arange(arr.shape[axis]), obj), axis)


@implements(np.insert, gives="unordered")
def insert(arr: Traceable, obj: Any, values: Any, axis: Any = None) -> Any:
    arr, axis = along(arr, axis)
    new = np.array(values, arr.dtype, ndmin=arr.ndim, like=arr)
    new = np.moveaxis(new, 0, axis) if not isinstance(obj, slice) and not np.ndim(obj) else new
    size = arr.shape[axis]
    count = np.size(np.arange(size)[obj] if isinstance(obj, slice) else obj)
    count = new.shape[axis] if count == 1 else count
    new = np.broadcast_to(new, (*arr.shape[:axis], count, *arr.shape[axis + 1 :]))
    return np.take(concatenate([arr, new], axis), np.insert(np.arange(size), obj, size + np.arange(count)), axis)


@joins(np.meshgrid, gives="own")
def meshgrid(*xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> Any:
    require_default("numpy.meshgrid", "indexing", indexing, "xy", "ij")
    axes = [1, 0, *range(2, len(xi))] if indexing == "xy" and len(xi) > 1 else range(len(xi))
    grids: Any = [
        traced(x).reshape([-1 if n == axis else 1 for n in range(len(xi))]) for x, axis in zip(xi, axes, strict=True)
    ]
    grids = grids if sparse else np.broadcast_arrays(*grids)
    return tuple(grid.copy() if copy else grid for grid in grids)


def _triangle(function: Any) -> Any:
    def triangle(m: Traceable, k: int = 0) -> Any:
        matrices: Any = np.broadcast_to(m, m.shape * 2) if m.ndim == 1 else m
        return TracedArray.of(function(matrices.tensor, operator.index(k)))

    return triangle


implements(np.triu)(_triangle(arranging.triu))
implements(np.tril)(_triangle(arranging.tril))


@implements(np.diag, gives="own")
def diag(v: Traceable, k: int = 0) -> Any:
    if v.ndim == 2:
        return np.diagonal(v, k)
    if v.ndim != 1:
        raise ShapeError("diag: the input must have one or two axes")
    square: Any = np.zeros_like(v, shape=(v.size + abs(operator.index(k)),) * 2)
    square.write(v.tensor, partial(diagonal, offset=k))
    return square


@implements(np.fill_diagonal, gives="own")
def fill_diagonal(a: Traceable, val: Any) -> None:
    require_default("numpy.fill_diagonal", "a.ndim", a.ndim, 2)
    values = traced(val, a.dtype).ravel()
    values = values if values.size == 1 else values[np.arange(min(a.shape)) % values.size]
    a.write(values.tensor, diagonal)


@implements(np.kron, arrays=2)
def kron(a: Traceable, b: Traceable) -> Any:
    left, right = (1,) * (b.ndim - a.ndim) + a.shape, (1,) * (a.ndim - b.ndim) + b.shape
    spread = a.reshape([n for size in left for n in (size, 1)]) * b.reshape([n for size in right for n in (1, size)])
    return spread.reshape(list(map(operator.mul, left, right)))
