"""Basic indexing, `x[...]`: integers, sizes, slices, None and the ellipsis."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ggjit.errors import BoundsError, ShapeError
from ggjit.graph.building import new_tensor
from ggjit.graph.cases import Case, N, floats, weights
from ggjit.graph.dims import (
    Shape,
    Size,
    as_size,
    is_size,
    lower,
    maximum,
    minimum,
    positive_part,
    same,
    steps_over,
    upper,
)
from ggjit.graph.layout import Layout
from ggjit.graph.op import Guard, bounds_guards, op, ops, per_element
from ggjit.graph.operands import TensorLike, as_tensor
from ggjit.graph.ops.views import reshape
from ggjit.graph.tensor import Tensor

Range = tuple[Size, Size, int]
"""The start, length and step of one axis."""


def _sliced(layout: Layout, ranges: tuple[Range, ...]) -> Layout:
    offset = layout.offset
    for (start, _, _), stride in zip(ranges, layout.strides, strict=True):
        offset = offset + start * stride
    strides = tuple(step * stride for (_, _, step), stride in zip(ranges, layout.strides, strict=True))
    return Layout(tuple(length for _, length, _ in ranges), strides, offset)


def _range_guards(shape: Shape, ranges: tuple[Range, ...]) -> Iterator[Guard]:
    """A slice is clamped when it is built, so only an index can fail, unless the ranges came from a file."""

    def message(axis: int, first: Size, last: Size) -> str:
        picked = f"index {first} is" if same(first, last) else f"the indices {first} to {last} are"
        return f"slice: {picked} out of range for axis {axis} of shape {shape}"

    for axis, (start, length, step) in enumerate(ranges):
        ends = (start, start + (length - 1) * step)[:: 1 if step > 0 else -1]
        yield from bounds_guards(ends[0], ends[1], shape[axis], length, partial(message, axis, *ends))


def may_be_out_of_range(shape: Shape, ranges: tuple[Range, ...]) -> bool:
    """Whether each call must check an index. Reading the view is what makes it do so."""
    pairs = zip(ranges, shape, strict=True)
    return any(same(length, 1) and min(lower(start), lower(size - 1 - start)) < 0 for (start, length, _), size in pairs)


def _as_bound(value: Any) -> Size:
    if is_size(value):
        return as_size(value)
    if isinstance(value, Tensor) and not value.is_known:
        raise ShapeError(f"slice: the bound {value} is not known yet; index with `start + gg.arange(count)`")
    try:
        return operator.index(value)
    except TypeError:
        raise ShapeError(f"slice: a bound or a step must be an integer or a size, not {value!r}") from None


def _from_front(index: Any, size: Size) -> Size:
    index = _as_bound(index)
    if lower(index) < 0 <= upper(index):
        raise ShapeError(f"slice: the bounds cannot decide whether the index {index} counts from the end")
    return as_size(index + size if upper(index) < 0 else index)


def _range(index: slice, size: Size) -> Range:
    step = 1 if index.step is None else _as_bound(index.step)
    if not isinstance(step, int) or step == 0:
        raise ShapeError(f"slice: the step must be an integer other than 0, not {step!r}")
    low, high = (0, size) if step > 0 else (-1, size - 1)

    def position(end: Any, default: Size, is_lower: bool) -> Size:
        """Clamped only where it would lengthen the slice: past the other end it gives an empty one anyway."""
        if end is None:
            return default
        place = _from_front(end, size)
        return maximum(place, low) if is_lower else minimum(place, high)

    start = position(index.start, low if step > 0 else high, is_lower=step > 0)
    stop = position(index.stop, high if step > 0 else low, is_lower=step < 0)
    span = positive_part(stop - start if step > 0 else start - stop)
    length = steps_over(span, step)
    # A start or a step that picks nothing may be too large for an address.
    return start if upper(length) else 0, length, step if upper(length) > 1 else 1


class Selection(NamedTuple):
    """What a basic index picks."""

    ranges: tuple[Range, ...]
    axes: tuple[int | None, ...]
    """For each axis of the result, the one that it was, or None if it is new."""

    @property
    def shape(self) -> Shape:
        return tuple(1 if axis is None else self.ranges[axis][1] for axis in self.axes)

    def within(self, layout: Layout) -> Layout:
        _, strides, offset = _sliced(layout, self.ranges)
        return Layout(self.shape, tuple(0 if axis is None else strides[axis] for axis in self.axes), offset)


def without_ellipsis(items: list[Any], used: int, shape: Shape) -> list[Any]:
    """The items of an index that uses some number of axes, with a whole slice for each of the other axes."""
    ellipses = [position for position, item in enumerate(items) if item is Ellipsis]
    if used > len(shape) or len(ellipses) > 1:
        raise BoundsError(f"slice: too many indices in {tuple(items)!r} for shape {shape}")
    position = ellipses[0] if ellipses else len(items)
    return [*items[:position], *[slice(None)] * (len(shape) - used), *items[position + 1 :]]


def select(shape: Shape, index: Any) -> Selection:
    items = list(index) if isinstance(index, tuple) else [index]
    ranges: list[Range] = []
    axes: list[int | None] = []
    for item in without_ellipsis(items, sum(item is not None and item is not Ellipsis for item in items), shape):
        if item is None:
            axes.append(None)
            continue
        size = shape[axis := len(ranges)]
        if isinstance(item, slice):
            ranges.append(_range(item, size))
            axes.append(axis)
            continue
        start = _from_front(item, size)
        if upper(start) < 0 or lower(start - size) >= 0:
            raise BoundsError(f"slice: index {item} is out of range for axis {axis} of {shape}")
        ranges.append((start, 1, 1))
    return Selection(tuple(ranges), tuple(axes))


def _gradient(g: Tensor, y: Tensor, x: Tensor, ranges: tuple[Range, ...]) -> Tensor:
    """A `pad` fuses into its readers, and an `update` does not."""
    widths = [(start, size - start - length) for (start, length, _), size in zip(ranges, x.shape, strict=True)]
    if all(step == 1 for _, _, step in ranges) and all(lower(side) >= 0 for sides in widths for side in sides):
        return ops.pad(g, widths)
    g = ops.where(True, g, y) if may_be_out_of_range(x.shape, ranges) else g
    return ops.update(ops.full(x.shape, 0, dtype=g.dtype), _sliced(Layout.dense(x.shape), ranges), g)


@op(
    name="slice",
    view=_sliced,
    gradient=_gradient,
    guards=lambda node: _range_guards(node.inputs[0].shape, node.attrs["ranges"]),
    cases=[
        Case(floats(N, 37), np.s_[1:, ::-3]),
        Case(floats(5, N, 7), np.s_[-1, None, ::2, 2:-1]),
        Case(floats(N, 3), np.s_[-2::-2, 7:]),
        Case(weights(5, 64, dtype="q8_0"), np.s_[1:4, 32:]),
        Case(weights(5, 64, dtype="q4_0"), np.s_[..., 3:50:2]),
    ],
    flops=per_element(0),
)
def view_at(x: TensorLike, index: Any) -> Tensor:
    """`x[index]`, for a basic index."""
    tensor = as_tensor(x)
    selection = select(tensor.shape, index)
    if not all(same(picked, (0, size, 1)) for picked, size in zip(selection.ranges, tensor.shape, strict=True)):
        lengths = tuple(length for _, length, _ in selection.ranges)
        tensor = new_tensor("slice", [tensor], lengths, tensor.dtype, ranges=selection.ranges)
    return reshape(tensor, selection.shape)


def along(x: Tensor, axis: int, index: Size | slice) -> Tensor:
    """A view that indexes just one axis, which is counted from the front."""
    return view_at(x, (*[slice(None)] * axis, index))
