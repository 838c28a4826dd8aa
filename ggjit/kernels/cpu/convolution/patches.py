"""Cuts an image into *patches* for Winograd's algorithm, and transforms them. Each gives a square of outputs.

Transformed patches lie in blocks:

    | block 0, position 0: patch 0's channels, patch 1's, ..., a gap | block 0, position 1 | ...

The gap, of one line, keeps the positions of a patch from falling into one set of the cache.
"""

from __future__ import annotations

from typing import NamedTuple

from ggjit.graph.dims import Shape, Size, product, upper
from ggjit.graph.layout import Layout
from ggjit.graph.windows import Slide
from ggjit.kernels.cpu.convolution.images import Bordered
from ggjit.kernels.cpu.convolution.tiles import LINE
from ggjit.kernels.cpu.convolution.transforms import TRANSFORMS, Transforms, on_both_axes
from ggjit.kernels.cpu.kernel import KernelBuilder, ceil_div
from ggjit.kernels.cpu.memory import View
from ggjit.kernels.cpu.products.blocking import even_share
from ggjit.kernels.jit.values import Index, Value

GAP = LINE // 4

# Measured on Zen 3, with ResNet-50's layers.
_WEIGHT_COST, _TRANSFORM_COST = 20, 20  # of reading a weight from memory and of transforming a value, in multiply-adds
_BLOCK_PATCHES = 54  # 30 is up to 5% slower
_PREFETCH_BYTES = 256  # in each position's stream; with none, the transform takes 1.7 times as long

_LOCAL_BYTES, _LOCAL_PATCHES = 192 << 10, 12  # a block that stays in L2, and the least that repays reading the weights
_LOCAL_CHANNELS, _LOCAL_WEIGHT_BYTES, _LOCAL_BLOCKS = 256, 4 << 20, 8


class Patches(NamedTuple):
    transforms: Transforms
    grid: Shape
    """The images, and the patches down and across each."""
    channels: int
    filters: int
    down: Slide
    across: Slide

    @property
    def total(self) -> Size:
        return product(self.grid)

    @property
    def positions(self) -> int:
        return self.transforms.inputs**2

    @property
    def _local_block(self) -> int:
        return min(_BLOCK_PATCHES, max(_LOCAL_PATCHES, _LOCAL_BYTES // (4 * self.positions * self.channels)))

    @property
    def is_local(self) -> bool:
        """Whether a block is used as soon as it is transformed: if there are many, and the weights stay in cache."""
        fits = self.channels <= _LOCAL_CHANNELS and 4 * self._weights <= _LOCAL_WEIGHT_BYTES
        return fits and upper(self.total) >= _LOCAL_BLOCKS * self._local_block

    @property
    def _weights(self) -> int:
        return self.positions * self.channels * self.filters

    @property
    def cost(self) -> int:
        values = upper(self.total) * self.positions * (self.channels + self.filters)
        return self._weights * max(upper(self.total), _WEIGHT_COST) + values * _TRANSFORM_COST

    @property
    def block(self) -> int:
        return even_share(upper(self.total), self._local_block if self.is_local else _BLOCK_PATCHES)

    @property
    def shape(self) -> Shape:
        """Of the transformed input."""
        return ceil_div(self.total, self.block), self.positions, self.block * self.channels + GAP

    def seen(self, transformed: View) -> View:
        """As (block, position, patch, channel)."""
        shape = *transformed.shape[:2], self.block, self.channels
        return transformed.laid_out(Layout(shape, (*transformed.strides[:2], self.channels, 1)))

    def corner(self, k: KernelBuilder, patch: Index) -> tuple[Value, Value, Value]:
        """The image, row and column of a patch's first output."""
        image, row, column = k.unravel(patch, self.grid)
        return image, row * self.transforms.outputs, column * self.transforms.outputs

    def transform(self, k: KernelBuilder, block: View, member: Value, source: Bordered, patch: Value) -> None:
        (image, top, left), side = self.corner(k, patch), range(self.transforms.inputs)
        rows, columns = [self.down.source(top, i) for i in side], [self.across.source(left, j) for j in side]
        pixels = source.grid(image, rows, columns)
        target = block.permuted((1, 0, 2)).at(member)
        for lanes in k.vector_range(self.channels):
            own = target.advanced(lanes.start)
            values = [pixel[lanes] for row in pixels for pixel in row]
            for position, value in enumerate(on_both_axes(self.transforms.input, values)):
                target[position, lanes] = value
                if not self.is_local:
                    k.prefetch(own.at(position).pointer.offset(_PREFETCH_BYTES))


def best_patches(out: Shape, channels: int, down: Slide, across: Slide) -> Patches | None:
    """None if direct convolution is estimated to be faster, at the bounds."""
    batch, filters, *sizes = out
    options = [
        Patches(each, (batch, *(ceil_div(size, each.outputs) for size in sizes)), channels, int(filters), down, across)
        for each in TRANSFORMS
        if each.stride == down.stride
    ]
    best, pixels = min(options, key=lambda patches: patches.cost), upper(product((batch, *sizes)))
    return best if best.cost < 9 * channels * filters * max(pixels, _WEIGHT_COST) else None


def transform_patches(k: KernelBuilder, out: View, patches: Patches, x: View) -> None:
    source = Bordered(k, x)
    for (patch,) in k.parallel(patches.total, bytes=8 * patches.positions * patches.channels):
        block, member = divmod(patch, patches.block)
        patches.transform(k, patches.seen(out).at(block), member, source, patch)
