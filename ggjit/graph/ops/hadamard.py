"""The fast Walsh-Hadamard transform."""

from __future__ import annotations

import numpy as np

from ggjit.errors import ShapeError
from ggjit.graph.building import new_tensor
from ggjit.graph.cases import Case, N, floats
from ggjit.graph.dims import Size, product
from ggjit.graph.dtypes import FLOAT32, Array, promote
from ggjit.graph.leaves import constant
from ggjit.graph.op import op, ops
from ggjit.graph.operands import TensorLike, as_floats
from ggjit.graph.ops.views import reshape
from ggjit.graph.tensor import Tensor

_LARGEST_FACTOR = 32


def _fwht(x: Array) -> Array:
    size = x.shape[-1]
    for stage in range(size.bit_length() - 1):
        a, b = np.moveaxis(x.reshape(-1, 2, 1 << stage), 1, 0)
        x = np.stack([a + b, a - b], 1).reshape(x.shape)
    return np.asarray(x / np.sqrt(size))


def _decompose(x: Tensor) -> Tensor:
    """The matrix is a Kronecker product of small ones, each of which acts on some bits of the index."""
    shape, size, done = x.shape, int(x.shape[-1]), 1
    while done < size:
        factor = min(_LARGEST_FACTOR, size // done)
        matrix = constant(_fwht(np.eye(factor)), x.dtype)
        x = reshape(x, (product(shape[:-1]), size // factor, factor))
        x, done = (x @ matrix).mT, done * factor
    return reshape(x, shape)


def _flops(node: Tensor) -> Size:
    return product(node.shape) * int(node.shape[-1]).bit_length()


@op(
    evaluate=_fwht,
    decompose=_decompose,
    gradient=lambda g, y, x: ops.fwht(g),
    flops=_flops,
    cases=[Case(floats(N, 128)), Case(floats(2, 3, 2, dtype="float16")), Case(floats(2048))],
)
def fwht(x: TensorLike, /) -> Tensor:
    """The orthonormal Walsh-Hadamard transform, in Sylvester's order, along the last axis. It is its own inverse."""
    x = as_floats(x)
    size = x.shape[-1] if x.ndim else 0
    if not isinstance(size, int) or size.bit_count() != 1:
        raise ShapeError(f"fwht: the last axis of shape {x.shape} must be a fixed power of two")
    wide = x.astype(promote(x.dtype, FLOAT32))
    return new_tensor("fwht", [wide], x.shape, wide.dtype).astype(x.dtype)
