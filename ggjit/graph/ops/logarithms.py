"""`log_softmax`, which keeps the small results that its obvious spelling loses."""

from __future__ import annotations

from ggjit.graph.dtypes import FLOAT32, promote
from ggjit.graph.operands import TensorLike, as_floats
from ggjit.graph.ops import reductions
from ggjit.graph.ops.logic import where
from ggjit.graph.ops.unary import exp, log1p
from ggjit.graph.shapes import as_axis
from ggjit.graph.tensor import Tensor


def widened(x: Tensor) -> Tensor:
    """A 16-bit float as float32, for a composition that must round only once."""
    return x.astype(promote(x.dtype, FLOAT32)) if x.dtype.kind == "float" else x


def log_softmax(x: TensorLike, /, axis: int = -1) -> Tensor:
    """log(softmax(x)) along an axis, which stays finite where the probability itself would round to 0."""
    x = as_floats(x)
    axis = as_axis("log_softmax", axis, x.shape)
    shifted = widened(x) - reductions.max(x, axis, keepdims=True)
    is_peak = shifted == 0  # its term of 1 is kept out of the sum, so that a near certainty does not round to 0
    others = reductions.sum(where(is_peak, 0, exp(shifted)), axis, keepdims=True)
    ties = reductions.sum(is_peak, axis, keepdims=True) - 1
    return (shifted - log1p(others + ties)).astype(x.dtype)
