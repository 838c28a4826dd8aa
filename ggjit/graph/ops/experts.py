"""The product of a mixture of experts, in which each row chooses its own matrix."""

from __future__ import annotations

from math import nan

import numpy as np

from ggjit.errors import ShapeError
from ggjit.graph.building import new_tensor
from ggjit.graph.cases import Case, N, floats, ints, weights
from ggjit.graph.dims import product
from ggjit.graph.dtypes import FLOAT64, Array, promote
from ggjit.graph.op import IndexRange, op, ops
from ggjit.graph.operands import TensorLike, as_floats, as_indices, as_tensor, plain, side_by_side
from ggjit.graph.ops.indexing import take
from ggjit.graph.ops.matmul import matmul
from ggjit.graph.ops.views import broadcast_to, reshape
from ggjit.graph.shapes import broadcast, require_same
from ggjit.graph.tensor import Tensor


def _evaluate(x: Array, weight: Array, experts: Array) -> Array:
    shape = np.broadcast_shapes(x.shape[:-1], experts.shape)
    x, experts = np.broadcast_to(x, (*shape, x.shape[-1])), np.broadcast_to(experts, shape)
    result = np.zeros((*shape, weight.shape[1]))
    for expert in np.unique(experts):
        result[experts == expert] = x[experts == expert] @ weight[expert].T
    return result


def _gradient(g: Tensor, y: Tensor, x: Tensor, weight: Tensor, experts: Tensor) -> tuple[Tensor, Tensor, None]:
    shape, count = g.shape[:-1], weight.shape[0]
    rows, gs, chosen = (
        reshape(broadcast_to(each, (*shape, each.shape[-1])), (product(shape), each.shape[-1]))
        for each in (x, g, experts[..., None])
    )
    is_own = ops.where(chosen < 0, chosen + count, chosen) == ops.arange(count)[:, None, None]
    return expert_linear(g, weight.mT, experts), matmul(ops.where(is_own, gs, 0).mT, rows), None


@op(
    evaluate=_evaluate,
    decompose=lambda x, weight, experts: matmul(take(weight, experts, 0), x[..., None])[..., 0],
    gradient=_gradient,
    indices=lambda node: IndexRange(2, -node.inputs[1].shape[0], node.inputs[1].shape[0]),
    flops=lambda node: product((2, *node.shape, node.inputs[0].shape[-1])),
    cases=[
        Case(floats(N, 1, 67), weights(5, 37, 67), ints(N, 2, low=-5, high=5)),
        Case(floats(N, 3, 256, special=(nan,)), weights(3, 53, 256, dtype="q4_k"), ints(N, 3, low=0, high=3)),
        Case(floats(3, 19), floats(4, 7, 19, dtype="float16"), ints(dtype="int64", low=0, high=4)),
    ],
)
def expert_linear(x: TensorLike, weight: TensorLike, experts: TensorLike, bias: TensorLike = None) -> Tensor:
    """`linear` for stacked weights of shape (experts, out, in): each row of `x` meets the matrix that `experts` names.

    The rows and the indices broadcast, so `x[:, None]` with indices of shape (tokens, k) gives (tokens, k, out). The
    weights may be quantised, and a bias has the shape (experts, out). Negative indices count from the end.
    """
    x, weight, bias = side_by_side(x, weight, bias)
    x, weight, experts = as_floats(x), as_tensor(weight), as_indices("expert_linear", experts)
    operands = f"x {x.shape}, weight {weight.shape} and experts {experts.shape}"
    if not x.ndim or weight.ndim != 3:
        raise ShapeError(f"expert_linear: {operands}: x must be (..., in) and the weight (experts, out, in)")
    require_same("expert_linear", operands, "the inner sizes", x.shape[-1], weight.shape[-1])
    rows = broadcast("expert_linear", x.shape[:-1], experts.shape, operands=operands)
    if not (weight.dtype.is_quantized and weight.layout.has_whole_blocks(weight.dtype.block_size)):
        weight = as_floats(plain(weight))
    if (dtype := promote(x.dtype, weight.dtype)) is FLOAT64:
        x, weight = x.astype(dtype), weight.astype(dtype)
    result = new_tensor("expert_linear", (x, weight, experts), (*rows, weight.shape[1]), dtype)
    if bias is None:
        return result
    if (bias := as_tensor(bias)).ndim != 2:
        raise ShapeError(f"expert_linear: {operands}: the bias must be (experts, out), not {bias.shape}")
    for own, wanted in zip(bias.shape, weight.shape, strict=False):
        require_same("expert_linear", f"{operands}, with a bias {bias.shape}", "their first sizes", own, wanted)
    return result + take(bias, experts, 0)
