"""ONNX's ops whose results have a size that depends on data."""

from __future__ import annotations

from math import inf
from typing import Literal

from ggjit.formats.onnx.converters import converts
from ggjit.graph.dims import minimum, product
from ggjit.graph.dtype_info import finfo
from ggjit.graph.dtypes import BOOL, INT64
from ggjit.graph.leaves import constant
from ggjit.graph.ops import arithmetic, reductions
from ggjit.graph.ops.arranging import moveaxis, unstack
from ggjit.graph.ops.control import while_loop
from ggjit.graph.ops.creation import arange, full
from ggjit.graph.ops.indexing import concat, stack, take
from ggjit.graph.ops.logic import where
from ggjit.graph.ops.selection import nonzero, positions_of
from ggjit.graph.ops.sets import Distinct
from ggjit.graph.ops.sorting import argsort, cumsum
from ggjit.graph.ops.unary import relu
from ggjit.graph.ops.updates import put
from ggjit.graph.tensor import Tensor

converts("NonZero")(lambda x: stack(nonzero(x if x.ndim else x[None])))


@converts("Compress")
def compress(x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    return take(x.ravel() if axis is None else x, positions_of("Compress", condition), axis or 0)


def _ranks(rows: Tensor) -> Tensor:
    """For each row of a matrix, a number that is in the rows' order, and equal for equal rows."""
    order = arange(rows.shape[0])
    for column in reversed(unstack(rows, axis=1)):
        order = take(order, argsort(take(column, order)))
    rows = take(rows, order, 0)
    is_new = concat([full(minimum(rows.shape[0], 1), True, dtype=BOOL), reductions.any(rows[1:] != rows[:-1], 1)])
    return put(order, order, cumsum(is_new))


@converts("Unique")
def unique(x: Tensor, *, axis: int | None = None, sorted: int = 1) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    if axis is None:
        keys = x = x.ravel()
    else:
        slices = moveaxis(x, axis, 0)
        keys = _ranks(slices.reshape((slices.shape[0], product(slices.shape[1:]))))
    distinct = Distinct("Unique", keys, equal_nan=True, with_indices=True)
    firsts, inverse, counts = distinct.indices, distinct.inverse_indices, distinct.counts
    if not sorted:
        order = argsort(firsts)
        firsts, inverse, counts = take(firsts, order), take(argsort(order), inverse), take(counts, order)
    return take(x, firsts, axis or 0), firsts, inverse, counts


def _overlaps(boxes: Tensor, best: Tensor) -> Tensor:
    """Intersection over union. The last axis of each holds a box's lower corner and then its upper one."""
    sides = arithmetic.minimum(boxes[..., 2:], best[..., 2:]) - arithmetic.maximum(boxes[..., :2], best[..., :2])
    shared, own, other = (
        relu(x[..., 0]) * relu(x[..., 1]) for x in (sides, *(b[..., 2:] - b[..., :2] for b in (boxes, best)))
    )
    return where(shared > 0, shared / (own + other - shared), 0)


@converts("NonMaxSuppression")
def suppress(
    boxes: Tensor,
    scores: Tensor,
    most: Tensor | None = None,
    overlap: Tensor | None = None,
    floor: Tensor | None = None,
    *,
    center_point_box: Literal[0, 1] = 0,
) -> Tensor:
    """Each turn picks the best box that is left in every image and class, and drops those that overlap it."""
    first, second = boxes[:, None, :, :2], boxes[:, None, :, 2:]
    first, second = (first - second / 2, first + second / 2) if center_point_box else (first, second)
    corners, places = (
        concat([arithmetic.minimum(first, second), arithmetic.maximum(first, second)], -1),
        arange(scores.shape[2]),
    )
    quota, threshold = (0 if x is None else x.reshape(()) for x in (most, overlap))

    def turn(_: Tensor, done: Tensor, is_left: Tensor, picks: Tensor) -> list[Tensor]:
        best = reductions.argmax(
            where(is_left, arithmetic.maximum(scores, finfo(scores.dtype).min), -inf), -1, keepdims=True
        )
        is_best = is_left & (places == best)
        picked = reductions.sum(where(is_best[..., None], corners, 0), 2, keepdims=True)
        picks = put(picks, done, where(reductions.any(is_best, -1), best[..., 0], -1), axis=2)
        is_left = is_left & ~is_best & ~(_overlaps(corners, picked) > threshold)
        return [reductions.any(is_left) & (done + 1 < quota), done + 1, is_left, picks]

    is_left, start = scores >= -inf if floor is None else scores > floor.reshape(()), constant(0, INT64)
    picks = while_loop(turn, [reductions.any(is_left) & (start < quota), start, is_left, full(scores.shape, -1)])[-1]
    images, classes, _ = nonzero(picks >= 0)
    return stack([images, classes, picks[picks >= 0]], 1)
