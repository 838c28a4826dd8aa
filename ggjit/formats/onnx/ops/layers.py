"""ONNX's products, norms and softmax."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal

from ggjit.errors import FormatError
from ggjit.formats.onnx.converters import NodeContext, converts
from ggjit.formats.onnx.ops import quantized
from ggjit.graph.dims import product
from ggjit.graph.dtypes import FLOAT32
from ggjit.graph.ops import normalization, reductions, unary
from ggjit.graph.ops.contractions import einsum
from ggjit.graph.ops.creation import arange
from ggjit.graph.ops.factorizations import det
from ggjit.graph.ops.logarithms import log_softmax, widened
from ggjit.graph.ops.logic import where
from ggjit.graph.ops.matmul import linear, matmul
from ggjit.graph.ops.pooling import avg_pool2d
from ggjit.graph.ops.views import broadcast_to
from ggjit.graph.shapes import as_axis
from ggjit.graph.tensor import Tensor

converts("Det")(det)


@converts("MatMul")
def product_of(a: Tensor, b: Tensor, *, context: NodeContext) -> Tensor:
    exact = quantized.product_of_codes(a, b, False, context)
    return matmul(a, b) if exact is None else exact


@converts("Einsum")
def contraction(*operands: Tensor, equation: str) -> Tensor:
    return einsum(equation.replace(" ", ""), *operands).astype(operands[0].dtype)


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
    context: NodeContext,
) -> Tensor:
    if a.dtype.kind == "int":
        if alpha % 1 or beta % 1:
            raise FormatError("a fractional alpha or beta is not supported for integers")
        alpha, beta = int(alpha), int(beta)
    if transA or (result := quantized.product_of_codes(a, b, bool(transB), context)) is None:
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


def _hard_max(x: Tensor, axis: int) -> Tensor:
    places = arange(x.shape[axis]).reshape((x.shape[axis], *[1] * (x.ndim - 1 - axis % x.ndim)))
    return (reductions.argmax(x, axis, keepdims=True) == places).astype(x.dtype)


converts("Hardmax")(_along_an_axis(_hard_max))


@converts("LpNormalization")
def unit_vectors(x: Tensor, *, axis: int = -1, p: Literal[1, 2] = 2) -> Tensor:
    total = reductions.sum(abs(widened(x)) if p == 1 else widened(x) ** 2, axis, keepdims=True)
    return where(total == 0, 0, x / (total if p == 1 else unary.sqrt(total))).astype(x.dtype)


@converts("LRN")
def local_response_norm(x: Tensor, *, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1, size: int) -> Tensor:
    planes = widened(x).reshape((x.shape[0], 1, x.shape[1], product(x.shape[2:])))
    means = avg_pool2d(planes * planes, (size, 1), 1, [((size - 1) // 2, size // 2), 0])
    return (x / (bias + alpha * means.reshape(x.shape)) ** beta).astype(x.dtype)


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


@converts("RMSNormalization", "SimplifiedLayerNormalization")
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
