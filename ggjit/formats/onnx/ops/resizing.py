"""ONNX's Resize."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import partial
from typing import Any, Literal, NamedTuple, TypeAlias

from ggjit.errors import FormatError
from ggjit.formats.onnx.converters import Known, converts
from ggjit.graph.dims import Size, dims_in, exact_quotient, maximum, minimum, product, same, upper
from ggjit.graph.dtypes import FLOAT32, INT64
from ggjit.graph.operands import as_tensor
from ggjit.graph.ops import arithmetic
from ggjit.graph.ops.creation import arange
from ggjit.graph.ops.indexing import take
from ggjit.graph.ops.logic import where
from ggjit.graph.ops.resizing import Coordinates, as_fraction, cubic, filtered, places, resample
from ggjit.graph.ops.unary import floor, relu
from ggjit.graph.shapes import as_axes, as_shape, replaced
from ggjit.graph.tensor import Tensor

_WIDEST_RADIUS = 64  # of an antialiasing filter, each of whose taps is a node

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


def _smoothed(
    x: Tensor,
    axis: int,
    centres: tuple[Tensor, Tensor],
    shrink: _AxisScale | None,
    mode: str,
    slope: float,
    extends: bool,
) -> Tensor:
    """To antialias an axis that shrinks, the filter is widened."""
    weigh: Callable[[Tensor], Tensor] = partial(cubic, slope=slope) if mode == "cubic" else lambda gap: relu(1 - gap)
    radius = 2 if mode == "cubic" else 1
    if shrink is None:
        return filtered(x, axis, centres, weigh, radius, extends)
    old, new = shrink.old, maximum(shrink.new, 1)
    if (radius := max(radius, upper((radius * old + new - 1) // new))) > _WIDEST_RADIUS:
        raise FormatError(f"antialiasing from {old} to {new} can need a radius over the limit of {_WIDEST_RADIUS}")
    narrowing = arithmetic.minimum(as_tensor(new, FLOAT32) / old, 1)
    return filtered(x, axis, centres, lambda gap: weigh(gap * narrowing), radius, extends)


def _cropped(
    x: Tensor, axis: int, count: Size, start: Tensor, end: Tensor, smooth: Callable[..., Tensor], fill: float
) -> Tensor:
    last, shares = x.shape[axis] - 1, where(as_tensor(count) > 1, arange(count) / maximum(count - 1, 1), 0.5)
    place = (start * (1 - shares) + end * shares) * last
    is_inside = ((place >= 0) & (place <= last)).reshape((count, *[1] * (x.ndim - 1 - axis)))
    return where(is_inside, smooth(x, axis, (floor(place).astype(INT64), place - floor(place)), None), fill)


@converts("Resize")
def resize(
    x: Tensor,
    roi: Tensor | None = None,
    scales: Known = None,
    sizes: Known = None,
    *,
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0,
    antialias: int = 0,
    axes: Sequence[int] | None = None,
    coordinate_transformation_mode: Literal[Transformation, "tf_crop_and_resize"] = "half_pixel",
    keep_aspect_ratio_policy: Literal["stretch", "not_larger", "not_smaller"] = "stretch",
    mode: Literal["nearest", "linear", "cubic"] = "nearest",
    nearest_mode: Rounding = "round_prefer_floor",
) -> Tensor:
    if (dtype := x.dtype).kind != "float" and mode != "nearest":
        raise FormatError(f"mode={mode!r} is not supported for {x.dtype}")
    chosen = as_axes("Resize", axes, x.shape)
    stretches = _stretches([x.shape[axis] for axis in chosen], scales, sizes, keep_aspect_ratio_policy)
    smooth = partial(_smoothed, mode=mode, slope=cubic_coeff_a, extends=not exclude_outside)
    if coordinate_transformation_mode == "tf_crop_and_resize":
        if roi is None or not sizes or mode == "nearest" or antialias:
            raise FormatError("cropping needs a roi and sizes, and a linear or cubic mode with no antialiasing")
        for number, (axis, stretch) in enumerate(zip(chosen, stretches, strict=True)):
            x = _cropped(x, axis, stretch.target, roi[number], roi[len(chosen) + number], smooth, extrapolation_value)
        return x.astype(dtype)
    changes = {}
    for axis, stretch in zip(chosen, stretches, strict=True):
        if same(stretch.new, stretch.old):
            continue
        coordinates = stretch.coordinates(coordinate_transformation_mode)
        coordinates = _rounded(coordinates, nearest_mode) if mode == "nearest" else coordinates
        if dtype.kind != "float":
            x = take(x, arithmetic.clip(places(stretch.target, coordinates, FLOAT32)[0], 0, stretch.size - 1), axis)
        elif mode == "cubic" or (mode == "linear" and antialias):
            x = smooth(x, axis, places(stretch.target, coordinates, dtype), stretch if antialias else None)
        else:
            changes[axis] = stretch.target, coordinates
    x = x.astype(dtype)

    def resampled(images: Tensor, changed: dict[int, tuple[Size, Coordinates]]) -> Tensor:
        counts, maps = zip(*(changed.get(axis, (images.shape[axis], (1, 0, 1))) for axis in (2, 3)), strict=True)
        return resample(images, counts, "bilinear" if mode == "linear" else "nearest", maps)

    if x.ndim == 4 and set(changes) == {2, 3}:
        return resampled(x, changes)
    for axis, change in changes.items():
        images = x.reshape((product(x.shape[:axis]), 1, x.shape[axis], product(x.shape[axis + 1 :])))
        x = resampled(images, {2: change}).reshape(replaced(x.shape, axis, change[0]))
    return x
