"""Winograd's convolution, for 3 × 3 filters at a stride of 1, in two launches.

The first transforms each *patch* of the input, which is the source of a square of outputs. Patches go in blocks:

    | block 0, position 0: patch 0's channels, patch 1's, ..., a line's gap | block 0, position 1 | ...

The second makes a matrix product at each position, for a block and a band of panels, and transforms the results back.
The gaps keep the positions of one patch from falling into one set of the cache.
"""

from __future__ import annotations

import operator
from functools import reduce
from typing import NamedTuple

from ggjit.graph.dims import Shape, Size, product, upper
from ggjit.graph.dtypes import FLOAT32
from ggjit.graph.layout import Layout
from ggjit.graph.windows import Slide
from ggjit.kernels.cpu.convolution.filters import Filters
from ggjit.kernels.cpu.convolution.images import Bordered, Epilogue, Leaves, Output
from ggjit.kernels.cpu.convolution.tiles import LINE, Lookahead, Tiling, multiply_tile, tile_for
from ggjit.kernels.cpu.convolution.transforms import LARGE, SMALL, Transforms, on_both_axes
from ggjit.kernels.cpu.kernel import KernelBuilder, ceil_div
from ggjit.kernels.cpu.memory import Lanes, View
from ggjit.kernels.cpu.products.blocking import even_share
from ggjit.kernels.jit.values import F32, Index, Value

_BLOCK_PATCHES, _BAND_FILTERS = 30, 32
_GAP = LINE // 4

# The costs of a weight that comes from memory, and of transforming a value, in multiply-adds.
_WEIGHT_COST, _TRANSFORM_COST = 16, 20


class Patches(NamedTuple):
    """How an output is cut up."""

    transforms: Transforms
    grid: Shape
    """The images, and the patches down and across each."""
    channels: int
    down: Slide
    across: Slide

    @classmethod
    def of(cls, transforms: Transforms, out: Shape, channels: int, down: Slide, across: Slide) -> Patches:
        grid = out[0], *(ceil_div(size, transforms.outputs) for size in out[2:])
        return cls(transforms, grid, channels, down, across)

    @property
    def total(self) -> Size:
        return product(self.grid)

    @property
    def positions(self) -> int:
        return self.transforms.inputs**2

    @property
    def block(self) -> int:
        return even_share(upper(self.total), _BLOCK_PATCHES)

    @property
    def shape(self) -> Shape:
        """Of the transformed input."""
        return ceil_div(self.total, self.block), self.positions, self.block * self.channels + _GAP

    def seen(self, transformed: View) -> View:
        """As (block, position, patch, channel)."""
        shape = *transformed.shape[:2], self.block, self.channels
        return transformed.laid_out(Layout(shape, (*transformed.strides[:2], self.channels, 1)))

    def corner(self, k: KernelBuilder, patch: Index) -> tuple[Value, Value, Value]:
        """The image, row and column of a patch's first output."""
        image, row, column = k.unravel(patch, self.grid)
        return image, row * self.transforms.outputs, column * self.transforms.outputs


def best_patches(out: Shape, channels: int, down: Slide, across: Slide) -> Patches | None:
    """None if direct convolution is estimated to be faster, at the bounds."""
    filters = int(out[1])

    def cost(patches: Patches) -> int:
        count = upper(patches.total)
        products = channels * filters * max(count, _WEIGHT_COST)
        return patches.positions * (products + count * (channels + filters) * _TRANSFORM_COST)

    best = min((Patches.of(each, out, channels, down, across) for each in (SMALL, LARGE)), key=cost)
    return best if cost(best) < 9 * channels * filters * max(upper(product((out[0], *out[2:]))), _WEIGHT_COST) else None


def transform_patches(k: KernelBuilder, out: View, patches: Patches, x: View) -> None:
    source, transformed, side = Bordered(k, x), patches.seen(out), range(patches.transforms.inputs)
    for (patch,) in k.parallel(patches.total, bytes=8 * patches.positions * patches.channels):
        image, top, left = patches.corner(k, patch)
        pixels = [
            source.pixel(image, patches.down.source(top, i), patches.across.source(left, j)) for i in side for j in side
        ]
        block, member = divmod(patch, patches.block)
        for lanes in k.vector_range(patches.channels):
            for position, value in enumerate(on_both_axes(patches.transforms.input, [at[lanes] for at in pixels])):
                transformed[block, position, member, lanes] = value


