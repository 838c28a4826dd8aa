"""ONNX's ops whose results have a size that depends on data."""

from __future__ import annotations

from ggjit.formats.onnx.converters import converts
from ggjit.graph.dims import minimum, product
from ggjit.graph.dtypes import BOOL
from ggjit.graph.ops import reductions
from ggjit.graph.ops.arranging import moveaxis, unstack
from ggjit.graph.ops.creation import arange, full
from ggjit.graph.ops.indexing import concat, stack, take
from ggjit.graph.ops.selection import nonzero, positions_of
from ggjit.graph.ops.sets import Distinct
from ggjit.graph.ops.sorting import argsort, cumsum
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
