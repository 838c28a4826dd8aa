"""The diagonals of matrices, as a view."""

from __future__ import annotations

from ggjit.errors import ShapeError
from ggjit.graph.building import new_tensor
from ggjit.graph.cases import Case, N, floats, ints
from ggjit.graph.dims import is_integer, minimum
from ggjit.graph.layout import Layout
from ggjit.graph.op import op, ops, per_element
from ggjit.graph.operands import TensorLike, plain
from ggjit.graph.tensor import Tensor


def _diagonal(layout: Layout) -> Layout:
    shape, strides, offset = layout
    return Layout((*shape[:-2], minimum(*shape[-2:])), (*strides[:-2], strides[-2] + strides[-1]), offset)


def _gradient(g: Tensor, y: Tensor, x: Tensor) -> Tensor:
    return ops.update(ops.full(x.shape, 0, dtype=g.dtype), _diagonal(Layout.dense(x.shape)), g)


@op(
    view=_diagonal, gradient=_gradient, cases=[Case(floats(3, N, N)), Case(ints(N, 19), offset=2)], flops=per_element(0)
)
def diagonal(x: TensorLike, /, *, offset: int = 0) -> Tensor:
    """The diagonal of each matrix. A positive offset picks one above the main diagonal, and a negative one below."""
    x = plain(x)
    if x.ndim < 2:
        raise ShapeError(f"diagonal: shape {x.shape}: a matrix has at least two axes")
    if not is_integer(offset):
        raise ShapeError(f"diagonal: the offset must be an integer, not {offset!r}")
    part = x[..., max(0, -int(offset)) :, max(0, int(offset)) :]
    return new_tensor("diagonal", [part], _diagonal(part.layout).shape, x.dtype)
