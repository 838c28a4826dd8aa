"""ONNX's ops for 8-bit models. A product of codes is exact, in int32, and its scales are applied afterwards."""

from __future__ import annotations

from typing import Any

import numpy as np

from ggjit.errors import FormatError
from ggjit.formats.onnx.converters import NodeContext, Quantized, converts
from ggjit.formats.onnx.ops.images import AutoPad, Ints, convolution_window
from ggjit.graph.dims import product, same
from ggjit.graph.dtypes import FLOAT32, INT8, INT32, UINT8, DType
from ggjit.graph.leaves import constant
from ggjit.graph.ops import reductions, unary
from ggjit.graph.ops.arithmetic import clip
from ggjit.graph.ops.arranging import moveaxis
from ggjit.graph.ops.creation import arange
from ggjit.graph.ops.indexing import stack, take
from ggjit.graph.ops.matmul import linear, matmul
from ggjit.graph.ops.pooling import tap_tensors
from ggjit.graph.rewrites import constant_values
from ggjit.graph.shapes import as_axis
from ggjit.graph.tensor import Tensor

_BYTES = INT8, UINT8


def along_axis(values: Tensor | None, x: Tensor, axis: int, block_size: int = 0) -> Tensor:
    """A scale or a zero point for the whole of `x`, for each entry of an axis or for blocks of those, to broadcast."""
    if values is None:
        return constant(0, INT32)
    if same(product(values.shape), 1):
        return values.reshape(())
    axis = as_axis("quantize", axis, x.shape)
    if block_size:
        return take(values, arange(x.shape[axis]) // block_size, axis)
    return values.reshape((*values.shape, *[1] * (x.ndim - 1 - axis))) if values.ndim == 1 else values


def _as_codes(steps: Tensor, zero: Tensor, dtype: DType) -> Tensor:
    """Rounds to nearest even, and saturates."""
    if dtype.kind != "int":
        raise FormatError(f"codes of {dtype} are not supported")
    return clip(unary.round(steps).astype(FLOAT32) + zero.astype(FLOAT32), *dtype.limits).astype(dtype)


@converts("QuantizeLinear", "com.microsoft.QuantizeLinear")
def quantize(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: DType | None = None,
    precision: DType | None = None,
    saturate: int = 1,  # it concerns only 8-bit floats, which are refused
) -> Tensor:
    dtype, precision = (output_dtype or UINT8) if zero is None else zero.dtype, precision or scale.dtype
    scale, zero = (along_axis(each, x, axis, block_size) for each in (scale, zero))
    return _as_codes(x.astype(precision) / scale.astype(precision), zero, dtype)


@converts("DynamicQuantizeLinear")
def quantize_to_fit(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Its range takes in zero. A tensor that is all zeros has a scale of 1."""
    low, high = clip(reductions.min(x), max=0), clip(reductions.max(x), min=0)
    scale = (high - low) / 255 + (high == low)
    zero = _as_codes(-low / scale, constant(0), UINT8)
    return quantize(x, scale, zero), scale, zero


def dequantized(codes: Tensor, scale: Tensor, zero: Tensor | None = None, axis: int = 1, block_size: int = 0) -> Tensor:
    """Weights are dequantised now, once."""
    scale, zero = (along_axis(each, codes, axis, block_size) for each in (scale, zero))
    values = ((codes.astype(INT32) - zero.astype(INT32)).astype(FLOAT32) * scale).astype(scale.dtype)
    return constant(values.numpy()) if values.is_known else values


@converts("DequantizeLinear", "com.microsoft.DequantizeLinear")
def dequantize(
    codes: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: DType | None = None,
    context: NodeContext,
) -> Tensor:
    values = dequantized(codes, scale.astype(output_dtype or scale.dtype), zero, axis, block_size)
    if codes.dtype in _BYTES and not block_size:
        context.dequantized[values] = Quantized(codes, along_axis(scale, codes, axis), along_axis(zero, codes, axis))
    return values


def _signed(codes: Tensor, zero: Tensor) -> tuple[Tensor, Tensor]:
    """The same differences, from int8 codes and an int32 zero point."""
    if codes.dtype not in _BYTES:
        raise FormatError(f"it multiplies bytes, not {codes.dtype}")
    shift = 128 * (codes.dtype is UINT8)
    return (codes ^ shift).astype(INT8) if shift else codes, zero.astype(INT32) - shift


def _is_zero(x: Tensor) -> bool:
    return x.is_known and not x.numpy().any()


@converts("MatMulInteger")
def integer_product(a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None) -> Tensor:
    """`(a - a_zero) @ (b - b_zero)`. For a constant matrix it is multiplied out, so that the product is of bytes."""
    a_zero, b_zero = along_axis(a_zero, a, -2), along_axis(b_zero, b, -1)
    if b.ndim != 2 or (values := constant_values(b)) is None:
        return matmul(a.astype(INT32) - a_zero, b.astype(INT32) - b_zero)
    (a, a_zero), b_zero = _signed(a, a_zero), _signed(b, b_zero)[1]
    weights = (values ^ 128).view(np.int8).T if b.dtype is UINT8 else values.T
    result = linear(a.astype(INT32), constant(weights)) - a_zero * constant(weights.sum(1, np.int32))
    if _is_zero(b_zero):
        return result
    sums = reductions.sum(a, -1, keepdims=True).astype(INT32)
    return result - b_zero * (sums - a_zero * a.shape[-1])


def scaled_product(a: Quantized, b: Quantized) -> Tensor:
    """In float32. `a` may have a scale for each row, and `b` one for each column."""
    scale = along_axis(a.scale, a.codes, -2).astype(FLOAT32) * along_axis(b.scale, b.codes, -1)
    return integer_product(a.codes, b.codes, a.zero, b.zero).astype(FLOAT32) * scale


def product_of_codes(a: Tensor, b: Tensor, transposes: bool, context: NodeContext) -> Tensor | None:
    """The product of dequantised activations and weights, from their codes; or None if it is not one."""
    x, w = context.dequantized.get(a), context.dequantized.get(b)
    if x is None or w is None or b.ndim != 2 or constant_values(w.codes) is None or x.scale.ndim or x.zero.ndim:
        return None
    if any(each.ndim not in (0, 2 if transposes else 1) for each in (w.scale, w.zero)):  # they vary within a sum
        return None
    w = Quantized(w.codes.mT, w.scale.reshape(-1), w.zero.reshape(-1)) if transposes else w
    return scaled_product(x, w).astype(a.dtype)


@converts("QLinearMatMul")
def quantized_product(
    a: Tensor, a_scale: Tensor, a_zero: Tensor, b: Tensor, b_scale: Tensor, b_zero: Tensor, scale: Tensor, zero: Tensor
) -> Tensor:
    values = scaled_product(Quantized(a, a_scale, a_zero), Quantized(b, b_scale, b_zero))
    return quantize(values, scale.astype(FLOAT32), zero, axis=-2)


@converts("ConvInteger")
def integer_convolution(
    x: Tensor,
    weight: Tensor,
    x_zero: Tensor | None = None,
    weight_zero: Tensor | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    """A matrix product on the windows. The padding stands for zero, so it holds the zero point."""
    x_zero, filters = along_axis(x_zero, x, 1).astype(x.dtype), weight.shape[0]
    centred, window = convolution_window(x - x_zero, weight, auto_pad, dilations, kernel_shape, pads, strides)
    taps = [moveaxis(tap, 1, -1) for tap in tap_tensors(centred, window.slides(weight.shape[2:]))]
    windows, inner = stack(taps, -1) + x_zero, product(weight.shape[1:])
    pixels = windows.shape[:-2]
    if group == 1:
        sums = integer_product(
            windows.reshape((*pixels, inner)), weight.reshape((filters, inner)).mT, x_zero, weight_zero
        )
        return moveaxis(sums, -1, 1)
    matrices = (weight.astype(INT32) - along_axis(weight_zero, weight, 0)).reshape((group, filters // group, inner))
    sums = matmul(windows.reshape((*pixels, group, 1, inner)).astype(INT32) - x_zero, matrices.mT)
    return moveaxis(sums.reshape((*pixels, filters)), -1, 1)


@converts("QLinearConv")
def quantized_convolution(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    weight: Tensor,
    weight_scale: Tensor,
    weight_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    window: dict[str, Any] = {"dilations": dilations, "kernel_shape": kernel_shape, "pads": pads, "strides": strides}
    sums = integer_convolution(x, weight, x_zero, weight_zero, auto_pad=auto_pad, group=group, **window)
    factor = x_scale.reshape(()) * along_axis(weight_scale, sums, 1) / scale.reshape(())
    return _as_codes((sums + along_axis(bias, sums, 1)).astype(FLOAT32) * factor, zero.reshape(()), zero.dtype)
