"""Ties the arrays of a call to a plan's inputs, so that a trace sees their order in memory and their overlaps."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Collection, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.lib.stride_tricks import as_strided

from ggjit.errors import ArgumentError
from ggjit.frontends.traced.array import TracedArray
from ggjit.frontends.traced.storage import Storage
from ggjit.graph.arrays import as_array
from ggjit.graph.dtypes import Array, dtype_of
from ggjit.graph.layout import Layout
from ggjit.graph.leaves import input
from ggjit.graph.ops.affine import affine_view
from ggjit.graph.tensor import Tensor

_MOST_WORK = 1000  # NumPy's measure for deciding whether strided arrays meet; past it, they are taken to

Sharing: TypeAlias = tuple[tuple[tuple[int, int], ...], ...]
"""Groups of arrays that overlap. A member is a position among the arrays, and its offset in bytes from the first."""


def view_of(array: Array, layout: Layout, writeable: bool = True) -> Array:
    """The elements that a layout picks from an array's memory, counting from the array's first element."""
    fixed: Any = layout
    shape, strides, offset = (
        fixed.shape,
        [each * array.itemsize for each in fixed.strides],
        fixed.offset * array.itemsize,
    )
    if 0 in shape:
        return np.empty(shape, array.dtype)
    if array.flags.c_contiguous and writeable and array.size:
        with contextlib.suppress(TypeError, ValueError):  # a span reaches past the array, and bfloat16 has no buffer
            return np.ndarray(shape, array.dtype, array, offset, strides)
    start = as_strided(array[(*[0] * array.ndim, None)], (2,), (offset,))[1:]
    return as_strided(start, shape, strides, writeable=writeable)


def _layout_of(array: Array, offset: int = 0) -> Layout | None:
    """None if its steps are not whole elements, as in a field of a structured array."""
    if any(each % array.itemsize for each in (*array.strides, offset)):
        return None
    return Layout(array.shape, tuple(each // array.itemsize for each in array.strides), offset // array.itemsize)


class Source(NamedTuple):
    """Where a call finds an input of the plan: in one of its arrays, maybe transposed, or in a span round it."""

    position: int
    axes: tuple[int, ...] | None = None
    span: Layout | None = None

    def of(self, arrays: Sequence[Array]) -> Array:
        array = arrays[self.position]
        if self.span is not None:
            return view_of(array, self.span)
        return array if self.axes is None else array.transpose(self.axes)


class Input(NamedTuple):
    source: Source
    tensor: Tensor
    storage: Storage


def traced_inputs(arrays: Sequence[Array], names: Sequence[str], sharing: Sharing) -> tuple[list[Input], list[Any]]:
    """The plan's inputs, and a traced array for each array."""
    inputs: list[Input] = []
    traced: dict[int, TracedArray] = {}

    def add(source: Source) -> Any:
        array = as_array(f"argument {names[source.position]}", source.of(arrays))
        tensor = input(names[source.position], array.shape, dtype_of(array))
        inputs.append(Input(source, tensor, storage := Storage(tensor, array.flags.c_contiguous)))
        storage.layout = None if array.flags.c_contiguous else _layout_of(array)
        return TracedArray(storage)

    def alone(position: int) -> Any:
        array = arrays[position]
        axes = tuple(sorted(range(array.ndim), key=lambda axis: -array.strides[axis]))
        if array.flags.c_contiguous or not array.transpose(axes).flags.c_contiguous:
            return add(Source(position))
        return add(Source(position, axes)).transpose(np.argsort(axes))

    for group in sharing:
        first = group[0][0]
        layouts: dict[int, Any] = {position: _layout_of(arrays[position], offset) for position, offset in group}
        if None in layouts.values() or len({arrays[position].dtype for position in layouts}) > 1:
            raise ArgumentError(
                f"jit: the arguments {[names[position] for position in layouts]} share memory but not their dtype or "
                "alignment, and the function writes to one of them; pass a copy"
            )
        if len(set(layouts.values())) == 1:
            traced |= dict.fromkeys(layouts, alone(first))
            continue
        ends = [
            (end - arrays[first].ctypes.data) // arrays[first].itemsize
            for n in layouts
            for end in byte_bounds(arrays[n])
        ]
        whole = add(Source(first, span=Layout((max(ends) - min(ends),), (1,), min(ends))))
        for position, (shape, strides, offset) in layouts.items():
            step = partial(affine_view, shape=shape, start=(offset - min(ends),), steps=tuple(zip(strides)))
            traced[position] = whole.view_by(step, keeps_order=False)
    return inputs, [traced[position] if position in traced else alone(position) for position in range(len(arrays))]


def _meet(a: Array, b: Array) -> bool:
    try:
        return np.shares_memory(a, b, max_work=_MOST_WORK)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def _have_their_own_memory(arrays: Sequence[Array]) -> bool:
    owners = [array if array.base is None else array.base for array in arrays]
    return len(set(map(id, owners))) == len(owners) and all(type(x) is np.ndarray and x.base is None for x in owners)


def _neighbours(arrays: Sequence[Array]) -> set[int]:
    """The positions of the arrays whose range of addresses meets another's. Only those need comparing in pairs."""
    found, reach, reacher = set[int](), 0, 0
    for (start, end), position in sorted((byte_bounds(array), n) for n, array in enumerate(arrays)):
        if start < reach:
            found |= {position, reacher}
        if end > reach:
            reach, reacher = end, position
    return found


def sharing_of(arrays: Sequence[Array], written: Collection[int], captured: Sequence[Array]) -> Sharing:
    """The groups that arrays form with those that the function writes to. The first of each group is written."""
    if _have_their_own_memory([*arrays, *captured]):
        return ()
    near = _neighbours([*arrays, *captured])
    written = [position for position in written if position in near]
    captured = [array for position, array in enumerate(captured, len(arrays)) if position in near]
    if any(_meet(arrays[position], other) for position, other in itertools.product(written, captured)):
        raise ArgumentError(
            "jit: the function writes to an argument that shares memory with an array that it reaches through a "
            "global, its closure or an object, where the write could not be seen; use only the argument, or pass a copy"
        )
    groups: list[list[int]] = []
    free = dict.fromkeys(position for position in range(len(arrays)) if position in near)
    for first in written:
        if first in free:
            del free[first]
            groups.append(group := [first])
            for member in group:
                for other in [other for other in free if _meet(arrays[member], arrays[other])]:
                    del free[other]
                    group.append(other)
    offsets = (
        tuple((n, arrays[n].ctypes.data - arrays[group[0]].ctypes.data) for n in group) for group in groups if group[1:]
    )
    return tuple(offsets)
