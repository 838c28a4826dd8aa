"""ONNX's convolution, pooling and resizing, and its moves between pixels and channels."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any, Literal, NamedTuple, TypeAlias

from ggjit.errors import FormatError, ShapeError
from ggjit.formats.onnx.converters import Known, converts
from ggjit.graph.dims import Size, dims_in, exact_quotient, maximum, minimum, positive_part, product, same
from ggjit.graph.ops import reductions
from ggjit.graph.ops.convolution import conv1d, conv2d
from ggjit.graph.ops.padding import pad
from ggjit.graph.ops.pooling import avg_pool2d, max_pool2d
from ggjit.graph.ops.resizing import Coordinates, as_fraction, resample
from ggjit.graph.ops.views import expand_dims, permute_dims, squeeze
from ggjit.graph.shapes import as_axes, as_shape, replaced
from ggjit.graph.tensor import Tensor

AutoPad: TypeAlias = Literal["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]
Ints: TypeAlias = Sequence[int]


class _WindowOptions(NamedTuple):
    stride: Ints
    padding: Any
    dilation: Ints


def _window(
    x: Tensor, taps: Sequence[Size], auto_pad: AutoPad, pads: Ints, strides: Ints, dilations: Ints
) -> _WindowOptions:
    """The padding holds Dims if the image's size decides it."""
    axes = len(taps)
    if axes not in (1, 2) or x.ndim != axes + 2:
        raise FormatError(f"windows of 1 or 2 axes are supported, not one of {axes} on the shape {x.shape}")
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
    if kernel_shape and not same(tuple(kernel_shape), weight.shape[2:]):
        raise ShapeError(f"kernel_shape={kernel_shape} does not match the weight's shape {weight.shape}")
    x, window = _with_fixed_padding(x, _window(x, weight.shape[2:], auto_pad, pads, strides, dilations), 0)
    return (conv1d if x.ndim == 3 else conv2d)(x, weight, bias, *window, group)


def _pooled(pool: Callable[..., Tensor], x: Tensor, taps: Ints, window: _WindowOptions, **flags: bool) -> Tensor:
    if len(taps) == 2:
        return pool(x, taps, **window._asdict(), **flags)
    flat = _WindowOptions([1, *window.stride], [(0, 0), *window.padding], [1, *window.dilation])
    return squeeze(_pooled(pool, expand_dims(x, 2), [1, *taps], flat, **flags), 2)


@converts("MaxPool")
def max_pool(
    x: Tensor,
    *,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = (),
    kernel_shape: Ints,
    pads: Ints = (),
    storage_order: int = 0,  # of the indices, which are refused
    strides: Ints = (),
) -> Tensor:
    x, window = _with_fixed_padding(x, _window(x, kernel_shape, auto_pad, pads, strides, dilations), -math.inf)
    return _pooled(max_pool2d, x, kernel_shape, window, ceil_mode=_rounds_up(ceil_mode, auto_pad))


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


Transformation: TypeAlias = Literal[
    "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "tf_half_pixel_for_nn", "align_corners", "asymmetric"
]
Rounding: TypeAlias = Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]


class _AxisScale(NamedTuple):
    """An axis goes from `size` to `target` elements, at a scale of `new / old`."""

    size: Size
    target: Size
    new: Size
    old: Size

    def coordinates(self, transformation: Transformation) -> Coordinates:
        size, target, new, old = self
        match transformation:
            case "asymmetric":
                return old, 0, new
            case "align_corners":
                if exact_quotient(size * new, old) is None:
                    raise FormatError("align_corners at a fractional size is not supported: runtimes disagree on it")
                return size - 1, 0, maximum(target - 1, 1)
            case "half_pixel":
                start = old - new
            case "half_pixel_symmetric":
                start = old - new + size * new - target * old
            case "pytorch_half_pixel":
                start = (old - new) * minimum(target - 1, 1)
            case "tf_half_pixel_for_nn":  # an axis that keeps its size is not shifted, even if only a call can tell
                start = old * minimum(maximum(new - old, old - new), 1)
        return 2 * old, start, 2 * new


def _rounded(coordinates: Coordinates, rounding: Rounding) -> Coordinates:
    """Coordinates whose floor is these, rounded."""
    step, start, scale = coordinates
    shifts = {"floor": 0, "ceil": 2 * scale - 1, "round_prefer_ceil": scale, "round_prefer_floor": scale - 1}
    return 2 * step, 2 * start + shifts[rounding], 2 * scale


def _stretches(old: Sequence[Size], scales: Any, sizes: Any, policy: str) -> list[_AxisScale]:
    if not sizes:
        if not scales or dims_in(scales) or min(scales) <= 0:
            raise FormatError(f"it needs sizes, or scales that are fixed and positive, not {scales}")
        ratios = [as_fraction(scale).as_integer_ratio() for scale in scales]
        return [_AxisScale(n, n * up // down, up, down) for n, (up, down) in zip(old, ratios, strict=True)]
    pairs = list(zip(old, as_shape("Resize", sizes), strict=True))
    if policy == "stretch":
        return [_AxisScale(size, target, target, size) for size, target in pairs]
    scale = (min if policy == "not_larger" else max)(Fraction(int(target), int(size)) for size, target in pairs)
    up, down = scale.as_integer_ratio()
    return [_AxisScale(size, (2 * size * up + down) // (2 * down), up, down) for size in old]


@converts("Resize")
def resize(
    x: Tensor,
    roi: Tensor | None = None,  # like the first three attributes, it concerns only modes that are refused
    scales: Known = None,
    sizes: Known = None,
    *,
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0,
    antialias: Literal[0] = 0,
    axes: Ints | None = None,
    coordinate_transformation_mode: Transformation = "half_pixel",
    keep_aspect_ratio_policy: Literal["stretch", "not_larger", "not_smaller"] = "stretch",
    mode: Literal["nearest", "linear"] = "nearest",
    nearest_mode: Rounding = "round_prefer_floor",
) -> Tensor:
    if x.dtype.kind != "float":
        raise FormatError(f"it is not supported for {x.dtype}")
    chosen = as_axes("Resize", axes, x.shape)
    stretches = _stretches([x.shape[axis] for axis in chosen], scales, sizes, keep_aspect_ratio_policy)
    changes = {}
    for axis, stretch in zip(chosen, stretches, strict=True):
        if not same(stretch.new, stretch.old):
            coordinates = stretch.coordinates(coordinate_transformation_mode)
            changes[axis] = stretch.target, coordinates if mode == "linear" else _rounded(coordinates, nearest_mode)

    def resampled(images: Tensor, changed: dict[int, tuple[Size, Coordinates]]) -> Tensor:
        counts, places = zip(*(changed.get(axis, (images.shape[axis], (1, 0, 1))) for axis in (2, 3)), strict=True)
        return resample(images, counts, "bilinear" if mode == "linear" else "nearest", places)

    if x.ndim == 4 and set(changes) == {2, 3}:
        return resampled(x, changes)
    for axis, change in changes.items():
        images = x.reshape((product(x.shape[:axis]), 1, x.shape[axis], product(x.shape[axis + 1 :])))
        x = resampled(images, {2: change}).reshape(replaced(x.shape, axis, change[0]))
    return x
