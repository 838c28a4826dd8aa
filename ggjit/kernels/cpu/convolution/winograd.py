"""Winograd's convolution, for 3 × 3 filters.

For a block of patches and a band of panels, it makes one matrix product at each position of the transformed patches.
Then it transforms each patch's sums back into a square of outputs, and applies the epilogue.
"""

from __future__ import annotations

import operator
from functools import reduce
from typing import NamedTuple

from ggjit.graph.dtypes import FLOAT32
from ggjit.graph.layout import Layout
from ggjit.graph.windows import Slide
from ggjit.kernels.cpu.convolution.filters import Filters
from ggjit.kernels.cpu.convolution.images import Bordered, Leaves, Output
from ggjit.kernels.cpu.convolution.patches import GAP, Patches
from ggjit.kernels.cpu.convolution.tiles import Lookahead, PixelTiling, multiply_tile, tile_for
from ggjit.kernels.cpu.convolution.transforms import on_both_axes
from ggjit.kernels.cpu.kernel import KernelBuilder
from ggjit.kernels.cpu.memory import Lanes, View
from ggjit.kernels.cpu.products.blocking import even_share
from ggjit.kernels.jit.values import F64, Index, Value
from ggjit.loops.ends import Epilogue

_BAND_FILTERS = 32  # on Zen 3, 16 and 64 are up to 10% slower


class Window(NamedTuple):
    """What one output reads along an axis."""

    slide: Slide
    output: Index


def multiply_patches(
    k: KernelBuilder,
    out: View,
    epilogue: Epilogue,
    leaves: Leaves,
    filters: Filters,
    packed: View,
    patches: Patches,
    transformed: View | None,
    x: View,
    weights: View,
) -> None:
    """A unit is a block and a band. With no `transformed`, it is a block, which it transforms, and every band."""
    output, panels, source = Output.of(epilogue, out, leaves), filters.seen(packed).at(0), Bordered(k, x)
    band = even_share(filters.panels, _BAND_FILTERS // filters.width)
    bands, width, side = -(-filters.panels // band), band * filters.width, patches.transforms.outputs
    tiling = PixelTiling(patches.block, tile_for(k.isa, filters.per_group).rows)
    space = k.scratch(FLOAT32, patches.positions, int(tiling.tiles) * tiling.height * width + GAP)
    sums = space.laid_out(Layout((patches.positions, patches.block, width), (space.strides[0], width, 1)))
    results = k.scratch(FLOAT32, side, side, width)
    blocks = patches.seen(transformed or k.scratch(FLOAT32, 1, *map(int, patches.shape[1:])))

    def multiply(inputs: View, members: Index, first_panel: Index, panel_count: Index) -> None:
        tiles, input_bytes = int(tiling.tiles), 4 * patches.block * patches.channels
        for position in k.range(patches.positions):
            for panel in k.range(panel_count):
                own, target = panels.at(first_panel + panel), sums.at(position).advanced(panel * filters.width)
                for tile in k.range(tiles):
                    ahead = [Lookahead.share(own.at(position + 1), filters.panel_bytes // filters.taps, tile, tiles)]
                    if transformed:
                        turn = panel * tiles + tile
                        ahead.append(Lookahead.share(inputs.at(position + 1), input_bytes, turn, band * tiles))
                    first, height = tiling.span(k, tile)
                    with k.when(first < k.index(members)):
                        for numbers in tiling.pixels(k, first, height):
                            rows = [inputs.at(position, number) for number in numbers]
                            multiply_tile(k, target.narrowed(first, len(rows)), rows, own.at(position), ahead)

    def finish(member: Value, patch: Value, first_filter: Index, columns: Index) -> None:
        image, top, left = patches.corner(k, patch)
        for start in k.range(0, columns, k.lanes):
            own, target, lanes = sums.advanced(member * width + start), results.advanced(start), Lanes(0, k.lanes)
            values = on_both_axes(patches.transforms.output, [own[at, 0, lanes] for at in range(patches.positions)])
            for place, value in enumerate(values):
                target[place // side, place % side, lanes] = value
            with k.when((~reduce(operator.add, values).is_finite()).any(), likely=False):
                picks = (lanes + (first_filter + start)).indices(k).at_most(filters.per_group - 1)
                for spoilt in k.range(side**2):
                    i, j = divmod(spoilt, side)
                    window = Window(patches.down, top + i), Window(patches.across, left + j)
                    target[i, j, lanes] = window_sums(k, x.at(image), weights, picks, *window)
        for i in k.range((k.size(out.shape[2]) - top).at_most(side)):
            for j in k.range((k.size(out.shape[3]) - left).at_most(side)):
                output.at(image, top + i, left + j + side).prefetch(first_filter, width)
                pixel = output.at(image, top + i, left + j)
                for lanes in k.vector_range(columns):
                    pixel[lanes + first_filter] = results[i, j, lanes]

    unit_bands = 1 if transformed else bands
    flops = patches.block * unit_bands * band * filters.panel_bytes // 2
    for block, first_band in k.parallel(patches.shape[0], bands // unit_bands, flops=flops):
        first_patch, members = k.span(block, patches.block, patches.total)
        inputs = blocks.at(block if transformed else 0)
        if not transformed:
            for member in k.range(members):
                patches.transform(k, inputs, member, source, first_patch + member)
        for later in k.range(unit_bands):
            multiply(inputs, members, *k.span(first_band + later, band, filters.panels))
            for member in k.range(members):
                finish(member, first_patch + member, *k.span(first_band + later, width, filters.per_group))


def window_sums(k: KernelBuilder, x: View, weights: View, picks: Value, rows: Window, columns: Window) -> Value:
    """One pixel of the filters `picks`, by the definition. That keeps a NaN or an infinity to its own windows, where
    the transforms spread it over a whole patch."""
    lanes, (height, width), total = Lanes(0, k.lanes), map(k.size, x.shape[1:]), k.accumulator(F64)
    for tap in k.range(rows.slide.taps * columns.slide.taps):
        down, across = divmod(tap, columns.slide.taps)
        row, column = rows.slide.source(rows.output, down), columns.slide.source(columns.output, across)
        inside = (row >= 0) & (row < height) & (column >= 0) & (column < width)
        for channel in k.range(k.size(x.shape[0])):
            value = inside.select(x[channel, inside.select(row, 0), inside.select(column, 0)], 0)
            total.add(weights.moved_last(0).at(channel, down, across).gather(picks, lanes) * value, lanes)
    return total.value
