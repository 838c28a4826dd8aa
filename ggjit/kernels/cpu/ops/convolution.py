"""Registers the convolutions."""

from __future__ import annotations

from ggjit.graph.ops.views import expand_dims
from ggjit.graph.windows import Slide, slides_of
from ggjit.kernels.cpu.expressions import no_float64
from ggjit.kernels.cpu.kernel import KernelBuilder
from ggjit.kernels.cpu.launch import Launch
from ggjit.kernels.cpu.memory import View
from ggjit.kernels.cpu.pixels import each_pixel
from ggjit.kernels.jit.values import F32
from ggjit.kernels.registry import Match, register_kernel
from ggjit.kernels.selection import Selection


def convolve(k: KernelBuilder, out: View, x: View, weight: View, down: Slide, across: Slide, groups: int) -> None:
    filters, inner = map(int, weight.shape[:2])
    for at in each_pixel(k, out, inner * down.taps * across.taps):
        assert isinstance(at.channel, type(at.row))
        total = k.variable(F32, 0, k.lanes)
        for channel in k.range(inner):
            source = at._replace(channel=at.channel / (filters // groups) * inner + channel)
            for i in k.range(down.taps):
                for j in k.range(across.taps):
                    value = source.read_padded(x, down.source(at.row, i), across.source(at.column, j), 0)
                    total.value += value * weight[at.channel, channel, i, j]
        at.write(out, total.value)


@register_kernel("conv1d", "conv2d", name="direct", backend="cpu", supports=no_float64)
def direct(match: Match, selection: Selection) -> list[Launch]:
    node = match.root
    out, x, weight = (t if t.ndim == 4 else expand_dims(t, 2) for t in (node, *node.inputs))
    return [Launch(convolve, out, x, weight, *(Slide(), *slides_of(node))[-2:], node.attrs["groups"])]
