"""Convolutions, and `im2col`, which turns one into a matrix product."""

from __future__ import annotations

from math import inf, nan
from typing import Any

import numpy as np

from ggjit.errors import ArgumentError, ShapeError
from ggjit.graph.building import new_tensor
from ggjit.graph.cases import Case, N, floats, weights
from ggjit.graph.dims import Size, dims_in, is_integer, product, same, upper
from ggjit.graph.dtypes import Array, promote
from ggjit.graph.op import checked, op
from ggjit.graph.operands import TensorLike, as_floats, side_by_side
from ggjit.graph.ops.contractions import einsum
from ggjit.graph.ops.creation import arange
from ggjit.graph.ops.indexing import stack, take_or_fill
from ggjit.graph.ops.logic import where
from ggjit.graph.ops.padding import pad
from ggjit.graph.ops.views import expand_dims, permute_dims, reshape, squeeze
from ggjit.graph.shapes import require_same
from ggjit.graph.tensor import Tensor
from ggjit.graph.windows import (
    Padding,
    PerAxis,
    Slide,
    margins,
    output_sizes,
    per_axis,
    slides,
    tap_arrays,
    tap_views,
    window_attrs,
    window_guards,
)


def as_images(op: str, x: TensorLike, axes: int = 2) -> Tensor:
    """`x` in floats, with a batch axis even if it came with none."""
    x = as_floats(x)
    if x.ndim not in (axes + 1, axes + 2):
        wanted = "channels, " + ("length", "height, width", "depth, height, width")[axes - 1]
        raise ShapeError(f"{op}: x has shape {x.shape}, but must be (batch, {wanted}) or ({wanted})")
    return x if x.ndim == axes + 2 else expand_dims(x, 0)


def batched_like(result: Tensor, x: TensorLike, axes: int = 2) -> Tensor:
    return result if np.ndim(x) == axes + 2 else squeeze(result, 0)


def _im2col(x: Array, kernel_size: tuple[int, ...], **window: Any) -> Array:
    columns = np.stack(tap_arrays(x, slides(kernel_size, window)), 2)
    batch, channels, taps, height, width = columns.shape
    return columns.reshape(batch, channels * taps, height * width)


def _decompose_im2col(x: Tensor, kernel_size: tuple[int, ...], **attrs: Any) -> Tensor:
    window = slides(kernel_size, attrs)
    outputs = output_sizes(x.shape[2:], window)
    columns = stack(tap_views(pad(x, margins(x.shape[2:], window, outputs)), window, outputs), 2)
    return reshape(columns, (x.shape[0], product(columns.shape[1:3]), product(columns.shape[3:])))


@op(
    evaluate=_im2col,
    decompose=_decompose_im2col,
    guards=window_guards,
    cases=[
        Case(floats(N, 3, 7, 19, special=(nan,)), 3, padding=1),
        Case(floats(2, 9, N + 4, dtype="float16"), (2, 3), stride=(3, 2), padding=[(0, 2), (1, 0)], dilation=2),
    ],
)
def im2col(
    x: TensorLike, /, kernel_size: PerAxis, *, stride: PerAxis = 1, padding: Padding = 0, dilation: PerAxis = 1
) -> Tensor:
    """Each window of (batch, channels, height, width) as a column of (batch, channels × taps, windows).

    It is PyTorch's `unfold`.
    """
    images, taps = as_images("im2col", x), per_axis("im2col", "kernel_size", kernel_size, 2)
    attrs = window_attrs("im2col", taps, stride, padding, dilation)
    batch, channels, *sizes = images.shape
    shape = batch, channels * product(taps), product(output_sizes(tuple(sizes), slides(taps, attrs)))
    return batched_like(checked(new_tensor("im2col", [images], shape, images.dtype, kernel_size=taps, **attrs)), x)


