"""Pooling and resizing, with a thread to a pixel."""

from __future__ import annotations

from collections.abc import Sequence
from math import inf

from ggjit.graph.dims import bounds, maximum, product, upper
from ggjit.graph.ops.resizing import Coordinates
from ggjit.graph.windows import Slide, slides_of
from ggjit.kernels.gpu.expressions import EMITTERS
from ggjit.kernels.gpu.ir import F32, I32
from ggjit.kernels.gpu.kernel import KernelBuilder
from ggjit.kernels.gpu.launch import Launch
from ggjit.kernels.gpu.registration import gpu_kernel
from ggjit.kernels.gpu.sweeps import own_element, sweep
from ggjit.kernels.gpu.tiles import summing
from ggjit.kernels.gpu.values import Value
from ggjit.kernels.gpu.views import View
from ggjit.kernels.registry import Match, Support, no
from ggjit.kernels.selection import Selection


def pool_pixels(k: KernelBuilder, out: View, x: View, window: Sequence[Slide], is_mean: bool, counts_pad: bool) -> None:
    image, channel, *place = own_element(k, out.shape)
    plane, (down, along) = x.at(image, channel), window
    height, width = map(k.size, plane.shape)
    result, count = k.variable(F32, 0 if is_mean else -inf), k.variable(I32)
    taps = down.taps * along.taps
    for tap in summing(k, [result], 0, taps, 1, terms=1) if is_mean else k.range(taps):
        row, column = map(Slide.source, window, place, divmod(tap, along.taps))
        is_inside = (row >= 0) & (row < height) & (column >= 0) & (column < width)
        is_counted = (row < height + down.after) & (column < width + along.after) if counts_pad else is_inside
        count.value += is_counted.to(I32)
        with k.when(is_inside):
            value = plane[row, column]
            result.value = result.value + value if is_mean else EMITTERS["maximum"](result.value, value)
    out[(image, channel, *place)] = result.value / count.value.to(F32) if is_mean else result.value


@gpu_kernel(
    "max_pool2d",
    "avg_pool2d",
    name="pool",
    supports=lambda match: match.root.dtype.kind == "float" or no("it pools only floats"),
)
def pool(match: Match, selection: Selection) -> list[Launch]:
    out = match.root
    options = slides_of(out), out.op == "avg_pool2d", out.attrs.get("count_include_pad", False)
    return [Launch(pool_pixels, out, *out.inputs, *options, **sweep(match.target, product(out.shape)))]


def resample_pixels(k: KernelBuilder, out: View, x: View, mode: str, coordinates: Sequence[Coordinates]) -> None:
    image, channel, *place = own_element(k, out.shape)

    def sample(view: View, axis: int) -> Value:
        if not view.shape:
            return view[()]
        step, start, scale = coordinates[axis]
        last, unit = k.size(view.shape[0] - 1), k.index(k.size(maximum(scale, 1)))
        low, rest = divmod((place[axis] * k.size(step) + k.size(start)).at_most(last * k.size(scale)).at_least(0), unit)
        near = sample(view.at(low), axis + 1)
        if mode == "nearest":
            return near
        part = rest.to(F32) / unit.to(F32)
        return near.fma(1 - part, sample(view.at((low + 1).at_most(last)), axis + 1) * part)

    out[(image, channel, *place)] = sample(x.at(image, channel), 0)


def _has_small_fractions(match: Match) -> Support | bool:
    out, (x,) = match.root, match.root.inputs
    axes = zip(out.shape[2:], x.shape[2:], out.attrs["coordinates"], strict=True)
    ends = [end for new, old, (step, start, scale) in axes for end in (*bounds(new * step + start), upper(old * scale))]
    return max(map(abs, ends)) < 2**31 or no("its coordinates are too large for 32 bits")


@gpu_kernel("interpolate", name="interpolate", supports=_has_small_fractions)
def interpolate(match: Match, selection: Selection) -> list[Launch]:
    out = match.root
    options = out.attrs["mode"], out.attrs["coordinates"]
    return [Launch(resample_pixels, out, *out.inputs, *options, **sweep(match.target, product(out.shape)))]
