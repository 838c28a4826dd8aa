"""ONNX's products, norms and softmax."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal

from ggjit.errors import FormatError
from ggjit.formats.onnx.converters import NodeContext, converts
from ggjit.graph.dims import product
from ggjit.graph.dtypes import FLOAT32
from ggjit.graph.ops import normalization, reductions, unary
from ggjit.graph.ops.logarithms import log_softmax, widened
from ggjit.graph.ops.matmul import linear, matmul
from ggjit.graph.ops.views import broadcast_to
from ggjit.graph.shapes import as_axis
from ggjit.graph.tensor import Tensor

converts("MatMul")(matmul)


@converts("Gemm")
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1,
    beta: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    if a.dtype.kind == "int":
        if alpha % 1 or beta % 1:
            raise FormatError("a fractional alpha or beta is not supported for integers")
        alpha, beta = int(alpha), int(beta)
    result = linear(a.mT if transA and a.ndim > 1 else a, b if transB else b.mT)
    result = result if alpha == 1 else result * alpha
    return result if c is None or beta == 0 else result + (c if beta == 1 else c * beta)


def _rows(x: Tensor, axis: int) -> Tensor:
    """Flattens the axes from `axis` on into one."""
    axis = as_axis("flatten", axis, x.shape)
    return x.reshape((*x.shape[:axis], product(x.shape[axis:])))


def _along_an_axis(function: Callable[[Tensor, int], Tensor]) -> Callable[..., Tensor]:
    def convert(x: Tensor, *, axis: int | None = None, context: NodeContext) -> Tensor:
        if context.opset >= 13:
            return function(x, -1 if axis is None else axis)
        return function(_rows(x, 1 if axis is None else axis), -1).reshape(x.shape)

    return convert


converts("Softmax")(_along_an_axis(normalization.softmax))
converts("LogSoftmax")(_along_an_axis(log_softmax))


def _normalised(norm: Callable[..., Tensor], x: Tensor, axis: int, eps: float, *given: Tensor | None) -> Tensor:
    """A norm over the axes from `axis` on, with a scale and perhaps a bias, which may also vary along the others."""
    rows, parameters = _rows(x, axis), [parameter for parameter in given if parameter is not None]
    row_shape = x.shape[rows.ndim - 1 :]
    if all(parameter.ndim <= len(row_shape) for parameter in parameters):
        flat = [broadcast_to(parameter, row_shape).reshape(rows.shape[-1:]) for parameter in parameters]
        return norm(rows, *flat, eps=eps).reshape(x.shape)
    return sum(parameters[1:], norm(rows, eps=eps).reshape(x.shape) * parameters[0])


@converts("LayerNormalization")
def layer_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: Literal[1] = 1,
) -> tuple[Tensor, Tensor, Tensor]:
    result = _normalised(normalization.layer_norm, x, axis, epsilon, scale, bias)
    stashed, axes = x.astype(FLOAT32), range(axis % x.ndim, x.ndim)
    mean = reductions.mean(stashed, axes, keepdims=True)
    return result, mean, unary.rsqrt(reductions.mean((stashed - mean) ** 2, axes, keepdims=True) + epsilon)


@converts("RMSNormalization")
def rms_norm(x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: Literal[1] = 1) -> Tensor:
    return _normalised(normalization.rms_norm, x, axis, epsilon, scale).astype(scale.dtype)


def _per_channel(values: Tensor, x: Tensor) -> Tensor:
    return values.reshape((*values.shape, *[1] * (x.ndim - 1 - values.ndim)))


@converts("InstanceNormalization")
def instance_norm(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    return _normalised(normalization.layer_norm, x, 2, epsilon, _per_channel(scale, x), _per_channel(bias, x))


@converts("GroupNormalization")
def group_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: Literal[1] = 1,
    context: NodeContext,
) -> Tensor:
    normal = normalization.layer_norm(x.reshape((x.shape[0], num_groups, -1)), eps=epsilon)
    if context.opset >= 21:  # before, there is a scale and a bias for each group, not for each channel
        normal = normal.reshape(x.shape)
    return (normal * _per_channel(scale, normal) + _per_channel(bias, normal)).reshape(x.shape)


@converts("BatchNormalization")
def batch_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,  # before opset 9; with 0, the parameters have more axes
    training_mode: Literal[0] = 0,
    context: NodeContext,
) -> Tensor:
    if context.outputs > 1:  # how older opsets ask for it
        raise FormatError("training mode is not supported")
    factor = widened(scale) / unary.sqrt(widened(variance) + epsilon)
    return (x * _per_channel(factor, x) + _per_channel(bias - mean * factor, x)).astype(x.dtype)
