"""Basic indexing, `x[...]`: integers, sizes, slices, None and the ellipsis."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from ggjit.errors import BoundsError, ShapeError
from ggjit.graph.building import new_tensor
from ggjit.graph.cases import Case, N, floats, weights
from ggjit.graph.dims import Size, as_size, is_size, lower, maximum, minimum, positive_part, same, steps_over, upper
from ggjit.graph.layout import Layout
from ggjit.graph.op import Guard, op, per_element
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


def _guards(node: Tensor) -> Iterator[Guard]:
    shape = node.inputs[0].shape
    for axis, (start, length, _) in enumerate(node.attrs["ranges"]):
        if same(length, 1):
            message = f"slice: index {start} is out of range for axis {axis} of shape {shape}"
            yield Guard(start, BoundsError, message)
            yield Guard(shape[axis] - start - 1, BoundsError, message)


def _from_front(index: Any, size: Size) -> Size:
    if not is_size(index):
        raise ShapeError(
            f"slice: cannot index with {index!r}; use integers, Dims and slices, or take(x, indices, axis=0)"
        )
    index = as_size(index)
    if lower(index) < 0 <= upper(index):
        raise ShapeError(f"slice: the bounds cannot decide whether the index {index} counts from the end")
    return as_size(index + size if upper(index) < 0 else index)


def _range(index: slice, size: Size) -> Range:
    step = 1 if index.step is None else index.step
    if not isinstance(step, int | np.integer) or step == 0:
        raise ShapeError(f"slice: the step must be an integer other than 0, not {step!r}")
    step = int(step)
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


@op(
    name="slice",
    view=_sliced,
    guards=_guards,
    cases=[
        Case(floats(N, 37), np.s_[1:, ::-3]),
        Case(floats(5, N, 7), np.s_[-1, None, ::2, 2:-1]),
        Case(floats(N, 3), np.s_[-2::-2, 7:]),
        Case(weights(5, 64, dtype="q8_0"), np.s_[1:4, 32:]),
        Case(weights(5, 64, dtype="q4_0"), np.s_[..., 3:50:2]),
    ],
    flops=per_element(0),
)
def getitem(x: TensorLike, index: Any) -> Tensor:
    tensor = as_tensor(x)
    items = list(index) if isinstance(index, tuple) else [index]
    ellipses = [position for position, item in enumerate(items) if item is Ellipsis]
    missing = tensor.ndim - sum(item is not None and item is not Ellipsis for item in items)
    if missing < 0 or len(ellipses) > 1:
        raise BoundsError(f"slice: too many indices in {index!r} for shape {tensor.shape}")
    position = ellipses[0] if ellipses else len(items)
    items[position : position + 1] = [slice(None)] * missing

    ranges: list[Range] = []
    shape: list[Size] = []
    for item in items:
        if item is None:
            shape.append(1)
            continue
        size = tensor.shape[len(ranges)]
        if isinstance(item, slice):
            ranges.append(_range(item, size))
            shape.append(ranges[-1][1])
            continue
        start = _from_front(item, size)
        if upper(start) < 0 or lower(start - size) >= 0:
            raise BoundsError(f"slice: index {item} is out of range for axis {len(ranges)} of {tensor.shape}")
        ranges.append((start, 1, 1))

    if not all(same(picked, (0, size, 1)) for picked, size in zip(ranges, tensor.shape, strict=True)):
        lengths = tuple(length for _, length, _ in ranges)
        tensor = new_tensor("slice", [tensor], lengths, tensor.dtype, ranges=tuple(ranges))
    return reshape(tensor, shape)
