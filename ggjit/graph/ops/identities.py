"""Ops that leave values as they are, and mark a place in a graph for the transforms. Rewrites remove them."""

from __future__ import annotations

import numpy as np

from ggjit.graph.building import new_tensor
from ggjit.graph.cases import Case, N, floats
from ggjit.graph.op import op, piecewise_constant
from ggjit.graph.operands import TensorLike, plain
from ggjit.graph.tensor import Tensor

IDENTITIES = ("identity", "stop_gradient")


@op(evaluate=np.asarray, gradient=lambda g, y, x: g, cases=[Case(floats(N, 19))], elementwise=True)
def identity(x: TensorLike, /) -> Tensor:
    """The same values, in a tensor that shares neither its readers nor later writes with `x`."""
    x = plain(x)
    return new_tensor("identity", [x], x.shape, x.dtype)


@op(evaluate=np.asarray, gradient=piecewise_constant, cases=[Case(floats(N, 19))], elementwise=True)
def stop_gradient(x: TensorLike, /) -> Tensor:
    """The same values, which gradients treat as constant."""
    x = plain(x)
    return new_tensor("stop_gradient", [x], x.shape, x.dtype)


def as_read(x: Tensor) -> Tensor:
    """A node's operand or result as the node knows it. Ops would take `x` itself as it is after any `x[i] = v`."""
    return x if x.base.successor is None else new_tensor("identity", [x], x.shape, x.dtype)
