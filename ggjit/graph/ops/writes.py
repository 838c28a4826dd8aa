"""The ops that write to a state, and return its next version."""

from __future__ import annotations

import numpy as np

from ggjit.errors import DTypeError, GraphError, ShapeError
from ggjit.graph.cases import Case, N, floats, ints
from ggjit.graph.dims import Expr, product
from ggjit.graph.dtypes import Array, promote
from ggjit.graph.leaves import constant
from ggjit.graph.op import IndexRange, op
from ggjit.graph.operands import TensorLike, as_indices, as_tensor, plain
from ggjit.graph.ops.updates import put_gradient
from ggjit.graph.shapes import as_axis, replaced, require_broadcasts
from ggjit.graph.state import State, Write
from ggjit.graph.tensor import Tensor


def _version(op: str, state: Tensor) -> State | Write:
    if not isinstance(state, State | Write):
        raise GraphError(f"{op}: {state!r} is neither a state nor the result of a write to one")
    return state


def _storable(op: str, values: TensorLike, state: Tensor) -> Tensor:
    if not isinstance(values, Tensor):
        return as_tensor(values, state.dtype) if isinstance(values, Expr) else constant(values, state.dtype)
    if promote(values.dtype, state.dtype).kind != state.dtype.kind:
        raise DTypeError(f"{op}: cannot store {values.dtype} values in a {state.dtype} state; use astype")
    return plain(values)


def _set_rows(state: Array, indices: Array, values: Array, axis: int) -> Array:
    result = state.copy()
    rows = np.broadcast_to(values, (*state.shape[:axis], indices.size, *state.shape[axis + 1 :]))
    _, from_end = np.unique(indices[::-1], return_index=True)
    last = indices.size - 1 - from_end  # of the rows that share an index, the last one wins
    np.moveaxis(result, axis, 0)[indices[last]] = np.moveaxis(rows, axis, 0)[last]
    return result


@op(
    evaluate=_set_rows,
    gradient=put_gradient,
    indices=lambda node: IndexRange(1, 0, node.shape[node.attrs["axis"]]),
    flops=lambda node: product(replaced(node.shape, node.attrs["axis"], *node.inputs[1].shape)),
    cases=[
        Case(floats(3, 53, 19, dtype="float16", leaf="state"), ints(N, low=0, high=53), floats(3, N, 19)),
        Case(floats(11, 5, leaf="state"), ints(7, dtype="int64", low=0, high=5), floats(11, 7), axis=1),
        Case(ints(11, leaf="state"), ints(3, low=0, high=11), ints(), axis=0),
    ],
    writes_state=True,
    in_place=True,
    takes_complex=True,
)
def set_rows(state: Tensor, indices: TensorLike, values: TensorLike, axis: int = -2) -> Tensor:
    """Writes `values` at `indices` along an axis of a state. Of rows with one index, the last wins."""
    state, indices = _version("set_rows", state), as_indices("set_rows", indices)
    axis = as_axis("set_rows", axis, state.shape)
    if indices.ndim != 1:
        raise ShapeError(f"set_rows: the indices must have one axis, not shape {indices.shape}")
    values = _storable("set_rows", values, state)
    require_broadcasts("set_rows", "values", values.shape, replaced(state.shape, axis, *indices.shape))
    return Write("set_rows", state, indices, values, axis=axis)


@op(
    evaluate=lambda state, value: np.broadcast_to(value, state.shape),
    gradient=lambda g, y, state, value: (None, g),
    cases=[Case(floats(5, 19, dtype="float16", leaf="state"), floats(19)), Case(ints(leaf="state"), ints())],
    elementwise=True,
    writes_state=True,
)
def assign(state: Tensor, value: TensorLike) -> Tensor:
    """Replaces the whole of a state, if the call succeeds."""
    state = _version("assign", state)
    value = _storable("assign", value, state)
    require_broadcasts("assign", "a value", value.shape, state.shape)
    return Write("assign", state, value.astype(state.dtype))
