"""Ops that rescale each row by a statistic of that row."""

from __future__ import annotations

from math import inf, nan

import numpy as np

from ggjit.errors import ArgumentError, ShapeError
from ggjit.graph.building import new_tensor
from ggjit.graph.cases import Case, N, floats, weights
from ggjit.graph.dtypes import FLOAT32, Array, promote
from ggjit.graph.op import op, per_element
from ggjit.graph.operands import TensorLike, as_float, as_floats, side_by_side
from ggjit.graph.ops import reductions
from ggjit.graph.ops.unary import rsqrt
from ggjit.graph.ops.views import broadcast_to
from ggjit.graph.shapes import as_axis, require_broadcasts
from ggjit.graph.tensor import Tensor


def _softmax(x: Array, axis: int) -> Array:
    peak = x.max(axis, keepdims=True, initial=-inf)
    weights = np.exp(x - np.where(peak == -inf, 0, peak))
    total = weights.sum(axis, keepdims=True)
    return np.asarray(weights / np.where(total == 0, 1, total))


@op(
    evaluate=_softmax,
    gradient=lambda g, y, x, axis: (g - reductions.sum(g * y, axis, keepdims=True)) * y,
    cases=[
        Case(floats(N, 67, special=(-inf, nan))),
        Case(floats(3, N, 19, low=-1e4, high=1e4), axis=1),
        Case(floats(9, 1, special=(-inf,))),
        Case(floats(2, 50_021, dtype="float32")),
        Case(floats(5, 37, dtype="float16")),
    ],
    flops=per_element(18),
)
def softmax(x: TensorLike, /, axis: int = -1) -> Tensor:
    """exp(x) / sum(exp(x)) along an axis. A row that is all −inf gives zeros."""
    x = as_floats(x)
    return new_tensor("softmax", [x], x.shape, x.dtype, axis=as_axis("softmax", axis, x.shape))


def _norm(name: str, x: TensorLike, eps: float, *parameters: TensorLike) -> Tensor:
    if parameters and isinstance(parameters[0], tuple):
        raise ArgumentError(f"{name}: {parameters[0]} is in the weight's place; it takes no shape")
    x, *rows = map(as_floats, side_by_side(x, *parameters))
    if not x.ndim:
        raise ShapeError(f"{name}: shape () has no axis to normalise")
    if not as_float(name, "eps", eps) >= 0:
        raise ArgumentError(f"{name}: eps must be a number that is not negative, not {eps!r}")
    for row in rows:
        require_broadcasts(name, f"for {x.shape}, a weight or bias", row.shape, x.shape[-1:])
    inputs = [x, *(broadcast_to(row, x.shape[-1:]) for row in rows)]
    return new_tensor(name, inputs, x.shape, promote(*(tensor.dtype for tensor in inputs)), eps=float(eps))


def _rms_norm(x: Array, weight: Array | float = 1, *, eps: float) -> Array:
    return np.asarray(x / np.sqrt((x * x).sum(-1, keepdims=True) / x.shape[-1] + eps) * weight)


def _decompose_rms_norm(x: Tensor, *weight: Tensor, eps: float) -> Tensor:
    x = x.astype(promote(x.dtype, FLOAT32))
    normal = x * rsqrt(reductions.mean(x * x, -1, keepdims=True) + eps)
    return normal * weight[0] if weight else normal


def _rms_norm_gradient(g: Tensor, y: Tensor, x: Tensor, *weight: Tensor, eps: float) -> list[Tensor]:
    x = x.astype(g.dtype)
    scale, weighted = rsqrt(reductions.mean(x * x, -1, keepdims=True) + eps), g * weight[0] if weight else g
    along_x = reductions.mean(weighted * x, -1, keepdims=True) * scale * scale
    return [(weighted - x * along_x) * scale, g * x * scale][: 1 + len(weight)]


@op(
    evaluate=_rms_norm,
    decompose=_decompose_rms_norm,
    gradient=_rms_norm_gradient,
    cases=[
        Case(floats(N, 67, special=(nan,))),
        Case(floats(2, 3, 1031, low=-1e7, high=1e7), weights(1031, dtype="bfloat16"), eps=1e-5),
        Case(floats(3, N, dtype="float16")),
        Case(floats(3, 5, low=0, high=0)),
    ],
    flops=per_element(4),
)
def rms_norm(x: TensorLike, /, weight: TensorLike = None, eps: float = 1e-6) -> Tensor:
    """x / sqrt(mean(x²) + eps) · weight, along the last axis."""
    return _norm("rms_norm", x, eps, *([] if weight is None else [weight]))


def _layer_norm(x: Array, weight: Array | float = 1, bias: Array | float = 0, *, eps: float) -> Array:
    return _rms_norm(x - x.sum(-1, keepdims=True) / x.shape[-1], weight, eps=eps) + bias


def _decompose_layer_norm(x: Tensor, *parameters: Tensor, eps: float) -> Tensor:
    x = x.astype(promote(x.dtype, FLOAT32))
    scaled = rms_norm(x - reductions.mean(x, -1, keepdims=True), parameters[0] if parameters else None, eps)
    return scaled + parameters[1] if len(parameters) > 1 else scaled


@op(
    evaluate=_layer_norm,
    decompose=_decompose_layer_norm,
    cases=[
        Case(floats(N, 67)),
        Case(floats(2, 3, 1031, low=99, high=101), weights(1031), floats(1031), eps=1e-3),
        Case(floats(3, 19), bias=floats(19)),
    ],
    flops=per_element(7),
)
def layer_norm(x: TensorLike, /, weight: TensorLike = None, bias: TensorLike = None, eps: float = 1e-5) -> Tensor:
    """(x − mean(x)) / sqrt(var(x) + eps) · weight + bias, along the last axis."""
    if bias is None:
        return _norm("layer_norm", x, eps, *([] if weight is None else [weight]))
    if weight is None:
        x, bias = map(as_floats, side_by_side(x, bias))
        weight = np.ones((), bias.dtype.dtype)
    return _norm("layer_norm", x, eps, weight, bias)
