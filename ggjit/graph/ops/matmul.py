"""Matrix products."""

from __future__ import annotations

from math import nan

import numpy as np

from ggjit.errors import DTypeError, ShapeError
from ggjit.graph.building import new_tensor
from ggjit.graph.cases import Case, N, floats, ints, weights
from ggjit.graph.dims import Size, product
from ggjit.graph.dtypes import BOOL, COMPLEX64, COMPLEX128, FLOAT32, FLOAT64, INT8, INT32, QUANTIZED, DType, promote
from ggjit.graph.op import op
from ggjit.graph.operands import TensorLike, as_tensor, plain, side_by_side
from ggjit.graph.ops.arithmetic import add
from ggjit.graph.ops.views import expand_dims, squeeze
from ggjit.graph.shapes import broadcast, require_broadcasts, require_same
from ggjit.graph.tensor import Tensor

_DOUBLE_OR_COMPLEX = FLOAT64, COMPLEX64, COMPLEX128


def _flops(node: Tensor) -> Size:
    return product((2, *node.shape, node.inputs[0].shape[-1]))


def _operands(name: str, x: Tensor, w: Tensor, rows: Tensor) -> tuple[Tensor, Tensor, DType]:
    """Narrow and quantised weights are kept as they are. `rows` is `w` with the inner axis last."""
    dtype = promote(x.dtype, w.dtype)
    if dtype.kind == "bool":
        raise DTypeError(f"{name}: takes int or float operands, not bool; use astype")
    if w.dtype.is_quantized and (w.ndim > 2 or not rows.layout.has_whole_blocks(w.dtype.block_size)):
        w = plain(w)
    if dtype is INT32 and w.dtype is INT8:
        return x, w, dtype
    x, w = (
        t.astype(dtype) if t.dtype.kind in ("int", "bool") or dtype in _DOUBLE_OR_COMPLEX else t for t in (plain(x), w)
    )
    return x, w, dtype


def _summed_outer_products(a: Tensor, b: Tensor) -> Tensor:
    """The sum of the outer products of all their rows, as one product."""
    first, second = (x.reshape((product(x.shape[:-1]), x.shape[-1])) for x in (a, b))
    return matmul(first.mT, second)


def _matmul_gradient(g: Tensor, y: Tensor, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    return matmul(g, b.mT), _summed_outer_products(a, g) if b.ndim == 2 else matmul(a.mT, g)


@op(
    evaluate=np.matmul,
    gradient=_matmul_gradient,
    flops=_flops,
    takes_complex=True,
    cases=[
        Case(floats(N, 67), floats(67, 37)),
        Case(floats(3, 1, 7, N), floats(2, N, 19)),
        Case(floats(5, 19), floats(19, N, dtype="float16")),
        Case(floats(7, 19, dtype="bfloat16"), floats(19, 5, dtype="bfloat16")),
        Case(floats(2, N, 67), weights(67, 101)),
        Case(floats(211, 1031), weights(1031, 67)),
        Case(floats(2, N, 167, dtype="float64"), floats(2, 167, 53, dtype="float64")),
        Case(floats(N, 67, dtype="float64"), weights(67, 13, dtype="float64")),
        Case(floats(7, 1031), floats(1031, 1061)),
        Case(floats(2, 3, N, dtype="float64"), floats(N, 37, dtype="float64")),
        Case(floats(1031), floats(1031)),
        Case(floats(37, 67), floats(67)),
        Case(floats(67), floats(3, 67, 37)),
        Case(floats(2, 100_003, low=0), floats(100_003, 5, low=0)),
        Case(floats(3, 0), weights(0, 5)),
        Case(weights(5, 64, dtype="q4_0"), floats(64, 3)),
        Case(ints(2, 5, 19), ints(19, 7)),
    ],
)
def matmul(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """`x1 @ x2`, with NumPy's rules for vectors and batches."""
    a, b = map(as_tensor, side_by_side(x1, x2))
    operands = f"{a.shape} @ {b.shape}"
    if not a.ndim or not b.ndim:
        raise ShapeError(f"matmul: {operands}: each operand needs at least one axis")
    require_same("matmul", operands, "the inner sizes", a.shape[-1], b.shape[max(-2, -b.ndim)])
    if b.ndim == 1:
        return squeeze(matmul(a, expand_dims(b, 0).mT), -1)
    if a.ndim == 1:
        return squeeze(matmul(expand_dims(a, 0), b), -2)
    batch = broadcast("matmul", a.shape[:-2], b.shape[:-2], operands=operands)
    if a.dtype is BOOL and b.dtype is BOOL:
        return matmul(a.astype(FLOAT32), b.astype(FLOAT32)).astype(BOOL)
    a, b, dtype = _operands("matmul", a, b, b.mT)
    return new_tensor("matmul", (a, b), (*batch, a.shape[-2], b.shape[-1]), dtype)


@op(
    evaluate=lambda x, weight: x @ weight.T,
    decompose=lambda x, weight: matmul(x, weight.mT),
    gradient=lambda g, y, x, weight: (matmul(g, weight), _summed_outer_products(g, x)),
    flops=_flops,
    takes_complex=True,
    cases=[
        *(Case(floats(N, 67), weights(101, 67, dtype=of)) for of in ("float32", "float16", "bfloat16")),
        *(Case(floats(N, 768, special=(nan,)), weights(53, 768, dtype=of.name), floats(53)) for of in QUANTIZED),
        *(Case(floats(2, 67, 2304, low=-1e7, high=1e7), weights(37, 2304, dtype=of)) for of in ("q8_0", "q4_k")),
        Case(floats(32, low=0, high=0), weights(5, 32, dtype="q4_0")),
        Case(floats(3, N, 37), floats(19, 37), floats(19)),
        Case(floats(11, 1031), floats(N, 1031), floats(N)),
        Case(floats(1031), floats(37, 1031, dtype="float16")),
        Case(ints(19), ints(7, 19)),
        Case(ints(N, 19), ints(7, 19, dtype="int8")),
    ],
)
def linear(x: TensorLike, weight: TensorLike, bias: TensorLike = None) -> Tensor:
    """`x @ weight.T + bias`, for a weight of shape (out, in) and any dtype. The bias is an `add` node."""
    x, weight, bias = side_by_side(x, weight, bias)
    x, weight = as_tensor(x), as_tensor(weight)
    operands = f"x {x.shape} and weight {weight.shape}"
    if not x.ndim or weight.ndim != 2:
        raise ShapeError(f"linear: {operands}: x must be (..., in) and the weight (out, in)")
    require_same("linear", f"{operands}, which is (out, in)", "the inner sizes", x.shape[-1], weight.shape[-1])
    x, weight, dtype = _operands("linear", x, weight, weight)
    result = new_tensor("linear", (x, weight), (*x.shape[:-1], weight.shape[0]), dtype)
    if bias is None:
        return result
    require_broadcasts("linear", f"for {operands}, a bias", as_tensor(bias).shape, result.shape)
    return add(result, bias)
