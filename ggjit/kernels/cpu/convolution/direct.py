"""Convolution as a matrix product whose rows, the windows, are read where they lie in the input.

A unit is one tile of pixels times a band of panels. The band stays in L2 from one unit to the next, while between
them the units bring the next band there. A tile's sums collect in scratch, and the epilogue turns them into the output.
"""

from __future__ import annotations

from dataclasses import replace

from ggjit.graph.dims import dims_in, lower, upper
from ggjit.graph.dtypes import FLOAT32
from ggjit.graph.layout import Layout
from ggjit.graph.windows import Slide
from ggjit.kernels.cpu.convolution.filters import Filters
from ggjit.kernels.cpu.convolution.images import Leaves, Output
from ggjit.kernels.cpu.convolution.tiles import Lookahead, PixelTiling, multiply_tile, tile_for
from ggjit.kernels.cpu.kernel import KernelBuilder, ceil_div
from ggjit.kernels.cpu.memory import View
from ggjit.kernels.cpu.products.blocking import even_share
from ggjit.loops.ends import Epilogue

_BAND_BYTES = 128 << 10  # of a 512 KiB L2, which also holds the next band
_BAND_FILTERS = 512  # whose sums fit in L1
_FEW_TILES = 8  # if their number changes, so many are counted on to bring in the next band


def convolve(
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
    """`x` holds its own padding."""
    output, panels = Output.of(epilogue, out, leaves), filters.seen(packed)
    per_image, per_channel, per_row, per_column = x.strides
    starts = per_image, per_row * down.stride, per_column * across.stride
    steps = per_row * down.dilation, per_column * across.dilation, per_channel
    shape = *output.target.shape[:3], down.taps, across.taps, filters.channels
    windows = x.laid_out(Layout(shape, (*starts, *steps)))

    tiling = PixelTiling(output.target.rows, tile_for(k.isa, filters.per_group).rows)
    band = even_share(filters.panels, min(_BAND_BYTES // max(1, filters.panel_bytes), _BAND_FILTERS // filters.width))
    bands = ceil_div(filters.panels, band)
    sums = k.scratch(FLOAT32, tiling.height, band * filters.width)
    turns = max(1, lower(tiling.tiles), min(upper(tiling.tiles), _FEW_TILES))
    is_matrix = windows.layout.is_dense

    flops = tiling.height * band * (filters.panel_bytes // 2 + filters.width * epilogue.flops)
    for group, number, tile in k.parallel(filters.groups, bands, tiling.tiles, flops=flops):
        first_panel, panel_count = k.span(number, band, filters.panels)
        left, columns = k.span(number, band * filters.width, filters.per_group)
        first, count = tiling.span(k, tile)
        first_filter = group * filters.per_group + left
        own = windows.advanced(group * filters.channels * k.size(per_channel))
        for pixels in tiling.pixels(k, first, count):
            rows, targets = [own.flat(pixel, 3) for pixel in pixels], output.pixel(first)
            if dims_in(windows.layout):  # so that LLVM keeps the arithmetic of their addresses out of the inner loop
                rows = [replace(row, pointer=row.pointer.pinned("r")) for row in rows]
            for panel in k.range(panel_count):
                ahead = []
                if filters.groups * int(bands) > 1:
                    upcoming = panels.at(group, first_panel + panel + band)
                    ahead.append(Lookahead.share(upcoming, filters.panel_bytes, tile, turns))
                if is_matrix:  # its rows are too short for the hardware's prefetcher; this gains up to 20% on Zen 3
                    tile_bytes = 4 * tiling.height * filters.taps * filters.channels
                    ahead.append(Lookahead.share(own.flat(first + count, 3), tile_bytes, panel, band))
                targets.prefetch(first_filter + panel * filters.width, filters.width, len(rows))
                multiply_tile(
                    k, sums.advanced(panel * filters.width), rows, panels.at(group, first_panel + panel), ahead
                )
        for row in k.range(count):
            pixel = output.pixel(first + row)
            for lanes in k.vector_range(columns):
                pixel[lanes + first_filter] = sums[row, lanes]
