"""Walks over an image a vector at a time: along its channels or along its rows, whichever lie together."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from ggjit.graph.dims import Size, same, upper
from ggjit.kernels.cpu.kernel import KernelBuilder
from ggjit.kernels.cpu.memory import Lanes, View
from ggjit.kernels.jit.values import Value


class Pixels(NamedTuple):
    """One vector of a (batch, channels, height, width) output."""

    image: Value
    channel: Value | Lanes
    row: Value
    column: Value
    """A vector, if the lanes lie along a row."""
    lanes: Lanes

    def read(self, x: View, row: Value, column: Value) -> Value:
        """The same channels of `x` at another place, which must be inside it."""
        if isinstance(self.channel, Lanes):
            return x[self.image, self.channel, row, column]
        return x.at(self.image, self.channel, row).gather(column, self.lanes)

    def read_padded(self, x: View, row: Value, column: Value, fill: float) -> Value:
        height, width = (x.k.size(size) for size in x.shape[2:])
        nearest = row.at_most(height - 1).at_least(0), column.at_most(width - 1).at_least(0)
        return ((nearest[0] == row) & (nearest[1] == column)).select(self.read(x, *nearest), fill)

    def write(self, out: View, value: Value) -> None:
        out[self.image, self.channel, self.row, self.column if isinstance(self.channel, Lanes) else self.lanes] = value


def each_pixel(k: KernelBuilder, out: View, reads: Size) -> Iterator[Pixels]:
    """The kernel's parallel loop. `reads` is the number of inputs behind each output."""
    batch, channels, height, width = out.shape
    if same(out.strides[1], 1) and upper(channels) > 1:
        for image, row in k.parallel(batch, height, flops=8 * reads * width * channels):
            for column in k.range(k.size(width)):
                for lanes in k.vector_range(channels):
                    yield Pixels(image, lanes, row, column, lanes)
    else:
        for image, channel, row in k.parallel(batch, channels, height, flops=64 * reads * width):
            for lanes in k.vector_range(width):
                yield Pixels(image, channel, row, lanes.indices(k), lanes)