def _convolve(x: Array, weight: Array, groups: int, **window: Any) -> Array:
    columns = np.stack(tap_arrays(x, slides(weight.shape[2:], window)), 2)
    sizes, inner = columns.shape[3:], int(np.prod(weight.shape[1:]))
    filters = weight.reshape(groups, len(weight) // groups, inner)
    products: Array = filters @ columns.reshape(len(x), groups, inner, int(np.prod(sizes)))
    return products.reshape(len(x), len(weight), *sizes)


def _flops(node: Tensor) -> Size:
    return product((2, *node.shape, *node.inputs[1].shape[1:]))


def _convolution(
    name: str, axes: int, x: TensorLike, weight: TensorLike, bias: TensorLike, groups: int, *window: Any
) -> Tensor:
    x, weight, bias = side_by_side(x, weight, bias)
    images, weight = as_images(name, x, axes), as_floats(weight)
    operands = f"x {images.shape} and weight {weight.shape}"
    if weight.ndim != axes + 2 or dims_in([weight.shape]) or 0 in weight.shape[2:]:
        raise ShapeError(f"{name}: {operands}: the weight must be (out, in / groups{', taps' * axes}), of fixed sizes")
    if not is_integer(groups) or groups < 1 or weight.shape[0] % groups:
        raise ArgumentError(f"{name}: groups={groups!r} must be a positive divisor of the {weight.shape[0]} filters")
    channels = images.shape[1], weight.shape[1] * int(groups)
    require_same(name, f"{operands}, groups={groups}", "the input channels", *channels)
    taps = tuple(map(int, weight.shape[2:]))
    attrs = window_attrs(name, taps, *window)
    shape = images.shape[0], weight.shape[0], *output_sizes(images.shape[2:], slides(taps, attrs))
    dtype = promote(images.dtype, weight.dtype)
    if axes == 3:
        result = _by_planes(images, weight, int(groups), **attrs)
    else:
        result = checked(new_tensor(name, (images, weight), shape, dtype, **attrs, groups=int(groups)))
    return batched_like(with_bias(name, operands, result, bias), x, axes)


def with_bias(op: str, operands: str, result: Tensor, bias: TensorLike) -> Tensor:
    """Adds a value to each channel, unless the bias is None."""
    if bias is None:
        return result
    if not same((bias := as_floats(bias)).shape, result.shape[1:2]):
        raise ShapeError(f"{op}: {operands}: the bias must have shape {result.shape[1:2]}, not {bias.shape}")
    return result + reshape(bias, (*bias.shape, *[1] * (result.ndim - 2)))


def _decompose_conv2d(x: Tensor, weight: Tensor, groups: int, **window: Any) -> Tensor:
    taps, inner = tuple(map(int, weight.shape[2:])), product(weight.shape[1:])
    sizes = output_sizes(x.shape[2:], slides(taps, window))
    columns = reshape(im2col(x, taps, **window), (x.shape[0], groups, inner, product(sizes)))
    products = reshape(weight, (groups, weight.shape[0] // groups, inner)) @ columns
    return reshape(products, (x.shape[0], weight.shape[0], *sizes))


def _spread_out(g: Tensor, axis: int, slide: Slide, size: Size) -> tuple[Tensor, tuple[int, int]]:
    """Puts each output's gradient where its window ends in an input of some size. Also gives the padding to add."""
    sides = slide.reach - 1 - slide.before, slide.reach - 1 - slide.after
    if slide.stride == 1 and min(sides) >= 0 and same(g.shape[axis] + sum(sides), size + slide.reach - 1):
        return g, sides
    starts = arange(size + slide.reach - 1) - sides[0]
    return take_or_fill(g, where(starts % slide.stride == 0, starts // slide.stride, -1), axis), (0, 0)


def _conv2d_gradient(g: Tensor, y: Tensor, x: Tensor, weight: Tensor, groups: int, **attrs: Any) -> list[Tensor]:
    """The image's is a convolution by the mirrored weights, and the weights' is a product with the image's windows."""
    (filters, channels, *taps), batch = map(int, weight.shape), x.shape[0]
    window, grouped = slides(taps, attrs), (groups, filters // groups, channels, *taps)
    spread, rows = _spread_out(g, 2, window[0], x.shape[2])
    spread, columns = _spread_out(spread, 3, window[1], x.shape[3])
    mirrored = reshape(reshape(weight, grouped).swapaxes(1, 2)[..., ::-1, ::-1], (x.shape[1], grouped[1], *taps))
    patches = reshape(im2col(x, taps, **attrs), (batch, groups, product(grouped[2:]), product(g.shape[2:])))
    of_weight = einsum("bgop,bgip->goi", reshape(g, (batch, *grouped[:2], patches.shape[-1])), patches)
    return [
        conv2d(spread, mirrored, None, 1, [rows, columns], attrs["dilation"], groups),
        reshape(of_weight, weight.shape),
    ]


@op(
    evaluate=_convolve,
    decompose=_decompose_conv2d,
    gradient=_conv2d_gradient,
    guards=window_guards,
    flops=_flops,
    cases=[
        Case(floats(N, 3, 11, 9, special=(nan, inf)), weights(21, 3, 3, 2), floats(21), stride=2, padding=(1, 0)),
        Case(floats(1, 6, N + 5, 7), weights(10, 3, 3, 3), padding=[(0, 1), (2, 3)], dilation=2, groups=2),
        Case(floats(2, 37, 5, N + 1), weights(67, 37, 1, 1), weights(67)),
        Case(floats(2, 19, 6, N + 2, special=(nan,)), weights(19, 1, 3, 3), stride=(1, 2), padding=1, groups=19),
        Case(floats(1, 32, 13, N + 9), weights(48, 32, 3, 3), padding="same"),
        Case(floats(4, 6, 5, dtype="float16"), floats(6, 2, 2, 3, dtype="float16"), padding=1, groups=2),
    ],
)
def conv2d(
    x: TensorLike,
    weight: TensorLike,
    bias: TensorLike = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> Tensor:
    """Correlates (batch, in, height, width) with a weight of shape (out, in / groups, rows, columns).

    `padding` is "same", "valid", an integer, or for each axis an integer or a (before, after) pair. The bias is an
    `add` node.
    """
    return _convolution("conv2d", 2, x, weight, bias, groups, stride, padding, dilation)


def _decompose_conv1d(x: Tensor, weight: Tensor, stride: Any, padding: Any, dilation: Any, groups: int) -> Tensor:
    window = (1, *stride), (0, *padding), (1, *dilation)
    return squeeze(conv2d(expand_dims(x, 2), expand_dims(weight, 2), None, *window, groups), 2)


@op(
    evaluate=_convolve,
    decompose=_decompose_conv1d,
    guards=window_guards,
    flops=_flops,
    cases=[
        Case(floats(2, 5, N + 3), weights(19, 5, 3), weights(19), stride=2, padding=1, dilation=2),
        Case(floats(19, N + 1), weights(19, 1, 4), padding=[(3, 0)], groups=19),
    ],
)
def conv1d(
    x: TensorLike,
    weight: TensorLike,
    bias: TensorLike = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> Tensor:
    """Convolves (batch, in, length) with a weight of shape (out, in / groups, taps). The options are `conv2d`'s."""
    return _convolution("conv1d", 1, x, weight, bias, groups, stride, padding, dilation)


def _by_planes(x: Tensor, weight: Tensor, groups: int, **window: Any) -> Tensor:
    """A 3-D convolution as a 2-D one. Each depth is an image, with the input's channels at each tap along the depth."""
    deep, *_ = slides(weight.shape[2:], window)
    (batch, channels, size, *plane), depth = x.shape, deep.outputs(x.shape[2])
    if not upper(depth):
        raise ShapeError(f"conv3d: in shape {x.shape}, the padded depth is less than the window's {deep.reach}")
    padded = pad(permute_dims(x, (0, 1, 3, 4, 2)), margins((size,), [deep], (depth,)))
    taps = stack([permute_dims(tap, (0, 4, 2, 3, 1)) for tap in tap_views(padded, [deep], (depth,))], -1)
    images = permute_dims(reshape(taps, (batch * depth, *plane, channels * deep.taps)), (0, 3, 1, 2))
    filters = reshape(weight, (weight.shape[0], weight.shape[1] * deep.taps, *weight.shape[3:]))
    result = conv2d(images, filters, groups=groups, **{name: value[1:] for name, value in window.items()})
    return permute_dims(reshape(result, (batch, depth, *result.shape[1:])), (0, 2, 1, 3, 4))


def conv3d(
    x: TensorLike,
    weight: TensorLike,
    bias: TensorLike = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> Tensor:
    """Convolves (batch, in, depth, height, width) with a weight of five axes. The options are `conv2d`'s."""
    return _convolution("conv3d", 3, x, weight, bias, groups, stride, padding, dilation)


CONVOLUTION_BY_AXES = {1: conv1d, 2: conv2d, 3: conv3d}
