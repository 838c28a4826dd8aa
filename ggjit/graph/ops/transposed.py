"""Transposed convolutions, built from ordinary ones.

At a stride of s, the outputs fall into s *phases*, and each phase reads only every s-th tap. So one convolution with s
times the filters computes them all, with no product by an inserted zero, and a copy interleaves them.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import chain

from ggjit.errors import ArgumentError, ShapeError
from ggjit.graph.dims import dims_in, is_integer, upper
from ggjit.graph.operands import TensorLike, as_floats, side_by_side
from ggjit.graph.ops.arranging import flip
from ggjit.graph.ops.convolution import CONVOLUTION_BY_AXES, as_images, batched_like, with_bias
from ggjit.graph.ops.padding import pad
from ggjit.graph.ops.slicing import along
from ggjit.graph.ops.views import expand_dims, permute_dims, reshape
from ggjit.graph.shapes import replaced, require_same
from ggjit.graph.tensor import Tensor
from ggjit.graph.windows import Padding, PerAxis, per_axis, slides, window_attrs


def _padded_along(x: Tensor, axis: int, before: int, after: int) -> Tensor:
    return pad(x, [(before, after), *[(0, 0)] * (x.ndim - 1 - axis)])


def _spaced_out(x: Tensor, axis: int, step: int) -> Tensor:
    """Puts `step - 1` zeros after each element along an axis."""
    spaced = _padded_along(expand_dims(x, axis + 1), axis + 1, 0, step - 1)
    return reshape(spaced, replaced(x.shape, axis, x.shape[axis] * step))


def _by_phases(x: Tensor, weight: Tensor, strides: Sequence[int], dilations: Sequence[int], groups: int) -> Tensor:
    """Along each axis, the taps are a multiple of the stride, or fewer than it."""
    (channels, filters, *taps), axes = map(int, weight.shape), len(strides)
    phases = list(map(min, taps, strides))
    lengths = [count // each for count, each in zip(taps, phases, strict=True)]
    phase_axes, length_axes = range(4, 4 + 2 * axes, 2), range(3, 3 + 2 * axes, 2)
    split = reshape(weight, (groups, channels // groups, filters, *chain(*zip(lengths, phases, strict=True))))
    split = permute_dims(flip(split, axis=tuple(length_axes)), (0, *phase_axes, 2, 1, *length_axes))
    stacked = reshape(split, (groups * math.prod(phases) * filters, channels // groups, *lengths))
    margins = [(length - 1) * dilation for length, dilation in zip(lengths, dilations, strict=True)]
    y = CONVOLUTION_BY_AXES[axes](x, stacked, None, 1, margins, dilations, groups)

    batch, _, *sizes = y.shape
    order = chain(*((3 + axes + axis, 2 + axis) for axis in range(axes)))
    y = permute_dims(reshape(y, (batch, groups, *phases, filters, *sizes)), (0, 1, 2 + axes, *order))
    y = reshape(y, (batch, groups * filters, *y.shape[3:]))
    y = pad(y, [sides for stride, each in zip(strides, phases, strict=True) for sides in ((0, 0), (0, stride - each))])
    return reshape(y, (*y.shape[:2], *(size * stride for size, stride in zip(sizes, strides, strict=True))))


def _whole(x: Tensor, weight: Tensor, strides: tuple[int, ...], dilations: tuple[int, ...], groups: int) -> Tensor:
    """Every output that some tap reaches, and perhaps some zeros after them.

    Taps of zero would be simpler than two parts, but would spread a NaN.
    """
    for axis, (taps, stride, dilation) in enumerate(zip(map(int, weight.shape[2:]), strides, dilations, strict=True)):
        if stride > 1 and dilation > 1:
            others = (*strides[:axis], 1, *strides[axis + 1 :])
            return _whole(_spaced_out(x, 2 + axis, stride), weight, others, dilations, groups)
        if taps > stride and (rest := taps % stride):
            parts = (along(weight, 2 + axis, part) for part in (slice(-rest), slice(-rest, None)))
            head, tail = (_whole(x, part, strides, dilations, groups) for part in parts)
            return _padded_along(head, 2 + axis, 0, stride) + _padded_along(tail, 2 + axis, taps - rest, 0)
    return _by_phases(x, weight, strides, dilations, groups)


def conv_transpose(
    axes: int,
    x: TensorLike,
    weight: TensorLike,
    bias: TensorLike,
    stride: PerAxis,
    padding: Padding,
    output_padding: PerAxis,
    groups: int,
    dilation: PerAxis,
) -> Tensor:
    """A transposed convolution along one to three axes."""
    name, (x, weight, bias) = f"conv_transpose{axes}d", side_by_side(x, weight, bias)
    images, weight = as_images(name, x, axes), as_floats(weight)
    operands = f"x {images.shape} and weight {weight.shape}"
    if weight.ndim != axes + 2 or dims_in([weight.shape]) or 0 in weight.shape[2:]:
        raise ShapeError(f"{name}: {operands}: the weight must be (in, out / groups{', taps' * axes}), of fixed sizes")
    if not is_integer(groups) or groups < 1 or weight.shape[0] % groups:
        raise ArgumentError(f"{name}: groups={groups!r} must be a positive divisor of the {weight.shape[0]} channels")
    require_same(name, operands, "the input channels", images.shape[1], weight.shape[0])
    window = window_attrs(name, tuple(map(int, weight.shape[2:])), stride, padding, dilation)
    extras = per_axis(name, "output_padding", output_padding, axes, least=0)
    whole = _whole(images, weight, window["stride"], window["dilation"], int(groups))
    axes_of = zip(images.shape[2:], whole.shape[2:], slides(weight.shape[2:], window), extras, strict=True)
    crops = [(-s.before, int((n - 1) * s.stride + s.reach - made) - s.after + extra) for n, made, s, extra in axes_of]
    if any(upper(size + sum(sides)) < 1 for size, sides in zip(whole.shape[2:], crops, strict=True)):
        raise ShapeError(f"{name}: {operands}: padding={padding!r} leaves nothing of the result")
    result = pad(pad(whole, [(0, max(after, 0)) for _, after in crops]), [(a, min(b, 0)) for a, b in crops])
    return batched_like(with_bias(name, operands, result, bias), x, axes)


def conv_transpose1d(
    x: TensorLike,
    weight: TensorLike,
    bias: TensorLike = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    output_padding: PerAxis = 0,
    groups: int = 1,
    dilation: PerAxis = 1,
) -> Tensor:
    """`conv_transpose2d` for (batch, in, length), with a weight of shape (in, out / groups, taps)."""
    return conv_transpose(1, x, weight, bias, stride, padding, output_padding, groups, dilation)


def conv_transpose2d(
    x: TensorLike,
    weight: TensorLike,
    bias: TensorLike = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    output_padding: PerAxis = 0,
    groups: int = 1,
    dilation: PerAxis = 1,
) -> Tensor:
    """The transpose of `conv2d`, in which each pixel adds a window to the result.

    The weight is (in, out / groups, rows, columns). `padding` is cut from the result's edges, and `output_padding` is
    added at the end of each axis.
    """
    return conv_transpose(2, x, weight, bias, stride, padding, output_padding, groups, dilation)
