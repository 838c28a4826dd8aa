"""The fused ops that ONNX Runtime's optimiser and quantiser write, in its domain "com.microsoft"."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Literal

from ggjit.errors import FormatError
from ggjit.formats.onnx.converters import Function, NodeContext, Quantized, converts
from ggjit.formats.onnx.ops import layers
from ggjit.formats.onnx.ops.elementwise import activation_named, leaky_relu
from ggjit.formats.onnx.ops.images import AutoPad, Ints, convolution
from ggjit.formats.onnx.ops.quantized import (
    along_axis,
    dequantized,
    integer_product,
    quantize,
    quantize_to_fit,
    scaled_product,
)
from ggjit.graph.dims import same
from ggjit.graph.dtypes import FLOAT32, INT32
from ggjit.graph.ops import reductions
from ggjit.graph.ops.arranging import moveaxis
from ggjit.graph.ops.attention import attention
from ggjit.graph.ops.creation import arange, zeros
from ggjit.graph.ops.indexing import concat, stack, take
from ggjit.graph.ops.logic import where
from ggjit.graph.ops.matmul import matmul
from ggjit.graph.ops.normalization import layer_norm, rms_norm, softmax
from ggjit.graph.ops.unary import gelu, sigmoid, silu
from ggjit.graph.tensor import Tensor


def _fuses(*ops: str) -> Callable[[Function], Function]:
    return converts(*(f"com.microsoft.{op}" for op in ops))


def _plus(x: Tensor, *terms: Tensor | None) -> Tensor:
    return sum((term for term in terms if term is not None), x)


_fuses("Gelu", "BiasGelu")(lambda x, bias=None: gelu(_plus(x, bias)))
_fuses("FastGelu")(lambda x, bias=None: gelu(_plus(x, bias), "tanh"))


@_fuses("QuickGelu")
def quick_gelu(x: Tensor, *, alpha: float = 1.702) -> Tensor:
    return silu(x) if alpha == 1 else x * sigmoid(alpha * x)


@_fuses("SkipLayerNormalization")
def residual_layer_norm(
    x: Tensor,
    skip: Tensor,
    scale: Tensor,
    shift: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
) -> tuple[Tensor, ...]:
    total = _plus(x, bias, skip)
    return *layers.layer_norm(total, scale, shift, epsilon=epsilon), total


@_fuses("SkipSimplifiedLayerNormalization")
def residual_rms_norm(
    x: Tensor, skip: Tensor, scale: Tensor, bias: Tensor | None = None, *, epsilon: float = 1e-12
) -> tuple[Tensor | FormatError, ...]:
    total, absent = _plus(x, bias, skip), FormatError("it needs the statistics of a norm, which are for training")
    return rms_norm(total, scale, epsilon), absent, absent, total


@_fuses("EmbedLayerNormalization")
def embedding(
    ids: Tensor,
    segment_ids: Tensor | None,
    words: Tensor,
    positions: Tensor,
    segments: Tensor | None,
    scale: Tensor,
    shift: Tensor,
    mask: Tensor | None = None,
    position_ids: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,  # the CPU's kernel does not read it
) -> tuple[Tensor, Tensor, Tensor]:
    places = arange(ids.shape[1]) if position_ids is None else position_ids
    segment = None if segments is None or segment_ids is None else take(segments, segment_ids, 0)
    total = _plus(take(words, ids, 0), take(positions, places, 0), segment)
    lengths = zeros(ids.shape[0], dtype=INT32) if mask is None else reductions.sum(mask == 1, 1).astype(INT32)
    return layer_norm(total, scale, shift, epsilon), lengths, total


@_fuses("FusedMatMul")
def transposed_product(
    a: Tensor,
    b: Tensor,
    *,
    alpha: float = 1,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Tensor:
    def arranged(x: Tensor, transposes: int, moves_batch: int) -> Tensor:
        x = moveaxis(x, 0, -2) if moves_batch else x
        return x.mT if transposes and x.ndim > 1 else x

    result = matmul(arranged(a, transA, transBatchA), arranged(b, transB, transBatchB))
    return result if alpha == 1 else result * alpha


@_fuses("FusedGemm")
def activated_product(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    activation: str,
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    alpha: float = 1,
    beta: float = 1,
    transA: int = 0,
    transB: int = 0,
    context: NodeContext,
) -> Tensor:
    result = layers.gemm(a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB, context=context)
    given = {"alpha": activation_alpha, "beta": activation_beta}
    return activation_named(activation)(result, **{name: value for name, value in given.items() if value is not None})


@_fuses("FusedConv")
def activated_convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    window = {"dilations": dilations, "kernel_shape": kernel_shape, "pads": pads, "strides": strides}
    result = _plus(convolution(x, weight, bias, auto_pad=auto_pad, group=group, **window), residual)
    return activation_named(activation)(result, *activation_params) if activation else result


@_fuses("MatMulIntegerToFloat")
def dequantized_product(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero: Tensor | None = None,
    b_zero: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    first, second = Quantized(a, a_scale, along_axis(a_zero, a, -2)), Quantized(b, b_scale, along_axis(b_zero, b, -1))
    return _plus(scaled_product(first, second), bias).astype(a_scale.dtype)


@_fuses("DynamicQuantizeMatMul")
def dynamic_product(
    x: Tensor, b: Tensor, b_scale: Tensor, b_zero: Tensor | None = None, bias: Tensor | None = None
) -> Tensor:
    a, a_scale, a_zero = quantize_to_fit(x)
    return dequantized_product(a, b, a_scale, b_scale, a_zero, b_zero, bias)


@_fuses("QGemm")
def quantized_gemm(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    c: Tensor | None = None,
    scale: Tensor | None = None,
    zero: Tensor | None = None,
    *,
    alpha: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    sums = _plus(integer_product(a.mT if transA else a, b.mT if transB else b, a_zero, b_zero), c)
    values = sums.astype(FLOAT32) * (alpha * a_scale * b_scale)
    return values if scale is None else quantize(values, scale, zero)


def _on_codes(function: Callable[..., Tensor], given: Sequence[Tensor], operands: int = 1) -> Tensor:
    """Each operand is given as its codes, its scale and its zero point. The result's scale and zero point follow."""
    values = [dequantized(given[n], given[n + 1], given[n + 2]) for n in range(0, 3 * operands, 3)]
    scale, *zero = given[3 * operands :]
    return quantize(function(*values), scale, *zero, output_dtype=given[0].dtype)


