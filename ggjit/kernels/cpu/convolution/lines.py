"""Winograd's convolution for filters of one row, such as those of `conv1d`, of any length and dilation.

A *segment* is the run of inputs, one dilation apart, that gives four outputs. With a dilation of d, d segments
interleave. A long filter is cut into *pieces* of four taps. Each piece reads the segment that the one before it reads
for the next four outputs, so a segment is transformed once, and the pieces only make the sums longer.

A unit transforms a block of segments into scratch, multiplies it by the filters, and transforms the sums back:

    | position 0: segment 0's channels, segment 1's, ..., a gap | position 1 | ...
"""

from __future__ import annotations

import operator
from functools import reduce
from typing import NamedTuple

from ggjit.graph.dims import Shape, Size, minimum, product, upper
from ggjit.graph.dtypes import FLOAT32
from ggjit.graph.layout import Layout
from ggjit.graph.windows import Slide
from ggjit.kernels.cpu.convolution.filters import Filters
from ggjit.kernels.cpu.convolution.images import Bordered, Leaves, Output
from ggjit.kernels.cpu.convolution.patches import GAP
from ggjit.kernels.cpu.convolution.tiles import Lookahead, multiply_tile, tile_for
from ggjit.kernels.cpu.convolution.transforms import LINE_TRANSFORMS, Transforms
from ggjit.kernels.cpu.convolution.winograd import Window, window_sums
from ggjit.kernels.cpu.kernel import KernelBuilder, ceil_div
from ggjit.kernels.cpu.memory import Lanes, View
from ggjit.kernels.cpu.products.blocking import even_share
from ggjit.kernels.jit.values import Index, Value
from ggjit.loops.ends import Epilogue

# Measured on Zen 3, with the layers of Piper and Kokoro.
_TRANSFORM_COST = 8  # of one value, in multiply-adds
_BLOCK_BYTES, _FEWEST_SEGMENTS, _MOST_SEGMENTS = 192 << 10, 24, 48  # a block stays in L2
_BAND_FILTERS = 32
_FEW_BLOCKS, _SHARE_FILTERS = 8, 64
_MOST_WEIGHT_BYTES, _MOST_CHANNELS = 8 << 20, 512  # each block reads all the weights, so they must stay in L3
_FEWEST_OUTPUTS, _MOST_TAPS = 256, 64


