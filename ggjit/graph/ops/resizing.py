"""Nearest, bilinear and bicubic resizing. Coordinates are exact fractions, so every device picks the same pixels."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from ggjit.errors import ArgumentError, ShapeError, as_flag
from ggjit.graph.building import new_tensor
from ggjit.graph.cases import Case, N, floats
from ggjit.graph.dims import Shape, Size, maximum
from ggjit.graph.dtypes import FLOAT32, Array, DType, promote
from ggjit.graph.op import Guard, checked, op, per_element
from ggjit.graph.operands import TensorLike, as_float, as_floats
from ggjit.graph.ops import arithmetic, reductions
from ggjit.graph.ops.creation import arange
from ggjit.graph.ops.indexing import take
from ggjit.graph.ops.logic import where
from ggjit.graph.shapes import as_shape
from ggjit.graph.tensor import Tensor

Coordinates = tuple[Size, Size, Size]
"""(step, start, scale): output `i` lies at `(i * step + start) / scale` in the input, or at the nearer end of it.

"nearest" reads the pixel at the floor of that; "bilinear" also the next, in proportion to the fraction.
"""

_MODES = ("nearest", "nearest-exact", "bilinear", "bicubic")
_LARGEST_DENOMINATOR = 1 << 16  # of a scale factor: enough to find the 1/3 or 0.6 that a float stands for


def _interpolate(x: Array, size: tuple[int, ...], mode: str, coordinates: Any) -> Array:
    for axis, count, (step, start, scale) in zip((2, 3), size, coordinates, strict=True):
        last = x.shape[axis] - 1
        low, rest = np.divmod(np.clip(np.arange(count) * step + start, 0, last * scale), max(scale, 1))
        near = np.take(x, low, axis)
        if mode == "bilinear":
            part = (rest / max(scale, 1)).reshape(-1, *[1] * (3 - axis))
            near = near * (1 - part) + np.take(x, np.minimum(low + 1, last), axis) * part
        x = near
    return x


def _decompose(x: Tensor, size: Shape, mode: str, coordinates: Sequence[Coordinates]) -> Tensor:
    for axis, count, (step, start, scale) in zip((2, 3), size, coordinates, strict=True):
        last = x.shape[axis] - 1
        place = arithmetic.clip(arange(count) * step + start, 0, last * scale)
        near = take(x, place // scale, axis)
        if mode == "bilinear":
            part = ((place % scale).astype(promote(x.dtype, FLOAT32)) / scale).reshape((count, *[1] * (3 - axis)))
            near = near * (1 - part) + take(x, arithmetic.minimum(place // scale + 1, last), axis) * part
        x = near
    return x


def _guards(node: Tensor) -> Iterator[Guard]:
    shape = node.inputs[0].shape
    for size in shape[2:]:
        yield Guard(size - 1, ShapeError, f"interpolate: the image of shape {shape} is empty")


def resample(x: Tensor, size: Shape, mode: str, coordinates: Sequence[Coordinates]) -> Tensor:
    """The `interpolate` node of a float tensor with four axes, for any coordinates; "nearest" or "bilinear"."""
    attrs = {"size": size, "mode": mode, "coordinates": tuple(coordinates)}
    return checked(new_tensor("interpolate", [x], (*x.shape[:2], *size), x.dtype, **attrs))


def cubic(distance: Tensor, slope: float = -0.75) -> Tensor:
    """Keys's weight for a pixel at some distance. It has this slope at a distance of 1, and is zero from 2 on."""
    near = ((slope + 2) * distance - (slope + 3)) * distance * distance + 1
    far = slope * (distance - 1) * (distance - 2) * (distance - 2)
    return where(distance <= 1, near, where(distance < 2, far, 0))


def places(count: Size, coordinates: Coordinates, dtype: DType) -> tuple[Tensor, Tensor]:
    """Where each output lies in the input, as a pixel and a fraction of the way to the next."""
    step, start, scale = coordinates
    place, unit = arange(count) * step + start, maximum(scale, 1)
    return place // unit, (place % unit).astype(promote(dtype, FLOAT32)) / unit