_fuses("QLinearAdd")(lambda *given: _on_codes(operator.add, given, 2))
_fuses("QLinearMul")(lambda *given: _on_codes(operator.mul, given, 2))
_fuses("QLinearSigmoid")(lambda *given: _on_codes(sigmoid, given))


@_fuses("QLinearLeakyRelu")
def quantized_leaky_relu(*given: Tensor, alpha: float = 0.01) -> Tensor:
    return _on_codes(lambda x: leaky_relu(x, alpha=alpha), given)


@_fuses("QLinearSoftmax")
def quantized_softmax(*given: Tensor, axis: int = -1, opset: int) -> Tensor:
    if opset < 13 and axis % given[0].ndim != given[0].ndim - 1:
        raise FormatError("before opset 13, it is supported only along the last axis")
    return _on_codes(lambda x: softmax(x, axis), given)


@_fuses("QLinearGlobalAveragePool")
def quantized_global_pool(*given: Tensor, channels_last: int = 0) -> Tensor:
    axes = range(1, given[0].ndim - 1) if channels_last else range(2, given[0].ndim)
    return _on_codes(lambda x: reductions.mean(x, axes, keepdims=True), given)


@_fuses("QLinearConcat")
def quantized_concat(scale: Tensor, zero: Tensor, *parts: Tensor, axis: int) -> Tensor:
    return _on_codes(lambda *values: concat(values, axis), (*parts, scale, zero), len(parts) // 3)


def _heads(x: Tensor, count: int) -> Tensor:
    """From (batch, tokens, width) to (batch, heads, tokens, dim), unless it is that already."""
    return x if x.ndim == 4 else x.reshape((*x.shape[:2], count, x.shape[2] // count)).swapaxes(1, 2)


def _attended(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, bias: Tensor | None, floor: float, scale: float, causal: int
) -> Tensor:
    """The mask holds each sequence's length, or a flag for each key, or one for each query and key."""
    if mask is not None:
        if mask.ndim > 3 or not (mask.ndim > 1 or same(mask.shape[0], q.shape[0])):
            raise FormatError(f"a mask of shape {mask.shape} is not supported")
        seen = arange(k.shape[2]) < mask[:, None] if mask.ndim == 1 else mask > 0
        hiding = where(seen[:, None, None] if seen.ndim == 2 else seen[:, None], zeros((), dtype=q.dtype), floor)
        bias = _plus(hiding, bias)
    result = attention(q, k, v, mask=bias, causal=bool(causal), scale=scale or None).swapaxes(1, 2)
    return result.reshape((*result.shape[:2], result.shape[2] * result.shape[3]))


def _self_attention(
    parts: Sequence[Tensor], heads: int, past: Tensor | None, *options: Tensor | float | None
) -> list[Tensor]:
    q, k, v = (_heads(part, heads) for part in parts)
    if past is not None:
        k, v = concat([past[0], k], 2), concat([past[1], v], 2)
    return [_attended(q, k, v, *options), *([stack([k, v])] if same(k.shape, v.shape) else [])]  # type: ignore[arg-type]


def _in_three(x: Tensor, widths: Sequence[int] = ()) -> list[Tensor]:
    first, second, _ = widths or [x.shape[-1] // 3] * 3
    return [x[..., :first], x[..., first : first + second], x[..., first + second :]]


@_fuses("Attention")
def projected_attention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    past: Tensor | None = None,
    score_bias: Tensor | None = None,
    *,
    do_rotary: Literal[0] = 0,
    mask_filter_value: float = -1e4,
    num_heads: int,
    past_present_share_buffer: Literal[0] = 0,
    qkv_hidden_sizes: Sequence[int] = (),
    scale: float = 0,
    unidirectional: int = 0,
) -> list[Tensor]:
    parts = _in_three(_plus(x @ weights, bias), qkv_hidden_sizes)
    return _self_attention(parts, num_heads, past, mask, score_bias, mask_filter_value, scale, unidirectional)


@_fuses("QAttention")
def quantized_attention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor,
    x_scale: Tensor,
    weight_scale: Tensor,
    mask: Tensor | None = None,
    x_zero: Tensor | None = None,
    weight_zero: Tensor | None = None,
    past: Tensor | None = None,
    *,
    do_rotary: Literal[0] = 0,
    mask_filter_value: float = -1e4,
    num_heads: int,
    past_present_share_buffer: Literal[0] = 0,
    scale: float = 0,
    unidirectional: int = 0,
) -> list[Tensor]:
    parts = _in_three(dequantized_product(x, weights, x_scale, weight_scale, x_zero, weight_zero, bias))
    return _self_attention(parts, num_heads, past, mask, None, mask_filter_value, scale, unidirectional)


@_fuses("MultiHeadAttention")
def multi_head_attention(
    q: Tensor,
    k: Tensor | None = None,
    v: Tensor | None = None,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    score_bias: Tensor | None = None,
    past_k: Tensor | None = None,
    past_v: Tensor | None = None,
    *,
    mask_filter_value: float = -1e4,
    num_heads: int,
    scale: float = 0,
    unidirectional: int = 0,
) -> tuple[Tensor, Tensor, Tensor]:
    if k is None or v is None:
        raise FormatError("packed queries, keys and values are not supported")
    if bias is not None:  # keys and values that come as heads have had theirs
        biases = _in_three(bias, [int(q.shape[-1])] * 3)
        q, k, v = (x + own if x.ndim == 3 else x for x, own in zip((q, k, v), biases, strict=True))
    q, k, v = (_heads(x, num_heads) for x in (q, k, v))
    if past_k is not None and past_v is not None:
        k, v = concat([past_k, k], 2), concat([past_v, v], 2)
    if unidirectional and past_k is None and not same(q.shape[2], k.shape[2]):
        raise FormatError(f"causal attention of {q.shape[2]} queries to {k.shape[2]} keys is not supported")
    return _attended(q, k, v, mask, score_bias, mask_filter_value, scale, unidirectional), k, v
