"""`log_softmax`, which keeps the small results that its obvious spelling loses."""

from __future__ import annotations

from math import inf, nan

import numpy as np

from ggjit.graph.building import new_tensor
from ggjit.graph.cases import Case, N, floats
from ggjit.graph.dtypes import FLOAT32, Array, promote
from ggjit.graph.op import op, per_element
from ggjit.graph.operands import TensorLike, as_floats
from ggjit.graph.ops import reductions
from ggjit.graph.ops.logic import where
from ggjit.graph.ops.unary import exp, log1p
from ggjit.graph.shapes import as_axis
from ggjit.graph.tensor import Tensor


def widened(x: Tensor) -> Tensor:
    """A 16-bit float as float32, for a composition that must round only once."""
    return x.astype(promote(x.dtype, FLOAT32)) if x.dtype.kind == "float" else x


def _log_softmax(x: Array, axis: int) -> Array:
    shifted = x - x.max(axis, keepdims=True, initial=-inf)
    is_peak = shifted == 0  # its term of 1 is kept out of the sum, so that a near certainty does not round to 0
    others = np.where(is_peak, 0, np.exp(shifted)).sum(axis, keepdims=True)
    return np.asarray(shifted - np.log1p(others + (is_peak.sum(axis, keepdims=True) - 1)))


def _decompose(x: Tensor, axis: int) -> Tensor:
    shifted = widened(x) - reductions.max(x, axis, keepdims=True)
    others = reductions.sum(where(shifted == 0, 0, exp(shifted)), axis, keepdims=True)
    return shifted - log1p(others + (reductions.sum(shifted == 0, axis, keepdims=True) - 1))


@op(
    evaluate=_log_softmax,
    decompose=_decompose,
    gradient=lambda g, y, x, axis: g - reductions.sum(g, axis, keepdims=True) * exp(widened(y)),
    cases=[Case(floats(N, 67, special=(-inf, nan))), Case(floats(3, N + 1, 19, low=-99, high=99), axis=1)],
    flops=per_element(18),
)
def log_softmax(x: TensorLike, /, axis: int = -1) -> Tensor:
    """log(softmax(x)) along an axis, which stays finite where the probability itself would round to 0."""
    x = as_floats(x)
    return new_tensor("log_softmax", [x], x.shape, x.dtype, axis=as_axis("log_softmax", axis, x.shape))
