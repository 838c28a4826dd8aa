"""NumPy's functions that read or write elements by their indices, or find those indices."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ggjit.errors import ShapeError
from ggjit.frontends.traced.array import TO_REAL, TracedArray
from ggjit.frontends.traced.conversion import cast, operand, promoted, tensor_of, traced
from ggjit.frontends.traced.functions.creation import positions
from ggjit.frontends.traced.functions.registry import Traceable, along, axis_of, implements
from ggjit.frontends.traced.functions.views import as_shape
from ggjit.frontends.traced.indexing import graph_key
from ggjit.frontends.traced.protocols import HANDLERS, name_of, unsupported
from ggjit.frontends.traced.trace import refusal, require_default
from ggjit.graph.dims import product
from ggjit.graph.ops import indexing, selection
from ggjit.graph.ops.items import with_items

_MODES = {np.add: "add", np.subtract: "add", np.multiply: "multiply", np.maximum: "max", np.minimum: "min"}


def _bounded(function: str, indices: Any, size: Any, mode: str) -> Any:
    require_default(function, "mode", mode, "raise", "wrap", "clip")
    indices = traced(indices)
    indices = indices.astype(np.intp) if indices.dtype.kind == "b" or mode != "raise" else indices
    return indices if mode == "raise" else indices % size if mode == "wrap" else np.clip(indices, 0, size - 1)


def checked(values: Any, is_valid: Any) -> Any:
    """The values, read through an index that is out of range unless a scalar is true. The call then fails."""
    return np.take(values[None], np.where(is_valid, 0, 1), 0)


@implements(np.take)
def take(a: Traceable, indices: Any, axis: Any = None, *, mode: str = "raise") -> Any:
    a, axis = along(a, axis)
    return TracedArray.result(
        indexing.take(a.tensor, _bounded("numpy.take", indices, a.shape[axis], mode).tensor, axis)
    )


def _key_along(arr: Traceable, indices: Traceable, axis: int) -> tuple[Any, ...]:
    if indices.ndim != arr.ndim:
        raise ShapeError(f"the indices of shape {indices.shape} and the array of shape {arr.shape} differ in rank")
    others = [positions(size)[(..., *[None] * (arr.ndim - 1 - each))] for each, size in enumerate(arr.shape)]
    return *others[:axis], indices, *others[axis + 1 :]


@implements(np.take_along_axis, arrays=2)
def take_along_axis(arr: Traceable, indices: Traceable, axis: Any = -1) -> Any:
    arr, axis = along(arr, axis)
    return arr[_key_along(arr, indices, axis)]


@implements(np.put_along_axis, arrays=2)
def put_along_axis(arr: Traceable, indices: Traceable, values: Any, axis: Any) -> None:
    if axis is None:
        arr.flat[indices] = values
    else:
        arr[_key_along(arr, indices, axis_of(arr, axis))] = values


def _cycled(values: Any, dtype: Any, count: Any) -> Any:
    values = traced(values, dtype).ravel()
    return values if values.size == 1 else values[positions(count) % values.size]


@implements(np.put)
def put(a: Traceable, ind: Any, v: Any, mode: str = "raise") -> None:
    indices = _bounded("numpy.put", ind, a.size, mode).ravel()
    a.flat[indices] = _cycled(v, a.dtype, indices.size)


@implements(np.putmask, arrays=2)
def putmask(a: Traceable, mask: Traceable, values: Any) -> None:
    a.flat[:] = np.where(mask.ravel(), _cycled(values, a.dtype, a.size), a.ravel())


def _at(ufunc: np.ufunc, a: Any, key: Any, b: Any = None) -> None:
    """`np.add.at` and its kin, which apply each of several equal indices."""
    if not isinstance(a, TracedArray):
        raise refusal(TO_REAL)
    if ufunc not in _MODES:
        raise unsupported(f"{name_of(ufunc)}.at")
    dtype = promoted(a, b := operand(b))
    if dtype.kind != a.dtype.kind and not (
        dtype.kind in "iu" and a.dtype.kind in "iu" and ufunc in (np.add, np.subtract)
    ):
        raise unsupported(f"{name_of(ufunc)}.at of {dtype} values in an array of {a.dtype}")
    values = cast(tensor_of(b, dtype), a.dtype)
    a.write(with_items(a.tensor, graph_key(key), -values if ufunc is np.subtract else values, _MODES[ufunc]))


HANDLERS["at"] = _at

implements(np.nonzero)(lambda a: tuple(map(TracedArray.of, selection.nonzero(a.tensor))))
implements(np.flatnonzero)(lambda a: TracedArray.of(selection.positions_of("flatnonzero", a.tensor)))
implements(np.argwhere, gives="unordered")(lambda a: np.stack(np.nonzero(a), 1))
implements(np.extract, arrays=2)(lambda condition, arr: arr.ravel()[condition.ravel().astype(bool)])


@implements(np.compress, arrays=2)
def compress(condition: Traceable, a: Traceable, axis: Any = None) -> Any:
    return take(a, np.flatnonzero(condition), axis)


@implements(np.unravel_index)
def unravel_index(indices: Traceable, shape: Any) -> Any:
    sizes, indices = as_shape(shape), indices.astype(np.intp)
    indices = checked(indices, ((indices >= 0) & (indices < product(sizes))).all())
    return tuple(indices // product(sizes[axis + 1 :]) % size for axis, size in enumerate(sizes))


@implements(np.ravel_multi_index, arrays=0)
def ravel_multi_index(multi_index: Any, dims: Any, mode: str = "raise") -> Any:
    flat, is_valid = traced(0), traced(True)
    for index, size in zip(multi_index, as_shape(dims), strict=True):
        index = _bounded("numpy.ravel_multi_index", index, size, mode).astype(np.intp)
        flat, is_valid = flat * size + index, is_valid & ((index >= 0) & (index < size)).all()
    return checked(flat, is_valid)


@implements(np.apply_along_axis, arrays=0, gives="unordered")
def apply_along_axis(func1d: Callable[..., Any], axis: int, arr: Any, *args: Any, **kwargs: Any) -> Any:
    rows = np.moveaxis(arr, axis := axis_of(arr := traced(arr), axis), -1)
    results = [traced(func1d(rows[index], *args, **kwargs)) for index in np.ndindex(rows.shape[:-1])]
    first = results[0]
    joined = np.stack(results, dtype=first.dtype, casting="unsafe").reshape((*rows.shape[:-1], *first.shape))
    return np.moveaxis(joined, range(rows.ndim - 1, joined.ndim), range(axis, axis + first.ndim))
