"""Functions that reorder, repeat or mask elements. Each is a few views, or other ops."""

from __future__ import annotations

from collections.abc import Sequence

from ggjit.errors import ArgumentError, ShapeError
from ggjit.graph.dims import Expr, Size, as_size, is_size, lower, product, same
from ggjit.graph.operands import TensorLike, as_tensor, plain
from ggjit.graph.ops.creation import arange, diagonal_distances, zeros
from ggjit.graph.ops.indexing import concat, take
from ggjit.graph.ops.logic import where
from ggjit.graph.ops.selection import repeat_each
from ggjit.graph.ops.slicing import along, view_at
from ggjit.graph.ops.views import broadcast_to, copy, permute_dims, reshape
from ggjit.graph.shapes import Axes, ShapeLike, as_axes, as_axis, as_shape, broadcast, replaced
from ggjit.graph.tensor import Tensor


def broadcast_arrays(*arrays: TensorLike) -> list[Tensor]:
    """Views of the tensors that all have the shape which they broadcast to."""
    tensors = list(map(as_tensor, arrays))
    shape = broadcast("broadcast_arrays", (), *(x.shape for x in tensors))
    return [broadcast_to(x, shape) for x in tensors]


def flip(x: TensorLike, /, *, axis: Axes = None) -> Tensor:
    """A view that reverses some axes, or all of them."""
    x = as_tensor(x)
    axes = as_axes("flip", axis, x.shape)
    return view_at(x, tuple(slice(None, None, -1 if each in axes else 1) for each in range(x.ndim)))


def matrix_transpose(x: TensorLike, /) -> Tensor:
    """A view that swaps the last two axes."""
    return as_tensor(x).mT


def moveaxis(x: TensorLike, source: int | Sequence[int], destination: int | Sequence[int], /) -> Tensor:
    """A view with some axes in new places. The others keep their order."""
    x = as_tensor(x)
    sources, places = as_axes("moveaxis", source, x.shape), as_axes("moveaxis", destination, x.shape)
    if len(sources) != len(places):
        raise ShapeError(f"moveaxis: the axes {source} and their places {destination} differ in number")
    moved, others = dict(zip(places, sources, strict=True)), (a for a in range(x.ndim) if a not in sources)
    return permute_dims(x, [moved[place] if place in moved else next(others) for place in range(x.ndim)])


def unstack(x: TensorLike, /, *, axis: int = 0) -> tuple[Tensor, ...]:
    """A view of each entry along an axis."""
    x = as_tensor(x)
    return tuple(moveaxis(x, as_axis("unstack", axis, x.shape), 0))


def meshgrid(*arrays: TensorLike, indexing: str = "xy") -> list[Tensor]:
    """For some vectors of coordinates, the grid of each. "xy" swaps the first two axes, and "ij" does not."""
    if not isinstance(indexing, str) or indexing not in ("xy", "ij"):
        raise ArgumentError(f"meshgrid: indexing must be 'xy' or 'ij', not {indexing!r}")
    axes = list(range(len(arrays)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    vectors = [as_tensor(x).ravel() for x in arrays]
    lines = (reshape(x, (*x.shape, *[1] * (len(axes) - axis - 1))) for x, axis in zip(vectors, axes, strict=True))
    return list(map(copy, broadcast_arrays(*lines)))


def repeat(
    x: TensorLike, repeats: Size | TensorLike, /, axis: int | None = None, *, max_size: Size | None = None
) -> Tensor:
    """Repeats each entry along an axis, or each element of the flattened tensor.

    `repeats` is one count, or a vector with one for each entry. If that is not known, the result's size depends on
    data, and memory is planned for `max_size` entries.
    """
    x = plain(x)
    x, axis = (x.ravel(), 0) if axis is None else (x, as_axis("repeat", axis, x.shape))
    if max_size is not None and not is_size(max_size):
        raise ArgumentError(f"repeat: max_size must be a size, not {max_size!r}")
    if not is_size(repeats):
        return repeat_each(x, repeats, axis, max_size)
    if lower(count := as_size(repeats)) < 0:
        raise ArgumentError(f"repeat: the number of repeats is negative: {count}")
    size = x.shape[axis]
    copies = broadcast_to(reshape(x, replaced(x.shape, axis, size, 1)), replaced(x.shape, axis, size, count))
    return reshape(copy(copies), replaced(x.shape, axis, size * count))


def tile(x: TensorLike, repetitions: ShapeLike, /) -> Tensor:
    """Repeats the whole of `x` along each of its last axes, and along new first ones if there are more counts."""
    x, counts = plain(x), as_shape("tile", repetitions)
    rank = max(x.ndim, len(counts))
    pairs = list(zip((1,) * (rank - len(counts)) + counts, (1,) * (rank - x.ndim) + x.shape, strict=True))
    split = [(size,) if same(count, 1) else (count, size) for count, size in pairs]
    once = reshape(x, [size for sizes in split for size in (1, sizes[-1])[-len(sizes) :]])
    copies = broadcast_to(once, [size for sizes in split for size in sizes])
    return reshape(copy(copies), list(map(product, pairs)))


def roll(x: TensorLike, /, shift: Size | Sequence[Size], *, axis: Axes = None) -> Tensor:
    """Shifts the entries along some axes, or the flattened elements. Those that leave one end enter at the other."""
    x = plain(x)
    if axis is None:
        return reshape(roll(x.ravel(), shift, axis=0), x.shape)
    axes = [as_axis("roll", each, x.shape) for each in (axis if isinstance(axis, Sequence) else [axis])]
    shifts = list(shift) if isinstance(shift, Sequence) else [shift] * len(axes)
    if len(shifts) != len(axes) or not all(map(is_size, shifts)):
        raise ArgumentError(f"roll: the shift must be an integer, or one for each of the axes {axes}, not {shift!r}")
    rolled = x
    for each, steps in zip(axes, map(as_size, shifts), strict=True):
        size = x.shape[each]
        if isinstance(size, Expr) or isinstance(steps, Expr):
            rolled = take(rolled, (arange(size) - steps) % size, each)
        elif size and (cut := -steps % size):
            rolled = concat([along(rolled, each, slice(cut, None)), along(rolled, each, slice(cut))], each)
    return copy(x) if rolled is x else rolled


def _triangle(op: str, x: TensorLike, k: Size) -> Tensor:
    x = plain(x)
    if x.ndim < 2:
        raise ShapeError(f"{op}: {x.shape}: a matrix has at least two axes")
    if not is_size(k):
        raise ArgumentError(f"{op}: k must be an integer or a size, not {k!r}")
    distances = diagonal_distances(x.shape[-2], x.shape[-1], k)
    return where(distances <= 0 if op == "tril" else distances >= 0, x, zeros((), dtype=x.dtype))


def tril(x: TensorLike, /, k: Size = 0) -> Tensor:
    """Each matrix with zeros above its `k`th diagonal. The main one is 0, and those above it are positive."""
    return _triangle("tril", x, k)


def triu(x: TensorLike, /, k: Size = 0) -> Tensor:
    """Each matrix with zeros below its `k`th diagonal."""
    return _triangle("triu", x, k)
