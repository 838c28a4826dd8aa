"""NumPy's functions that give views, and those that read only shapes and dtypes."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.lib.stride_tricks import sliding_window_view

from ggjit.errors import ArgumentError, ShapeError
from ggjit.frontends.traced.array import TracedArray
from ggjit.frontends.traced.conversion import traced
from ggjit.frontends.traced.functions.registry import Traceable, at, axes_of, axis_of, implements
from ggjit.frontends.traced.numbers import value_of
from ggjit.frontends.traced.storage import ComplexPart
from ggjit.frontends.traced.trace import require_default
from ggjit.graph.dims import Expr, Shape, same
from ggjit.graph.ops import diagonals, views
from ggjit.graph.ops.affine import affine_view
from ggjit.graph.shapes import broadcast

view = partial(implements, gives="own")


def as_shape(shape: Any) -> Shape:
    is_several = isinstance(shape, Sequence | TracedArray) or np.ndim(shape) > 0
    return tuple(n if isinstance(n, Expr) else operator.index(n) for n in (shape if is_several else [shape]))


def _without_ones(shape: Shape) -> Shape:
    return tuple(size for size in shape if not same(size, 1))


@view(np.reshape)
def reshape(a: Traceable, shape: Any = None, order: str = "C", *, newshape: Any = None, copy: Any = None) -> Any:
    require_default("numpy.reshape", "order", order, "C", "F")
    shape = as_shape(newshape if shape is None else shape)
    if order == "F":
        return reshape(a.T, shape[::-1], copy=copy).T
    step = partial(views.reshape, shape=shape)
    tensor = step(a.tensor)
    if a.is_scalar and not tensor.ndim:
        return a
    if copy:
        return TracedArray.of(tensor)
    if same(_without_ones(tensor.shape), _without_ones(a.shape)):
        return a.view_by(step)
    if (layout := a.storage.numpy_layout(a.steps)) is None:
        return TracedArray(a.storage.owner.twin(tensor))
    if layout.reshaped(tensor.shape) is not None:
        return a.view_by(step)
    if copy is not None:
        raise ArgumentError("Unable to avoid creating a copy while reshaping.")
    return TracedArray.of(tensor)


@view(np.ravel)
def ravel(a: Traceable, order: str = "C") -> Any:
    """Unlike `reshape`, it copies whatever is not contiguous."""
    require_default("numpy.ravel", "order", order, "C", "F")
    a = a.T if order == "F" else a
    if (layout := a.storage.numpy_layout(a.steps)) is None:
        return TracedArray(a.storage.owner.twin(views.reshape(a.tensor, (a.size,))))
    return reshape(a, a.size, copy=not layout.is_dense or None)


@view(np.transpose)
def transpose(a: Traceable, axes: Any = None) -> Any:
    order = tuple(range(a.ndim))[::-1] if axes is None else normalize_axis_tuple(tuple(as_shape(axes)), a.ndim)  # type: ignore[arg-type]
    is_same = order == tuple(range(a.ndim))
    return a if a.is_scalar else a.view_by(partial(views.permute_dims, axes=order), keeps_order=is_same)


@view(np.swapaxes)
def swapaxes(a: Traceable, axis1: int, axis2: int) -> Any:
    order, first, second = list(range(a.ndim)), axis_of(a, axis1), axis_of(a, axis2)
    order[first], order[second] = second, first
    return transpose(a, order)


@view(np.matrix_transpose, np.linalg.matrix_transpose)
def matrix_transpose(x: Traceable) -> Any:
    return swapaxes(x, -1, -2)


@view(np.moveaxis)
def moveaxis(a: Traceable, source: Any, destination: Any) -> Any:
    moves = sorted(zip(axes_of(a, destination), axes_of(a, source), strict=True))
    order = [axis for axis in range(a.ndim) if axis not in axes_of(a, source)]
    for position, axis in moves:
        order.insert(position, axis)
    return transpose(a, order)


@view(np.squeeze)
def squeeze(a: Traceable, axis: Any = None) -> Any:
    axes = [n for n, size in enumerate(a.shape) if same(size, 1)] if axis is None else axes_of(a, axis)
    return a if a.is_scalar else a.view_by(partial(views.squeeze, axis=axes))


@view(np.expand_dims)
def expand_dims(a: Traceable, axis: Any) -> Any:
    ndim = a.ndim + len(axis := as_shape(axis))
    axes = normalize_axis_tuple(axis, ndim)
    return a[(*(None if n in axes else slice(None) for n in range(ndim)), ...)]


def _at_least(keys: Sequence[Any]) -> Any:
    """`keys` gives the new axes for each rank that is too low."""

    def widen(*arrays: Traceable) -> Any:
        results = tuple(x[keys[x.ndim]] if x.ndim < len(keys) else x for x in map(traced, arrays))
        return results[0] if len(results) == 1 else results

    return widen


view(np.atleast_1d)(_at_least([None]))
view(np.atleast_2d)(_at_least([(None, None), None]))
view(np.atleast_3d)(_at_least([(None, None, None), np.s_[None, :, None], np.s_[..., None]]))


@view(np.broadcast_to)
def broadcast_to(array: Traceable, shape: Any, subok: bool = False) -> Any:
    return array.view_by(partial(views.broadcast_to, shape=as_shape(shape)), keeps_order=False, is_writeable=False)


@view(np.broadcast_arrays)
def broadcast_arrays(*args: Traceable, subok: bool = False) -> Any:
    arrays = list(map(traced, args))
    shape = broadcast("broadcast_arrays", *(x.shape for x in arrays))
    return tuple(x if same(x.shape, shape) else broadcast_to(x, shape) for x in arrays)


@view(np.flip)
def flip(m: Traceable, axis: Any = None) -> Any:
    return m[tuple(slice(None, None, -1 if n in axes_of(m, axis) else 1) for n in range(m.ndim))]


view(np.flipud)(lambda m: flip(m, 0))
view(np.fliplr)(lambda m: flip(m, 1))


@view(np.rot90)
def rot90(m: Traceable, k: int = 1, axes: Any = (0, 1)) -> Any:
    first, second = axes_of(m, axes)
    for _ in range(operator.index(k) % 4):
        m = swapaxes(flip(m, second), first, second)
    return m[...]


@view(np.diagonal)
def diagonal(a: Traceable, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    step = partial(diagonals.diagonal, offset=operator.index(offset))
    return moveaxis(a, (axis1, axis2), (-2, -1)).view_by(step, keeps_order=False, is_writeable=False)


view(np.linalg.diagonal)(lambda x, offset=0: diagonal(x, offset, -2, -1))


@view(sliding_window_view)
def windows(x: Traceable, window_shape: Any, axis: Any = None, *, subok: bool = False) -> Any:
    sizes, shape = as_shape(window_shape), list(x.shape)
    axes = range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim, allow_duplicate=True)
    for each, size in zip(axes, sizes, strict=True):
        if not 0 <= size <= shape[each]:
            raise ShapeError(f"sliding_window_view: windows of shape {sizes} do not fit in shape {x.shape}")
        shape[each] -= size - 1
    steps = tuple(tuple(int(n == each) for n in range(x.ndim)) for each in (*range(x.ndim), *axes))
    step = partial(affine_view, shape=(*shape, *sizes), start=(0,) * x.ndim, steps=steps)
    return x.view_by(step, keeps_order=False, is_writeable=False)


@view(np.array_split)
def array_split(ary: Traceable, indices_or_sections: Any, axis: int = 0) -> list[Any]:
    axis, cuts = axis_of(ary, axis), indices_or_sections
    if not np.ndim(cuts):
        if (count := int(cuts)) <= 0:
            raise ArgumentError("number sections must be larger than 0.")
        each, extra = divmod(ary.shape[axis], count)
        cuts = [n * each + min(n, extra) for n in range(1, count)]
    return [ary[at(axis, slice(start, stop))] for start, stop in itertools.pairwise([0, *cuts, None])]


@view(np.split)
def split(ary: Traceable, indices_or_sections: Any, axis: int = 0) -> list[Any]:
    if not np.ndim(indices_or_sections) and ary.shape[axis] % indices_or_sections:
        raise ShapeError("array split does not result in an equal division")
    return array_split(ary, indices_or_sections, axis)


view(np.vsplit)(split)
view(np.hsplit)(lambda ary, indices_or_sections: split(ary, indices_or_sections, int(ary.ndim > 1)))
view(np.dsplit)(lambda ary, indices_or_sections: split(ary, indices_or_sections, 2))
view(np.unstack)(lambda x, axis=0: tuple(moveaxis(x, axis, 0)))


@view(np.real)
def real(val: Traceable) -> Any:
    return val.on(ComplexPart(val.storage, is_real=True)) if val.dtype.kind == "c" else val


@view(np.imag)
def imag(val: Traceable) -> Any:
    if val.dtype.kind == "c":
        return val.on(ComplexPart(val.storage, is_real=False))
    zeros = np.zeros_like(val)
    zeros.is_scalar, zeros.is_writeable = val.is_scalar, False
    return zeros


view(np.shape)(lambda a: a.shape)
view(np.ndim)(lambda a: a.ndim)
view(np.size)(lambda a, axis=None: a.size if axis is None else a.shape[axis])
view(np.iscomplexobj)(lambda x: x.dtype.kind == "c")
view(np.isrealobj)(lambda x: x.dtype.kind != "c")
view(np.can_cast)(lambda from_, to, casting="safe": np.can_cast(from_.dtype, to, casting))


@view(np.result_type, arrays=0)
def result_type(*values: Any) -> Any:
    return np.result_type(*(x.dtype if isinstance(x, TracedArray) else value_of(x) for x in values))
