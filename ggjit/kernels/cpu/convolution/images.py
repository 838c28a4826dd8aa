"""How a convolution reads past the edge of its input, and how its sums become the output."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from ggjit.graph.dtypes import FLOAT32, DType
from ggjit.kernels.cpu.expressions import Expression, rounded_to
from ggjit.kernels.cpu.kernel import KernelBuilder
from ggjit.kernels.cpu.memory import Lanes, View
from ggjit.kernels.jit.values import F32, Index, Value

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

    def pixel(self, image: Value, row: Value, column: Value) -> View:
        height, width = map(self._k.size, self._x.shape[1:3])
        inside = ((row >= 0) & (row < height)) & ((column >= 0) & (column < width))
        pointer = inside.select(self._x.at(image, row, column).pointer, self._zeros.pointer)
        return replace(self._zeros, pointer=pointer)


class Epilogue(NamedTuple):
    """An expression of the convolution's result, which has `dtype`, and of some leaves."""

    expression: Expression
    dtype: DType


class Output(NamedTuple):
    """The output and the epilogue's leaves, or the same part of each. A leaf that is one constant is a float."""

    epilogue: Epilogue
    target: View
    leaves: Leaves

    @classmethod
    def of(cls, epilogue: Epilogue, out: View, leaves: Leaves) -> Output:
        return cls(epilogue, by_pixel(out), [by_pixel(x) if isinstance(x, View) else x for x in leaves])

    def at(self, *index: Index) -> Output:
        leaves = [x.at(*index) if isinstance(x, View) else x for x in self.leaves]
        return Output(self.epilogue, self.target.at(*index), leaves)

    def pixel(self, number: Index) -> Output:
        leaves = [x.row(number) if isinstance(x, View) else x for x in self.leaves]
        return Output(self.epilogue, self.target.row(number), leaves)

    def __setitem__(self, channels: Lanes, sums: Value) -> None:
        k, (expression, dtype) = self.target.k, self.epilogue
        leaves = (x[channels] if isinstance(x, View) else k.constant(F32, x, channels.count) for x in self.leaves)
        self.target[channels] = expression.evaluate(k, [rounded_to(k, sums, dtype), *leaves], channels.count)