def multiply_patches(
    k: KernelBuilder,
    out: View,
    epilogue: Epilogue,
    leaves: Leaves,
    filters: Filters,
    packed: View,
    patches: Patches,
    transformed: View,
    x: View,
    weights: View,
) -> None:
    output, panels, inputs = Output.of(epilogue, out, leaves), filters.seen(packed).at(0), patches.seen(transformed)
    band = even_share(filters.panels, _BAND_FILTERS // filters.width)
    width, side = band * filters.width, patches.transforms.outputs
    tiling = Tiling(patches.block, tile_for(k.isa, filters.per_group).rows)
    tiles = int(tiling.tiles)
    space = k.scratch(FLOAT32, patches.positions, tiles * tiling.height * width + _GAP)
    sums = space.laid_out(Layout((patches.positions, patches.block, width), (space.strides[0], width, 1)))
    results = k.scratch(FLOAT32, side, side, width)
    input_bytes = 4 * patches.block * patches.channels

    flops = patches.block * band * filters.panel_bytes // 2
    for block, number in k.parallel(patches.shape[0], ceil_div(filters.panels, band), flops=flops):
        first_patch, count = k.span(block, patches.block, patches.total)
        first_panel, panel_count = k.span(number, band, filters.panels)
        for position in k.range(patches.positions):
            for panel in k.range(panel_count):
                own = panels.at(first_panel + panel)
                for tile in k.range(tiles):
                    (first, height), turn = tiling.span(k, tile), panel * tiles + tile
                    ahead = [
                        Lookahead.share(own.at(position + 1), filters.panel_bytes // patches.positions, tile, tiles),
                        Lookahead.share(inputs.at(block, position + 1), input_bytes, turn, band * tiles),
                    ]
                    with k.when(first < count):
                        for members in tiling.pixels(k, first, height):
                            rows = [inputs.at(block, position, member) for member in members]
                            target = sums.at(position).narrowed(first, len(rows)).advanced(panel * filters.width)
                            multiply_tile(k, target, rows, own.at(position), ahead)

        first_filter, columns = k.span(number, width, filters.per_group)
        for member in k.range(count):
            image, top, left = patches.corner(k, first_patch + member)
            for start in k.range(0, columns, k.lanes):
                lanes = Lanes(start, k.lanes)
                products = [sums[position, member, lanes] for position in range(patches.positions)]
                values = on_both_axes(patches.transforms.output, products)
                for place, value in enumerate(values):
                    results[place // side, place % side, lanes] = value
                with k.when((~reduce(operator.add, values).is_finite()).any(), likely=False):
                    picks = (lanes + first_filter).indices(k).at_most(filters.per_group - 1)
                    _redo_directly(k, results.advanced(start), patches, x.at(image), weights, picks, top, left)
            for i in k.range((k.size(out.shape[2]) - top).at_most(side)):
                for j in k.range((k.size(out.shape[3]) - left).at_most(side)):
                    pixel = output.at(image, top + i, left + j)
                    for lanes in k.vector_range(columns):
                        pixel[lanes + first_filter] = results[i, j, lanes]


def _redo_directly(
    k: KernelBuilder, results: View, patches: Patches, x: View, weights: View, picks: Value, top: Value, left: Value
) -> None:
    """The transforms spread a NaN or an infinity over a whole patch. The definition keeps it to its windows."""
    lanes, (height, width) = Lanes(0, k.lanes), map(k.size, x.shape[1:])
    for place in k.range(patches.transforms.outputs**2):
        (i, j), total = divmod(place, patches.transforms.outputs), k.variable(F32, 0, k.lanes)
        for tap in k.range(9):
            down, across = divmod(tap, 3)
            row, column = patches.down.source(top + i, down), patches.across.source(left + j, across)
            inside = (row >= 0) & (row < height) & (column >= 0) & (column < width)
            for channel in k.range(patches.channels):
                value = inside.select(x[channel, inside.select(row, 0), inside.select(column, 0)], 0)
                total.value += weights.moved_last(0).at(channel, down, across).gather(picks, lanes) * value
        results[i, j, lanes] = total.value
