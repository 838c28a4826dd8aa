"""How a convolution reads past the edge of its input, and how its sums become the output."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from ggjit.graph.dims import same, upper
from ggjit.graph.dtypes import FLOAT32
from ggjit.kernels.cpu.convolution.tiles import LINE
from ggjit.kernels.cpu.kernel import KernelBuilder
from ggjit.kernels.cpu.loops.generator import finished
from ggjit.kernels.cpu.memory import Lanes, View
from ggjit.kernels.jit.values import F32, Index, Value
from ggjit.loops.ends import Epilogue

Leaves = Sequence[View | float]


def by_pixel(image: View) -> View:
    return image.permuted((0, 2, 3, 1))


class Bordered:
    """An input whose channels lie together, and which is zero outside. Make it before the parallel loop."""

    def __init__(self, k: KernelBuilder, x: View) -> None:
        self._k, self._x = k, by_pixel(x)
        self._zeros = k.scratch(FLOAT32, int(x.shape[1]))
        for lanes in k.vector_range(x.shape[1]):
            self._zeros[lanes] = 0

    def grid(self, image: Value, rows: Sequence[Value], columns: Sequence[Value]) -> list[list[View]]:
        """For each row, the pixel in each column."""
        (height, width), zeros = map(self._k.size, self._x.shape[1:3]), self._zeros
        lines = [((row >= 0) & (row < height), self._x.at(image, row)) for row in rows]
        places = [((column >= 0) & (column < width), column) for column in columns]
        return [
            [replace(zeros, pointer=(a & b).select(line.at(column).pointer, zeros.pointer)) for b, column in places]
            for a, line in lines
        ]


class Output(NamedTuple):
    """The output and the epilogue's leaves, or the same part of each. A leaf that is one constant is a float."""

    epilogue: Epilogue
    target: View
    leaves: Leaves
    streams: Sequence[View]
    """Those of the target and the leaves that are whole images, with their channels last."""

    @classmethod
    def of(cls, epilogue: Epilogue, out: View, leaves: Leaves) -> Output:
        views = [x for x in (out, *leaves) if isinstance(x, View)]
        streams = [x for x in views if same(x.strides[1], 1) and upper(x.strides[3])]
        return cls(epilogue, out, leaves, streams).mapped(by_pixel)

    def mapped(self, part: Callable[[View], View]) -> Output:
        leaves = [part(x) if isinstance(x, View) else x for x in self.leaves]
        return Output(self.epilogue, part(self.target), leaves, [*map(part, self.streams)])

    def at(self, *index: Index) -> Output:
        return self.mapped(lambda view: view.at(*index))

    def pixel(self, number: Index) -> Output:
        return self.mapped(lambda view: view.row(number))

    def prefetch(self, first: Index, count: int, pixels: int = 1) -> None:
        """Some channels of this pixel and of those after it, in the output and in the images that are read with it."""
        for view in self.streams:
            start, line = view.at(first), LINE // view.dtype.block_bytes
            for pixel, channel in itertools.product(range(pixels), range(0, count, line)):
                view.k.prefetch(start.advanced(pixel * int(view.shape[0]) + channel).pointer)

    def __setitem__(self, channels: Lanes, sums: Value) -> None:
        k = self.target.k
        leaves = (x[channels] if isinstance(x, View) else k.constant(F32, x, channels.count) for x in self.leaves)
        self.target[channels] = finished(k, self.epilogue, [sums, *leaves], channels)