class Segments(NamedTuple):
    transforms: Transforms
    channels: int
    across: Slide

    @property
    def pieces(self) -> int:
        return -(-self.across.taps // self.transforms.taps)

    @property
    def taps(self) -> int:
        """Of a transformed filter."""
        return self.transforms.inputs * self.pieces

    @property
    def overlap(self) -> int:
        """The segments after a block that its later pieces read."""
        return (self.pieces - 1) * self.across.dilation

    @property
    def block(self) -> int:
        return min(_MOST_SEGMENTS, max(_FEWEST_SEGMENTS, _BLOCK_BYTES // (4 * self.transforms.inputs * self.channels)))

    def total(self, width: Size) -> Size:
        return ceil_div(width, self.transforms.outputs * self.across.dilation) * self.across.dilation

    def cost(self, filters: int) -> float:
        """For each output."""
        values = self.transforms.inputs * (self.channels * (1 + self.overlap / self.block) + filters)
        return (self.taps * self.channels * filters + values * _TRANSFORM_COST) / self.transforms.outputs

    def first_output(self, segment: Value) -> Value:
        run, phase = divmod(segment, self.across.dilation)
        return run * (self.transforms.outputs * self.across.dilation) + phase


def best_segments(out: Shape, channels: int, across: Slide) -> Segments | None:
    """None if direct convolution is estimated to be faster, at the bounds."""
    filters, is_long = int(out[1]), upper(out[3]) >= _FEWEST_OUTPUTS * across.dilation**0.5
    if not (is_long and 0 < channels <= _MOST_CHANNELS and across.taps <= _MOST_TAPS):
        return None
    options = [
        each
        for each in (Segments(transforms, channels, across) for transforms in LINE_TRANSFORMS)
        if each.pieces == 1 or each.transforms.taps == each.transforms.outputs
        if each.overlap <= each.block and 4 * each.taps * channels * filters <= _MOST_WEIGHT_BYTES
    ]
    best = min(options, key=lambda each: each.cost(filters), default=None)
    return best if best and best.cost(filters) < 0.9 * across.taps * channels * filters else None


def _shares(blocks: Size, bands: int, width: int) -> tuple[Size, Size]:
    """The units of each block, and the bands in each. If blocks are few, several units transform each."""
    share, has_many = even_share(bands, _SHARE_FILTERS // width), minimum(blocks // _FEW_BLOCKS, 1)
    count = -(-bands // share)
    return count + has_many * (1 - count), share + has_many * (bands - share)


def multiply_segments(
    k: KernelBuilder,
    out: View,
    epilogue: Epilogue,
    leaves: Leaves,
    filters: Filters,
    packed: View,
    segments: Segments,
    x: View,
    weights: View,
) -> None:
    output, panels, source = Output.of(epilogue, out, leaves), filters.seen(packed).at(0), Bordered(k, x)
    (transforms, channels, across), pieces = segments, segments.pieces
    positions, dilation = transforms.inputs, across.dilation
    band = even_share(filters.panels, _BAND_FILTERS // filters.width)
    width, height = band * filters.width, tile_for(k.isa, filters.per_group).rows
    tiles = segments.block // height
    block = tiles * height
    inputs = k.scratch(FLOAT32, positions, (block + segments.overlap) * channels + GAP)
    windows = inputs.laid_out(
        Layout((positions, block, pieces, channels), (inputs.strides[0], channels, dilation * channels, 1))
    )
    space = k.scratch(FLOAT32, positions, block * width + GAP)
    sums = space.laid_out(Layout((positions, block, width), (space.strides[0], width, 1)))
    results = k.scratch(FLOAT32, transforms.outputs, width)

    def transform(image: Value, row: Value, member: Value, left: Value) -> None:
        [pixels] = source.grid(image, [row], [across.source(left, tap) for tap in range(positions)])
        target = inputs.advanced(member * channels)
        for lanes in k.vector_range(channels):
            for position, value in enumerate(transforms.input([pixel[lanes] for pixel in pixels])):
                target[position, lanes] = value

    def multiply(members: Index, first_panel: Index, panel_count: Index) -> None:
        for panel in k.range(panel_count):
            own, target = panels.at(first_panel + panel), sums.advanced(panel * filters.width)
            for position in k.range(positions):
                for tile in k.range((members + (height - 1)) // height):
                    ahead = Lookahead.share(
                        own.at((position + 1) * pieces), filters.panel_bytes // positions, tile, tiles
                    )
                    rows = [windows.at(position, tile * height + member) for member in range(height)]
                    part = target.at(position).narrowed(tile * height, height)
                    multiply_tile(k, part, rows, own.at(position * pieces), [ahead])

    def finish(image: Value, row: Value, member: Value, left: Value, first_filter: Index, columns: Index) -> None:
        for start in k.range(0, columns, k.lanes):
            lanes = Lanes(start, k.lanes)
            values = transforms.output([sums[position, member, lanes] for position in range(positions)])
            for place, value in enumerate(values):
                results[place, lanes] = value
            with k.when((~reduce(operator.add, values).is_finite()).any(), likely=False):
                picks = (lanes + first_filter).indices(k).at_most(filters.per_group - 1)
                for spoilt in k.range(transforms.outputs):
                    window = Window(Slide(), row), Window(across, left + spoilt * dilation)
                    results[spoilt, lanes] = window_sums(k, x.at(image), weights, picks, *window)
        for step in k.range(transforms.outputs):
            column = left + step * dilation
            with k.when(column < k.size(out.shape[3])):
                output.at(image, row, column + 2 * transforms.outputs * dilation).prefetch(first_filter, width)
                pixel = output.at(image, row, column)
                for lanes in k.vector_range(columns):
                    pixel[lanes + first_filter] = results[step, lanes]

    total = segments.total(out.shape[3])
    blocks, bands = (out.shape[0], out.shape[2], ceil_div(total, block)), -(-filters.panels // band)
    shares, share = _shares(product(blocks), bands, width)
    for image, row, number, part in k.parallel(*blocks, shares, flops=share * block * band * filters.panel_bytes // 2):
        first, members = k.span(number, block, total)
        for member in k.range((members + (height - 1)) // height * height + segments.overlap):
            transform(image, row, member, segments.first_output(member + first))
        for turn in k.range(part * k.size(share), ((part + 1) * k.size(share)).at_most(bands)):
            multiply(members, *k.span(turn, band, filters.panels))
            for member in k.range(members):
                left = segments.first_output(member + first)
                finish(image, row, member, left, *k.span(turn, width, filters.per_group))
