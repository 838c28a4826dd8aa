"""ONNX's convolution and pooling, and its moves between pixels and channels."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

from ggjit.errors import FormatError, ShapeError
from ggjit.formats.onnx.converters import Known, NodeContext, converts
from ggjit.graph.dims import Size, dims_in, positive_part, product, same
from ggjit.graph.operands import as_floats
from ggjit.graph.ops import reductions
from ggjit.graph.ops.convolution import CONVOLUTION_BY_AXES
from ggjit.graph.ops.creation import arange, full, zeros
from ggjit.graph.ops.indexing import stack
from ggjit.graph.ops.logarithms import widened
from ggjit.graph.ops.logic import where
from ggjit.graph.ops.padding import pad
from ggjit.graph.ops.pooling import avg_pool2d, max_pool2d, tap_tensors
from ggjit.graph.ops.transposed import conv_transpose
from ggjit.graph.ops.updates import put
from ggjit.graph.ops.views import permute_dims
from ggjit.graph.tensor import Tensor
from ggjit.graph.windows import Slide, per_axis, slides, window_attrs

AutoPad: TypeAlias = Literal["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]
Ints: TypeAlias = Sequence[int]


class _WindowOptions(NamedTuple):
    stride: Ints
    padding: Any
    dilation: Ints

    def slides(self, taps: Sequence[Size]) -> tuple[Slide, ...]:
        taps = per_axis("window", "kernel_shape", [*map(int, taps)], len(taps))
        return slides(taps, window_attrs("window", taps, *self))


def _window(
    x: Tensor, taps: Sequence[Size], auto_pad: AutoPad, pads: Ints, strides: Ints, dilations: Ints
) -> _WindowOptions:
    """The padding holds Dims if the image's size decides it."""
    axes = len(taps)
    if axes not in CONVOLUTION_BY_AXES or x.ndim != axes + 2:
        raise FormatError(f"windows of 1 to 3 axes are supported, not one of {axes} on the shape {x.shape}")
    strides, dilations = strides or [1] * axes, dilations or [1] * axes
    if not auto_pad.startswith("SAME"):
        pads = pads if pads and auto_pad == "NOTSET" else [0] * 2 * axes
        return _WindowOptions(strides, list(zip(pads[:axes], pads[axes:], strict=True)), dilations)
    padding = []
    for size, count, stride, dilation in zip(x.shape[2:], taps, strides, dilations, strict=True):
        total = positive_part((size - 1) // stride * stride + (count - 1) * dilation + 1 - size)
        sides = total // 2, total - total // 2
        padding.append(sides if auto_pad == "SAME_UPPER" else sides[::-1])
    return _WindowOptions(strides, padding, dilations)


def _with_fixed_padding(x: Tensor, window: _WindowOptions, value: float) -> tuple[Tensor, _WindowOptions]:
    if not dims_in(window.padding):
        return x, window
    return pad(x, window.padding, value=value), window._replace(padding=[(0, 0)] * len(window.padding))


@converts("Conv")
def convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    x, window = convolution_window(x, weight, auto_pad, dilations, kernel_shape, pads, strides)
    return CONVOLUTION_BY_AXES[x.ndim - 2](x, weight, bias, *window, group)


def _require_taps(kernel_shape: Ints, weight: Tensor) -> None:
    if kernel_shape and not same(tuple(kernel_shape), weight.shape[2:]):
        raise ShapeError(f"kernel_shape={kernel_shape} does not match the weight's shape {weight.shape}")


def convolution_window(
    x: Tensor, weight: Tensor, auto_pad: AutoPad, dilations: Ints, kernel_shape: Ints, pads: Ints, strides: Ints
) -> tuple[Tensor, _WindowOptions]:
    _require_taps(kernel_shape, weight)
    return _with_fixed_padding(x, _window(x, weight.shape[2:], auto_pad, pads, strides, dilations), 0)


@converts("ConvTranspose")
def transposed_convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    output_padding: Ints = (),
    output_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    _require_taps(kernel_shape, weight)
    window, axes = (
        _window(x, weight.shape[2:], "NOTSET", pads if auto_pad == "NOTSET" else (), strides, dilations),
        x.ndim - 2,
    )
    padding, extras = window.padding, list(output_padding or [0] * axes)
    if output_shape or auto_pad.startswith("SAME"):
        for axis, (size, slide) in enumerate(zip(x.shape[2:], window.slides(weight.shape[2:]), strict=True)):
            wanted = output_shape[axis - axes] if output_shape else size * slide.stride
            total = int((size - 1) * slide.stride + slide.reach + extras[axis] - wanted)
            less, more = max(total, 0) // 2, (max(total, 0) + 1) // 2
            padding[axis] = (less, more) if auto_pad == "SAME_UPPER" else (more, less)
            extras[axis] += max(-total, 0)
    return conv_transpose(axes, x, weight, bias, window.stride, padding, extras, group, window.dilation)


def _pooled(pool: Callable[..., Tensor], x: Tensor, taps: Ints, window: _WindowOptions, **flags: bool) -> Tensor:
    """With three axes, it pools each plane and then the depth."""
    if len(taps) == 2:
        return pool(x, taps, **window._asdict(), **flags)
    if len(taps) == 3:
        planes, others = x.reshape((x.shape[0], product(x.shape[1:3]), *x.shape[3:])), (each[1:] for each in window)
        planes = _pooled(pool, planes, taps[1:], _WindowOptions(*others), **flags)
        x = planes.reshape((*x.shape[:3], *planes.shape[2:]))
    first = _WindowOptions([window.stride[0], 1], [window.padding[0], (0, 0)], [window.dilation[0], 1])
    pooled = _pooled(pool, x.reshape((*x.shape[:3], product(x.shape[3:]))), [taps[0], 1], first, **flags)
    return pooled.reshape((*pooled.shape[:3], *x.shape[3:]))


@converts("MaxPool")
def max_pool(
    x: Tensor,
    *,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = (),
    kernel_shape: Ints,
    pads: Ints = (),
    storage_order: Literal[0, 1] = 0,
    strides: Ints = (),
    context: NodeContext,
) -> list[Tensor]:
    given, rounds_up = _window(x, kernel_shape, auto_pad, pads, strides, dilations), _rounds_up(ceil_mode, auto_pad)
    padded, window = _with_fixed_padding(as_floats(x), given, -math.inf)
    peaks = _pooled(max_pool2d, padded, kernel_shape, window, ceil_mode=rounds_up)
    if context.outputs == 1:
        return [peaks.astype(x.dtype)]
    places = arange(product(x.shape)).reshape((*x.shape[:2], *x.shape[2:][:: -1 if storage_order else 1]))
    places = permute_dims(places, (0, 1, *range(x.ndim - 1, 1, -1))) if storage_order else places
    taps = (
        tap_tensors(each, window.slides(kernel_shape), -1, rounds_up)
        for each in (padded, _with_fixed_padding(places, given, -1)[0])
    )
    found = full(peaks.shape, -1)
    for value, place in reversed([*zip(*taps, strict=True)]):
        found = where(((value == peaks) | (value != value)) & (place >= 0), place, found)
    return [peaks.astype(x.dtype), found]


@converts("MaxUnpool")
def max_unpool(
    x: Tensor, places: Tensor, output_shape: Known = None, *, kernel_shape: Ints, pads: Ints = (), strides: Ints = ()
) -> Tensor:
    window = _window(x, kernel_shape, "NOTSET", pads, strides, ()).slides(kernel_shape)
    sizes = ((n - 1) * s.stride + s.taps - s.before - s.after for n, s in zip(x.shape[2:], window, strict=True))
    shape = output_shape or (*x.shape[:2], *sizes)
    return put(zeros(product(shape), dtype=x.dtype), places, x).reshape(shape)


@converts("Col2Im")
def overlap_add(
    columns: Tensor,
    image_shape: Known,
    block_shape: Known,
    *,
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    """Whatever falls in the padding is added to one spare element."""
    size = product(image_shape)
    places = arange(1, size + 1).reshape((1, 1, *image_shape))
    window = _window(places, block_shape, "NOTSET", pads, strides, dilations).slides(block_shape)
    targets = stack([tap.reshape(-1) for tap in tap_tensors(places, window)])
    planes = columns.shape[0], columns.shape[1] // targets.shape[0]
    sums = put(
        zeros((*planes, size + 1), dtype=columns.dtype), targets, columns.reshape(planes + targets.shape), 2, "add"
    )
    return sums[..., 1:].reshape((*planes, *image_shape))


@converts("LpPool")
def norm_pool(
    x: Tensor,
    *,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = (),
    kernel_shape: Ints,
    p: int = 2,
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    powers, window = _with_fixed_padding(
        abs(widened(x)) ** p, _window(x, kernel_shape, auto_pad, pads, strides, dilations), 0
    )
    first, *others = tap_tensors(powers, window.slides(kernel_shape), 0, _rounds_up(ceil_mode, auto_pad))
    return (sum(others, first) ** (1 / p)).astype(x.dtype)


@converts("GlobalLpPool")
def global_norm_pool(x: Tensor, *, p: int = 2) -> Tensor:
    return (reductions.sum(abs(widened(x)) ** p, range(2, x.ndim), keepdims=True) ** (1 / p)).astype(x.dtype)


@converts("AveragePool")
def average_pool(
    x: Tensor,
    *,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Ints = (),
    kernel_shape: Ints,
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    window = _window(x, kernel_shape, auto_pad, pads, strides, dilations)
    if dims_in(window.padding):
        raise FormatError(f"auto_pad={auto_pad!r} is not supported with strides on an image of changing size")
    if ceil_mode and count_include_pad and len(dilations) == 3 and max(dilations) > 1:
        raise FormatError("ceil_mode with count_include_pad on a dilated volume is not supported: runtimes disagree")
    flags = {"ceil_mode": _rounds_up(ceil_mode, auto_pad), "count_include_pad": bool(count_include_pad)}
    return _pooled(avg_pool2d, x, kernel_shape, window, **flags)


def _rounds_up(ceil_mode: int, auto_pad: AutoPad) -> bool:
    if ceil_mode and auto_pad == "VALID":
        raise FormatError("ceil_mode with auto_pad='VALID' is not supported: runtimes disagree on its meaning")
    return bool(ceil_mode) and auto_pad == "NOTSET"


converts("GlobalAveragePool")(lambda x: reductions.mean(x, range(2, x.ndim), keepdims=True))
converts("GlobalMaxPool")(lambda x: reductions.max(x, range(2, x.ndim), keepdims=True))


# The standard spells these two in other ops only from opset 28 on.
@converts("DepthToSpace")
def depth_to_space(x: Tensor, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Tensor:
    batch, channels, height, width = x.shape
    block, depth = (blocksize, blocksize), channels // blocksize**2
    parts, order = ((*block, depth), (0, 3, 4, 1, 5, 2)) if mode == "DCR" else ((depth, *block), (0, 1, 4, 2, 5, 3))
    blocks = permute_dims(x.reshape((batch, *parts, height, width)), order)
    return blocks.reshape((batch, depth, height * blocksize, width * blocksize))


@converts("SpaceToDepth")
def space_to_depth(x: Tensor, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Tensor:
    batch, channels, height, width = x.shape
    rows, columns = height // blocksize, width // blocksize
    order = (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4)
    blocks = permute_dims(x.reshape((batch, channels, rows, blocksize, columns, blocksize)), order)
    return blocks.reshape((batch, channels * blocksize**2, rows, columns))