def filtered(
    x: Tensor,
    axis: int,
    centres: tuple[Tensor, Tensor],
    weigh: Callable[[Tensor], Tensor],
    radius: int,
    extends: bool = True,
) -> Tensor:
    """The weighted mean of the pixels within a radius of each of some `places`. `weigh` takes their distances.

    Past its edges the image repeats them if it `extends`, and otherwise has no weight.
    """
    (pixel, fraction), offsets = centres, arange(1 - radius, radius + 1)[:, None]
    sources, last = pixel + offsets, x.shape[axis] - 1
    weights = weigh(abs(offsets - fraction))
    weights = weights if extends else where((sources >= 0) & (sources <= last), weights, 0)
    weights = (weights / reductions.sum(weights, 0)).reshape((*weights.shape, *[1] * (x.ndim - 1 - axis)))
    sources = arithmetic.clip(sources, 0, last)
    terms = [take(x, sources[tap], axis) * weights[tap] for tap in range(2 * radius)]
    return sum(terms[1:], terms[0])


def as_fraction(factor: float) -> Fraction:
    return Fraction(as_float("interpolate", "a scale factor", factor)).limit_denominator(_LARGEST_DENOMINATOR)


def _pair(value: Any) -> list[Any]:
    return list(value) if isinstance(value, Sequence | np.ndarray) else [value] * 2


def _factors(scale_factor: Any) -> list[Fraction]:
    factors = _pair(scale_factor)
    if len(factors) != 2 or not all(isinstance(f, int | float | np.number) and 0 < f < math.inf for f in factors):
        raise ArgumentError(f"interpolate: scale_factor={scale_factor!r} must be one positive number, or two")
    return list(map(as_fraction, factors))


@op(
    evaluate=_interpolate,
    decompose=_decompose,
    guards=_guards,
    flops=per_element(6),
    cases=[
        Case(floats(N, 19, 5, 7), scale_factor=(2, 0.6)),
        Case(floats(1, 3, 9, N + 1, dtype="float16"), (4, 19), mode="nearest-exact"),
        Case(floats(2, 3, N + 1, 7), (11, N), mode="bilinear"),
        Case(floats(1, 19, 3, N + 1), scale_factor=2.5, mode="bilinear", align_corners=True),
    ],
)
def interpolate(
    x: TensorLike,
    /,
    size: Size | Sequence[Size] | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool = False,
) -> Tensor:
    """Resizes (batch, channels, height, width) to a `size`, or by a `scale_factor`.

    `mode` is "nearest", "nearest-exact", "bilinear" or "bicubic". With `align_corners`, the centres of the corner
    pixels of the input and the output coincide, and not their outer edges.
    """
    x = as_floats(x)
    if x.ndim != 4:
        raise ShapeError(f"interpolate: x has shape {x.shape}, but must be (batch, channels, height, width)")
    if mode not in _MODES:
        raise ArgumentError(f"interpolate: the mode must be one of {', '.join(map(repr, _MODES))}, not {mode!r}")
    if as_flag("interpolate", "align_corners", align_corners) and mode.startswith("nearest"):
        raise ArgumentError(f"interpolate: align_corners is for 'bilinear' and 'bicubic', not for {mode!r}")
    if (size is None) == (scale_factor is None):
        raise ArgumentError(f"interpolate: give either size or scale_factor; they are {size!r} and {scale_factor!r}")
    ratios: Sequence[tuple[Size, Size]]
    if size is None:
        ratios = [(factor.denominator, factor.numerator) for factor in _factors(scale_factor)]
        sizes = tuple(length * new // old for length, (old, new) in zip(x.shape[2:], ratios, strict=True))
    elif len(sizes := as_shape("interpolate", _pair(size))) == 2:
        ratios = list(zip(x.shape[2:], sizes, strict=True))
    else:
        raise ShapeError(f"interpolate: size={size!r} must be one size, or a height and a width")

    def coordinates(length: Size, count: Size, ratio: tuple[Size, Size]) -> Coordinates:
        old, new = ratio
        if align_corners:
            return length - 1, 0, maximum(count - 1, 1)
        if mode == "nearest":
            return old, 0, new
        return 2 * old, old if mode == "nearest-exact" else old - new, 2 * new

    maps = list(map(coordinates, x.shape[2:], sizes, ratios))
    if mode != "bicubic":
        return resample(x, sizes, mode.removesuffix("-exact"), maps)
    wider = filtered(x, 3, places(sizes[1], maps[1], x.dtype), cubic, 2)
    return filtered(wider, 2, places(sizes[0], maps[0], x.dtype), cubic, 2).astype(x.dtype)
