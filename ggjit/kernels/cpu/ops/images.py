"""Kernels that read a neighbourhood of each pixel, in any layout: pooling, `im2col` and resizing."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from math import inf

from ggjit.graph.dims import product
from ggjit.graph.ops.resizing import Coordinates
from ggjit.graph.ops.views import reshape
from ggjit.graph.windows import Slide, output_sizes, slides_of
from ggjit.kernels.cpu.expressions import maximum, no_float64
from ggjit.kernels.cpu.kernel import KernelBuilder
from ggjit.kernels.cpu.launch import Launch
from ggjit.kernels.cpu.memory import View
from ggjit.kernels.cpu.pixels import each_pixel
from ggjit.kernels.jit.values import F32, F64, Index, Value
from ggjit.kernels.registry import Match, register_kernel
from ggjit.kernels.selection import Selection

_MOST_FLOAT32_TAPS = 256  # equal terms all round one way, so a longer sum in float32 could break the error bound


def _taps(k: KernelBuilder, slide: Slide) -> Iterable[Index]:
    """A few are unrolled, so that their places are worked out once for all channels."""
    return range(slide.taps) if slide.taps <= 3 else k.range(slide.taps)


def max_pool(k: KernelBuilder, out: View, x: View, down: Slide, across: Slide) -> None:
    for at in each_pixel(k, out, down.taps * across.taps):
        largest = k.variable(F32, -inf, k.lanes)
        for i in _taps(k, down):
            for j in _taps(k, across):
                value = at.read_padded(x, down.source(at.row, i), across.source(at.column, j), -inf)
                largest.value = maximum(largest.value, value)
        at.write(out, largest.value)


def _taps_within(slide: Slide, output: Value, start: Index, stop: Index) -> Value:
    origin: Value = slide.source(output, 0)
    first, last = (((end - origin).at_least(0) + slide.dilation - 1) / slide.dilation for end in (start, stop))
    return (last.at_most(slide.taps) - first).at_least(0).to(F32)


def average_pool(k: KernelBuilder, out: View, x: View, down: Slide, across: Slide, counts_padding: bool) -> None:
    wide = F32 if down.taps * across.taps <= _MOST_FLOAT32_TAPS else F64
    for at in each_pixel(k, out, down.taps * across.taps):
        total = k.accumulator(wide)
        for i in k.range(down.taps):
            for j in k.range(across.taps):
                total.value += at.read_padded(x, down.source(at.row, i), across.source(at.column, j), 0).to(wide)
        rows, columns = (
            _taps_within(slide, output, -slide.before * counts_padding, k.size(size + slide.after * counts_padding))
            for slide, output, size in zip((down, across), (at.row, at.column), x.shape[2:], strict=True)
        )
        at.write(out, total.value.to(F32) / (rows * columns))


@register_kernel("max_pool2d", "avg_pool2d", name="pool", backend="cpu", supports=no_float64)
def pool(match: Match, selection: Selection) -> list[Launch]:
    node = match.root
    operands = node.inputs[0], *slides_of(node)
    if node.op == "max_pool2d":
        return [Launch(max_pool, node, *operands)]
    return [Launch(average_pool, node, *operands, node.attrs["count_include_pad"])]


def gather_windows(k: KernelBuilder, out: View, x: View, down: Slide, across: Slide) -> None:
    """`out` is (batch, channels, taps, height, width)."""
    by_tap = out.permuted((2, 0, 1, 3, 4))
    for at in each_pixel(k, by_tap.at(0), down.taps * across.taps):
        for i in k.range(down.taps):
            for j in k.range(across.taps):
                value = at.read_padded(x, down.source(at.row, i), across.source(at.column, j), 0)
                at.write(by_tap.at(i * across.taps + j), value)


@register_kernel("im2col", name="im2col", backend="cpu", supports=no_float64)
def im2col(match: Match, selection: Selection) -> list[Launch]:
    node, (x,), window = match.root, match.root.inputs, slides_of(match.root)
    shape = *x.shape[:2], product(node.attrs["kernel_size"]), *output_sizes(x.shape[2:], window)
    return [Launch(gather_windows, reshape(node, shape), x, *window)]


def _neighbours(k: KernelBuilder, output: Value, coordinates: Coordinates, last: Index) -> tuple[Value, Value, Value]:
    """The two inputs between which an output lies, and the second's share."""
    step, start, scale = map(k.size, coordinates)
    place = (output * step + start).at_most(last * scale).at_least(0)
    low, rest = divmod(place, k.index(scale).at_least(1))
    return low, (low + 1).at_most(last), (rest.to(F64) / k.index(scale).to(F64)).to(F32)


def resize(k: KernelBuilder, out: View, x: View, mode: str, coordinates: Sequence[Coordinates]) -> None:
    for at in each_pixel(k, out, 4):
        top, bottom, down = _neighbours(k, at.row, coordinates[0], k.size(x.shape[2] - 1))
        left, right, across = _neighbours(k, at.column, coordinates[1], k.size(x.shape[3] - 1))
        if mode == "nearest":
            at.write(out, at.read(x, top, left))
        else:
            a, b = (at.read(x, top, side) * (1 - down) + at.read(x, bottom, side) * down for side in (left, right))
            at.write(out, a * (1 - across) + b * across)


@register_kernel("interpolate", name="interpolate", backend="cpu", supports=no_float64)
def interpolate(match: Match, selection: Selection) -> list[Launch]:
    node = match.root
    return [Launch(resize, node, node.inputs[0], node.attrs["mode"], node.attrs["coordinates"])]
