"""Binary search in a sorted vector."""

from __future__ import annotations

from math import inf, nan

import numpy as np

from ggjit.errors import ArgumentError, ShapeError
from ggjit.graph.building import new_tensor
from ggjit.graph.cases import Case, N, floats, ints
from ggjit.graph.dims import product, same, upper
from ggjit.graph.dtypes import INT64
from ggjit.graph.op import op
from ggjit.graph.operands import TensorLike, as_indices, unify
from ggjit.graph.ops.indexing import take
from ggjit.graph.tensor import Tensor

_SORTED = np.array([-inf, -2, -2, -0.0, 0.0, 1, 1, 1, 2.5, inf, nan, nan], np.float32)


@op(
    evaluate=np.searchsorted,
    cases=[
        Case(_SORTED, floats(N, 19, special=tuple(_SORTED.tolist()))),
        Case(_SORTED, floats(67, special=tuple(_SORTED.tolist())), side="right"),
        Case(np.arange(-40, 40, dtype=np.int32) // 3, ints(3, 37, low=-20, high=20)),
    ],
    flops=lambda node: product(node.shape) * 8 * upper(node.inputs[0].shape[0]).bit_length(),
)
def searchsorted(x1: TensorLike, x2: TensorLike, /, *, side: str = "left", sorter: TensorLike = None) -> Tensor:
    """For each element of `x2`, the int64 position at which inserting it keeps the vector `x1` in rising order.

    That is before its equals, or with `side="right"` after them. NaN is the largest value. If `x1` is not sorted,
    `sorter` gives the indices that sort it.
    """
    table, values = unify(x1, x2)
    if table.ndim != 1:
        raise ShapeError(f"searchsorted: it searches a vector, not shape {table.shape}")
    if not isinstance(side, str) or side not in ("left", "right"):
        raise ArgumentError(f"searchsorted: side must be 'left' or 'right', not {side!r}")
    if sorter is not None:
        order = as_indices("searchsorted", sorter)
        if not same(table.shape, order.shape):
            raise ShapeError(f"searchsorted: a vector of shape {table.shape} cannot have a sorter of {order.shape}")
        table = take(table, order)
    return new_tensor("searchsorted", (table, values), values.shape, INT64, side=side)
