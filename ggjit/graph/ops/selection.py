"""Selections whose sizes depend on data: `nonzero`, the positions of a mask, and repeating by a tensor.

Each one computes its size, and then finds that many positions, for `take` or `put`.
"""

from __future__ import annotations

import numpy as np

from ggjit.errors import ArgumentError, DTypeError, ShapeError
from ggjit.graph.building import new_tensor
from ggjit.graph.cases import Case, Data, N, bools, ints
from ggjit.graph.counts import counted
from ggjit.graph.dims import Size, as_size, is_size, lower, product, upper
from ggjit.graph.dtypes import BOOL, INT64, Array, DType, DTypeLike, plain_dtype
from ggjit.graph.op import op
from ggjit.graph.operands import TensorLike, as_indices, plain
from ggjit.graph.ops import reductions
from ggjit.graph.ops.arithmetic import minimum
from ggjit.graph.ops.creation import index_dtype
from ggjit.graph.ops.indexing import take
from ggjit.graph.ops.logic import where
from ggjit.graph.ops.views import broadcast_to, reshape
from ggjit.graph.shapes import MAX_ELEMENTS, as_axis, as_shape, replaced, require_broadcasts
from ggjit.graph.tensor import Tensor

# Unless it is told more, a repeat has room for so many copies of each entry, or so many elements, whichever is more.
_USUAL_REPEATS, _USUAL_ELEMENTS = 16, 1 << 22


def _repeat_positions(repeats: Array, size: int) -> Array:
    ends = np.cumsum(np.clip(repeats.astype(np.int64), 0, size))
    found = np.searchsorted(ends, np.arange(size), side="right")
    return np.where(found < len(repeats), found, 0)


@op(
    evaluate=_repeat_positions,
    cases=[
        Case(bools(N), N),
        Case(bools(1021 * N), 500 * N + 3, dtype="int32"),
        Case(Data((8192,), "bool", 1, 2), 8192),
        Case(ints(211 * N, dtype="int64", low=-1, high=4, special=(37, 2**62)), 300 * N),
        Case(ints(9, dtype="int64", low=0, high=40), 400, dtype="int32"),
    ],
    flops=lambda node: 8 * node.inputs[0].shape[0],
)
def repeat_positions(repeats: TensorLike, size: Size, /, dtype: DTypeLike = INT64) -> Tensor:
    """Each position of a vector, as often as the vector says; for a mask, those at which it is true.

    They are cut to `size`, or followed by zeros up to it.
    """
    name, repeats = "repeat_positions", plain(repeats)
    repeats = repeats if repeats.dtype is BOOL else as_indices(name, repeats).astype(INT64)
    dtype, shape = plain_dtype(name, dtype), as_shape(name, size)
    if repeats.ndim != 1 or len(shape) != 1:
        raise ShapeError(f"{name}: expected a vector and one size, not shape {repeats.shape} and {size}")
    if dtype not in (INT64, index_dtype(repeats.shape[0])):
        raise DTypeError(f"{name}: {dtype} is no dtype for positions in shape {repeats.shape}")
    return new_tensor(name, [repeats], shape, dtype, size=shape[0])


def positions_of(op: str, mask: TensorLike, dtype: DType = INT64) -> Tensor:
    """Every position at which a tensor is not zero, counted through all its axes."""
    mask = plain(mask)
    mask = reshape(mask if mask.dtype is BOOL else mask != 0, (length := product(mask.shape),))
    return repeat_positions(mask, counted(op, reductions.sum(mask), length), dtype)


def nonzero(x: TensorLike, /) -> tuple[Tensor, ...]:
    """For each axis, the int64 indices of the elements that are not zero, in row-major order."""
    if not (x := plain(x)).ndim:
        raise ShapeError("nonzero: a scalar has no indices; give it an axis with x[None]")
    rest, indices = positions_of("nonzero", x), []
    for size in x.shape[:0:-1]:
        indices.append(rest - (rest := rest // size) * size)
    return rest, *reversed(indices)


def repeat_each(x: TensorLike, repeats: TensorLike, /, axis: int, max_size: Size | None = None) -> Tensor:
    """Each entry along an axis, as often as a vector says. `max_size` bounds the result's size along that axis."""
    x, repeats = plain(x), as_indices("repeat", repeats).astype(INT64)
    length = x.shape[axis := as_axis("repeat", axis, x.shape)]
    require_broadcasts("repeat", "repeats", repeats.shape, (length,))
    if max_size is None and repeats.is_known and isinstance(length, int):  # the size will be an int
        max_size = MAX_ELEMENTS // (upper(length) or 1)
    elif max_size is None:
        max_size = max(
            _USUAL_REPEATS * upper(length), _USUAL_ELEMENTS // (upper(product(replaced(x.shape, axis))) or 1)
        )
    elif not is_size(max_size) or lower(max_size := as_size(max_size)) < 0:
        raise ArgumentError(f"repeat: max_size must be a size that is never negative, not {max_size!r}")
    bound = upper(max_size)

    def refusal(total: int) -> Exception:
        if total < 0:
            return ArgumentError("repeat: a number of repeats is negative")
        return ShapeError(f"repeat: the repeats add up to more than {bound:,}; give gg.repeat a larger max_size")

    repeats = broadcast_to(repeats, (length,))
    capped = minimum(repeats, bound + 1)  # so that their sum cannot wrap round
    total = counted("repeat", where(reductions.any(repeats < 0), -1, reductions.sum(capped)), max_size, refusal)
    return take(x, repeat_positions(repeats, total, index_dtype(length)), axis)
