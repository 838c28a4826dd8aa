"""The rules for shapes and axes that many ops share."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from ggjit.errors import AxisError, OutOfMemoryError, ShapeError
from ggjit.graph.dims import Shape, Size, as_size, dims_in, evaluate, is_integer, is_size, lower, same, upper

ShapeLike: TypeAlias = "Size | Sequence[Size]"
Axes: TypeAlias = int | Sequence[int] | None

MAX_RANK = 64  # NumPy's
MAX_ELEMENTS = 2**60 - 1  # so that an offset in bytes fits in 63 bits
_MOST_CORNERS = 1 << 10
_USE_A_DIM = '; for a size that changes, use one such as Dim("batch", max=64)'


def require_addressable(op: str, shape: Shape) -> None:
    if len(shape) > MAX_RANK:
        raise ShapeError(f"{op}: a tensor would have {len(shape)} axes; the limit is {MAX_RANK}")
    count = 1
    for size in shape:
        count *= upper(size) or 1  # an empty tensor has strides too
    if count > MAX_ELEMENTS:
        raise OutOfMemoryError(f"{op}: shape {shape} is too large for any memory: its sizes multiply to 2**60 or more")


def is_list(value: Any) -> bool:
    """Whether an option holds several values. A tensor never does: its rows, perhaps billions, are not yet known."""
    return isinstance(value, Sequence) or (not hasattr(value, "op") and np.ndim(value) > 0)


def as_sizes(op: str, shape: Any) -> Shape:
    sizes = tuple(shape) if is_list(shape) else (shape,)
    if not all(map(is_size, sizes)):
        sizes = tuple(size.item() if getattr(size, "is_known", False) and not size.shape else size for size in sizes)
    if not all(map(is_size, sizes)):
        raise ShapeError(f"{op}: {shape!r}: a shape holds integers and Dims{_USE_A_DIM}")
    return tuple(map(as_size, sizes))


def as_shape(op: str, shape: ShapeLike) -> Shape:
    sizes = as_sizes(op, shape)
    for size in sizes:
        if lower(size) < 0 and _is_negative_at_a_corner(size):
            raise ShapeError(f"{op}: {sizes}: the size {size} can be negative{_USE_A_DIM * same(size, -1)}")
    return sizes


def _is_negative_at_a_corner(size: Size) -> bool:
    """The bounds of a size in several large Dims may be loose, so they alone prove nothing."""
    ends = [[(dim.name, dim.min), (dim.name, dim.max)] for dim in dims_in([size])]
    corners = itertools.islice(itertools.product(*ends), _MOST_CORNERS)
    return any(evaluate(size, dict(corner)) < 0 for corner in corners)


def as_axis(op: str, axis: int, shape: Shape, extra: int = 0) -> int:
    """The axis counted from the front. `extra` is the number of axes that the op adds."""
    rank = len(shape) + extra
    if not is_integer(axis) or not -rank <= axis < rank:
        raise AxisError(f"{op}: axis {axis!r} is out of range for shape {shape}")
    return int(axis) % rank


def as_axes(op: str, axes: Axes, shape: Shape) -> tuple[int, ...]:
    if axes is None:
        return tuple(range(len(shape)))
    found = tuple(as_axis(op, axis, shape) for axis in (axes if isinstance(axes, Sequence) else [axes]))
    if len(set(found)) < len(found):
        raise ShapeError(f"{op}: the axes {axes} repeat, for shape {shape}")
    return found


def require_same(op: str, operands: str, what: str, a: Size, b: Size) -> None:
    if not same(a, b):
        dims_in([a, b])  # has a better message when one name stands for two Dims
        raise ShapeError(f"{op}: {operands}: {what} {a} and {b} differ")


def broadcast(op: str, *shapes: Shape, operands: str = "") -> Shape:
    """NumPy's broadcasting. Only a static 1 stretches: a Dim that happens to be 1 does not."""
    rank = max(map(len, shapes))
    result: list[Size] = []
    for column in zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True):
        size, *others = [size for size in column if not same(size, 1)] or [1]
        for other in others:
            if not same(size, other):
                require_same(op, operands or " and ".join(map(str, shapes)), "the sizes", size, other)
        result.append(size)
    return tuple(result)


def require_broadcasts(op: str, what: str, shape: Shape, target: Shape) -> None:
    pairs = zip(reversed(shape), reversed(target), strict=False)
    if len(shape) > len(target) or not all(same(a, 1) or same(a, b) for a, b in pairs):
        dims_in([shape, target])
        raise ShapeError(f"{op}: {what} of shape {shape} cannot be broadcast to {target}")


def replaced(shape: Shape, axis: int, *sizes: Size) -> Shape:
    return shape[:axis] + sizes + shape[axis + 1 :]
