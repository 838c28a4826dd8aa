"""`pad`, which adds a border to some axes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from math import inf
from typing import Any

import numpy as np

from ggjit.errors import ArgumentError, ShapeError
from ggjit.graph.building import new_tensor
from ggjit.graph.cases import Case, N, bools, floats, ints
from ggjit.graph.dims import Size, as_size, is_size, lower, maximum, positive_part, same, upper
from ggjit.graph.dtypes import Array
from ggjit.graph.op import Guard, checked, op
from ggjit.graph.operands import TensorLike, plain
from ggjit.graph.ops import arithmetic, unary
from ggjit.graph.ops.creation import arange, full
from ggjit.graph.ops.indexing import concat, take
from ggjit.graph.shapes import replaced
from ggjit.graph.tensor import Tensor

Widths = tuple[tuple[Size, Size], ...]
"""For each axis, how much is added before it and after it."""

_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


def _pad(x: Array, widths: Any, mode: Any, value: float) -> Array:
    padded: Array = np.pad(x, widths, mode, **({"constant_values": value} if mode == "constant" else {}))
    return padded


def _decompose(x: Tensor, widths: Widths, mode: str, value: float) -> Tensor:
    for axis, (before, after) in enumerate(widths):
        size = x.shape[axis]
        if same((before, after), (0, 0)):
            continue
        if mode == "constant":
            first, last = (full(replaced(x.shape, axis, count), value, dtype=x.dtype) for count in (before, after))
            x = concat([part for part in (first, x, last) if part is x or upper(part.shape[axis])], axis)
            continue
        index = arange(size + before + after, dtype="int32") - before
        if mode == "edge":
            index = arithmetic.clip(index, 0, size - 1)
        elif mode == "wrap":
            index = index % size
        else:
            index = size - 1 - unary.abs(index % maximum(2 * size - 2, 1) - (size - 1))
        x = take(x, index, axis)
    return x


def _guards(node: Tensor) -> Iterator[Guard]:
    shape, mode = node.inputs[0].shape, node.attrs["mode"]
    for axis, sides in enumerate(node.attrs["widths"]):
        if mode != "constant" and not same(sides, (0, 0)):
            yield Guard(shape[axis] - 1, ShapeError, f"pad: axis {axis} of shape {shape} has nothing to repeat")


def _widths(x: Tensor, amounts: Any) -> Widths:
    items = list(amounts) if isinstance(amounts, Sequence | np.ndarray) else [amounts]
    if all(map(is_size, items)):
        items = [items[start : start + 2] for start in reversed(range(0, len(items), 2))]
    are_pairs = all(
        isinstance(pair, Sequence | np.ndarray) and len(pair) == 2 and all(map(is_size, pair)) for pair in items
    )
    if not are_pairs or len(items) > x.ndim:
        raise ArgumentError(f"pad: {amounts!r} must hold two sizes for each of some last axes of shape {x.shape}")
    return ((0, 0),) * (x.ndim - len(items)) + tuple((as_size(a), as_size(b)) for a, b in items)


@op(
    takes_complex=True,
    evaluate=_pad,
    decompose=_decompose,
    guards=_guards,
    cases=[
        Case(floats(2, N, 19), (3, 1, 0, 2), value=-inf),
        Case(ints(3, N + 1), [(7, 1), (2, 50)], "reflect"),
        Case(floats(N, 3, 5, dtype="float16"), (2, -1, 1, 1), "replicate"),
        Case(bools(4, 3), (N, 5, 0, 1), "circular"),
    ],
)
def pad(x: TensorLike, /, pad: Sequence[Size | Sequence[Size]], mode: str = "constant", value: float = 0) -> Tensor:
    """Adds a border. A negative amount crops.

    `pad` is (left, right, top, bottom, ...), from the last axis back, as in PyTorch; or it holds a (before, after)
    pair for each of the last axes, in their order, as in NumPy. `mode` is "constant", "reflect", "replicate" (or
    "edge") or "circular" (or "wrap").
    """
    x = plain(x)
    if mode not in (*_MODES, *_MODES.values()):
        raise ArgumentError(f"pad: the mode must be one of {', '.join(map(repr, _MODES))}, not {mode!r}")
    if not isinstance(value, int | float | np.generic):
        raise ArgumentError(f"pad: the value must be one number, not {value!r}")
    signed = _widths(x, pad)
    if any(lower(side) < 0 for sides in signed for side in sides):
        kept = [(positive_part(-a), n - positive_part(-b)) for n, (a, b) in zip(x.shape, signed, strict=True)]
        if any(upper(stop - start) < 0 for start, stop in kept):
            raise ShapeError(f"pad: {pad!r} crops more than there is of shape {x.shape}")
        x = x[tuple(slice(start, positive_part(stop)) for start, stop in kept)]
    widths = tuple((positive_part(before), positive_part(after)) for before, after in signed)
    shape = tuple(size + before + after for size, (before, after) in zip(x.shape, widths, strict=True))
    if same(shape, x.shape):
        return plain(x)
    value = full((), value, dtype=x.dtype).attrs["value"]
    return checked(new_tensor("pad", [x], shape, x.dtype, widths=widths, mode=_MODES.get(mode, mode), value=value))
