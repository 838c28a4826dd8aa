"""ONNX's ops that read an image between its pixels, at places that the model computes."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Literal, TypeAlias

from ggjit.errors import FormatError
from ggjit.formats.onnx.converters import converts
from ggjit.formats.onnx.ops.images import Ints
from ggjit.graph.dims import Size, product
from ggjit.graph.dtypes import INT64
from ggjit.graph.ops import reductions, unary
from ggjit.graph.ops.arithmetic import clip, maximum
from ggjit.graph.ops.arranging import moveaxis, unstack
from ggjit.graph.ops.creation import arange
from ggjit.graph.ops.indexing import take
from ggjit.graph.ops.logarithms import widened
from ggjit.graph.ops.logic import where
from ggjit.graph.ops.resizing import cubic
from ggjit.graph.tensor import Tensor

Taps: TypeAlias = list[tuple[Tensor, Tensor | float]]
"""Along one axis, the pixels that are read, as whole floats, and their weights."""


def _taps(place: Tensor, mode: str) -> Taps:
    if mode == "nearest":
        return [(unary.round(place), 1.0)]
    pixel = unary.floor(place)
    if mode == "linear":
        return [(pixel, 1 - (place - pixel)), (pixel + 1, place - pixel)]
    return [(pixel + offset, cubic(abs(place - pixel - offset))) for offset in range(-1, 3)]


def _sampled(x: Tensor, images: Tensor, taps: Sequence[Taps]) -> Tensor:
    """The weighted sums of some pixels of some images, with the channels last. Pixels outside count as zero."""
    pixels, terms = moveaxis(x, 1, -1).reshape((product((x.shape[0], *x.shape[2:])), x.shape[1])), []
    for corner in itertools.product(*taps):
        position, is_inside = images, images >= 0
        for (pixel, _), size in zip(corner, x.shape[2:], strict=True):
            position = position * size + clip(pixel.astype(INT64), 0, size - 1)
            is_inside = is_inside & (pixel >= 0) & (pixel < size)
        weight = math.prod(weight for _, weight in corner)
        value = where(is_inside[..., None], take(pixels, position, 0), 0)
        terms.append(value * weight[..., None] if isinstance(weight, Tensor) else value)
    return sum(terms[1:], terms[0])


def _brought_inside(place: Tensor, size: Size, padding: str, aligns_corners: bool) -> Tensor:
    if padding == "reflection":
        edge, span = (0, size - 1) if aligns_corners else (-0.5, size)
        place = span - abs((place - edge) % maximum(2 * span, 1) - span) + edge
    return place if padding == "zeros" else clip(place, 0, size - 1)


@converts("GridSample", "com.microsoft.GridSample")
def grid_sample(
    x: Tensor,
    grid: Tensor,
    *,
    align_corners: int = 0,
    mode: Literal["nearest", "linear", "cubic", "bilinear", "bicubic"] = "linear",
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros",
) -> Tensor:
    kind, taps = mode.removeprefix("bi"), []
    for share, size in zip(unstack(widened(grid), axis=-1)[::-1], x.shape[2:], strict=True):
        place = (share + 1) / 2 * (size - 1) if align_corners else ((share + 1) * size - 1) / 2
        edges = size, padding_mode, bool(align_corners)
        if kind == "cubic":
            taps.append([(_brought_inside(pixel, *edges), weight) for pixel, weight in _taps(place, kind)])
        else:
            taps.append(_taps(_brought_inside(place, *edges), kind))
    images = arange(x.shape[0]).reshape((x.shape[0], *[1] * (grid.ndim - 2)))
    return moveaxis(_sampled(x, images, taps), -1, 1).astype(x.dtype)


@converts("RoiAlign", before=16)
def early_region_pool(
    x: Tensor,
    regions: Tensor,
    images: Tensor,
    *,
    mode: Literal["avg"] = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1,
) -> Tensor:
    return _region_means(x, widened(regions) * spatial_scale, images, (output_height, output_width), sampling_ratio, 1)


@converts("RoiAlign")
def region_pool(
    x: Tensor,
    regions: Tensor,
    images: Tensor,
    *,
    coordinate_transformation_mode: Literal["half_pixel", "output_half_pixel"] = "half_pixel",
    mode: Literal["avg"] = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1,
) -> Tensor:
    shift, least = (0.5, -math.inf) if coordinate_transformation_mode == "half_pixel" else (0, 1)
    boxes = widened(regions) * spatial_scale - shift
    return _region_means(x, boxes, images, (output_height, output_width), sampling_ratio, least)


def _region_means(x: Tensor, boxes: Tensor, images: Tensor, bins: Ints, samples: int, least: float) -> Tensor:
    """Each box is (left, top, right, bottom), and its sides count as at least `least`."""
    if samples < 1:
        raise FormatError("a sampling_ratio of 0, which adapts to each region, is not supported")
    taps = []
    for axis, (count, size) in enumerate(zip(bins, x.shape[2:], strict=True)):
        start, end = boxes[:, 1 - axis, None], boxes[:, 3 - axis, None]
        place = start + (arange(count * samples) + 0.5) * (maximum(end - start, least) / (count * samples))
        place = where((place < -1) | (place > size), -2, clip(place, 0, size - 1))
        taps.append(_taps(place[:, None] if axis else place[..., None], "linear"))
    values = _sampled(x, images[:, None, None], taps)
    cells = values.reshape((boxes.shape[0], bins[0], samples, bins[1], samples, x.shape[1]))
    return moveaxis(reductions.mean(cells, (2, 4)), -1, 1).astype(x.dtype)
