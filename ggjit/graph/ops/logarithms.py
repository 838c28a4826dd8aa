"""Compositions that keep the small results which their obvious spellings lose."""

from __future__ import annotations

from math import inf

from ggjit.graph.dtypes import FLOAT32, promote
from ggjit.graph.operands import TensorLike, as_floats
from ggjit.graph.ops import reductions
from ggjit.graph.ops.logic import where
from ggjit.graph.ops.unary import exp, log, tanh
from ggjit.graph.shapes import as_axis
from ggjit.graph.tensor import Tensor


def widened(x: Tensor) -> Tensor:
    """A 16-bit float as float32, for a composition that must round only once."""
    return x.astype(promote(x.dtype, FLOAT32)) if x.dtype.kind == "float" else x


def log1p(x: Tensor) -> Tensor:
    """log(1 + x), in Kahan's way: a factor makes up for the rounding of 1 + x."""
    wide = widened(x)
    rounded = 1 + wide
    exact = where(rounded == inf, rounded, log(rounded) * (wide / (rounded - 1)))
    return where(rounded == 1, wide, exact).astype(x.dtype)


def expm1(x: Tensor) -> Tensor:
    """exp(x) − 1. Near zero, where that cancels, it is tanh(x / 2) · (exp(x) + 1)."""
    wide = widened(x)
    grown = exp(wide)
    near = where(abs(wide) < 1e-20, wide, tanh(wide / 2) * (grown + 1))
    return where(abs(wide) < 1, near, grown - 1).astype(x.dtype)


def log_softmax(x: TensorLike, /, axis: int = -1) -> Tensor:
    """log(softmax(x)) along an axis, which stays finite where the probability itself would round to 0."""
    x = as_floats(x)
    axis = as_axis("log_softmax", axis, x.shape)
    shifted = widened(x) - reductions.max(x, axis, keepdims=True)
    is_peak = shifted == 0  # its term of 1 is kept out of the sum, so that a near certainty does not round to 0
    others = reductions.sum(where(is_peak, 0, exp(shifted)), axis, keepdims=True)
    ties = reductions.sum(is_peak, axis, keepdims=True) - 1
    return (shifted - log1p(others + ties)).astype(x.dtype)
