"""Depthwise convolution: a channel to a lane, and a few neighbouring outputs at once, which share their loads."""

from __future__ import annotations

from ggjit.graph.dims import minimum, upper
from ggjit.graph.windows import Slide
from ggjit.kernels.cpu.convolution.filters import Filters
from ggjit.kernels.cpu.convolution.images import Bordered, Leaves, Output
from ggjit.kernels.cpu.kernel import KernelBuilder, ceil_div
from ggjit.kernels.cpu.memory import Lanes, View
from ggjit.kernels.jit.values import F32
from ggjit.loops.ends import Epilogue

_NEIGHBOURS = 4
_UNIT_COLUMNS = 128


def convolve_channels(
    k: KernelBuilder,
    out: View,
    epilogue: Epilogue,
    leaves: Leaves,
    filters: Filters,
    packed: View,
    x: View,
    down: Slide,
    across: Slide,
) -> None:
    output, source, weights = Output.of(epilogue, out, leaves), Bordered(k, x), filters.seen(packed).at(0)
    batch, channels, height, width = out.shape
    neighbours = max(1, min(_NEIGHBOURS, upper(width)))
    offsets = sorted({across.source(n, j) for n in range(neighbours) for j in range(across.taps)})
    flops = minimum(width, _UNIT_COLUMNS) * channels * 4 * (filters.taps + epilogue.flops)
    for image, row, piece in k.parallel(batch, height, ceil_div(width, _UNIT_COLUMNS), flops=flops):
        start, count = k.span(piece, _UNIT_COLUMNS, width)
        for left in k.range(start, start + count, neighbours):
            rows = [down.source(row, i) for i in range(down.taps)]
            pixels = source.grid(image, rows, [left * across.stride + offset for offset in offsets])
            for lanes in k.vector_range(channels):
                panel = weights.at(k.index(lanes.start) / k.lanes)
                totals = [k.constant(F32, 0, k.lanes)] * neighbours
                for i, line in enumerate(pixels):
                    values = {offset: pixel[lanes] for offset, pixel in zip(offsets, line, strict=True)}
                    for j in range(across.taps):
                        weight = panel[i * across.taps + j, 0, Lanes(0, k.lanes)]
                        totals = [values[across.source(n, j)].fma(weight, total) for n, total in enumerate(totals)]
                for n, total in enumerate(totals):
                    is_sure = n == 0 or (isinstance(width, int) and width % neighbours == 0)
                    with k.when(is_sure or left + n < k.size(width)):
                        output.at(image, row, left + n)[lanes] = total
