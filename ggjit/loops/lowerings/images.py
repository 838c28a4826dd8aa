"""Ops that read a neighbourhood of each pixel: pooling, `im2col` and resizing."""

from __future__ import annotations

from collections.abc import Sequence
from math import inf
from typing import Any

from ggjit.graph.dims import Shape, Size, maximum
from ggjit.graph.dtypes import FLOAT64
from ggjit.graph.ops.resizing import Coordinates
from ggjit.graph.windows import Slide, output_sizes, slides
from ggjit.loops.expressions import Expression
from ggjit.loops.ir import Indices, Reduce, fresh_axes, unravel
from ggjit.loops.lowering import Element, Operand, lowering

_MOST_FLOAT32_TAPS = 256  # equal terms all round one way, so a longer sum in float32 could break the error bound


def _tap(x: Operand, plane: Indices, window: Sequence[Slide], pixel: Indices, tap: Indices, fill: float) -> Expression:
    """What one tap of a pixel's window reads: an element of `x`, or `fill` in the padding."""
    place = list(map(Slide.source, window, pixel, tap))
    value = x(*plane, *place)
    for position, size in zip(place[::-1], x.shape[::-1], strict=False):
        value = ((position >= 0) & (position < size)).branch(value, fill)
    return value


@lowering("max_pool2d", family="pool")
def max_pool2d(out: Element, x: Operand, kernel_size: tuple[int, ...], **attrs: Any) -> Expression:
    taps = fresh_axes(kernel_size, out.index)
    return Reduce.of("maximum", taps, _tap(x, out.index[:2], slides(kernel_size, attrs), out.index[2:], taps, -inf))


def _taps_within(slide: Slide, output: Expression, start: Size, stop: Size) -> Expression:
    origin = slide.source(output, 0)
    first, last = (((end - origin).at_least(0) + slide.dilation - 1) // slide.dilation for end in (start, stop))
    count: Expression = (last.at_most(slide.taps) - first).at_least(0)
    return count


@lowering("avg_pool2d", family="pool")
def avg_pool2d(
    out: Element, x: Operand, kernel_size: tuple[int, ...], count_include_pad: bool, **attrs: Any
) -> Expression:
    taps, window = fresh_axes(kernel_size, out.index), slides(kernel_size, attrs)
    term = _tap(x, out.index[:2], window, out.index[2:], taps, 0)
    is_long = kernel_size[0] * kernel_size[1] > _MOST_FLOAT32_TAPS
    rows, columns = (
        _taps_within(slide, output, -slide.before * count_include_pad, size + slide.after * count_include_pad)
        for slide, output, size in zip(window, out.index[2:], x.shape[2:], strict=True)
    )
    total = Reduce.of("add", taps, term.to(FLOAT64) if is_long else term).to(term.dtype)
    return total / (rows.to(term.dtype) * columns.to(term.dtype))


@lowering("im2col")
def im2col(out: Element, x: Operand, kernel_size: tuple[int, ...], **attrs: Any) -> Expression:
    (image, row, column), window = out.index, slides(kernel_size, attrs)
    channel, *tap = unravel(row, (x.shape[1], *kernel_size))
    return _tap(x, (image, channel), window, unravel(column, output_sizes(x.shape[2:], window)), (*tap,), 0)


@lowering("interpolate")
def interpolate(out: Element, x: Operand, size: Shape, mode: str, coordinates: Sequence[Coordinates]) -> Expression:
    def sample(index: Indices) -> Expression:
        """The image at this index into its first axes, interpolated along the others."""
        if (axis := len(index)) == 4:
            return x(*index)
        (step, start, scale), last = coordinates[axis - 2], x.shape[axis] - 1
        place, unit = (out.index[axis] * step + start).at_most(last * scale).at_least(0), maximum(scale, 1)
        near = sample((*index, place // unit))
        if mode == "nearest":
            return near
        share = ((place % unit).to(FLOAT64) / unit).to(near.dtype)
        return near * (1 - share) + sample((*index, (place // unit + 1).at_most(last))) * share

    return sample(out.index[:2])
