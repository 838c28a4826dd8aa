"""The norms, a row to a unit."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ggjit.graph.tensor import Tensor
from ggjit.kernels.cpu.expressions import no_float64, overwritable
from ggjit.kernels.cpu.kernel import KernelBuilder
from ggjit.kernels.cpu.launch import Launch
from ggjit.kernels.cpu.memory import Lanes, View
from ggjit.kernels.jit.values import F32, F64, Value
from ggjit.kernels.registry import Match, register_kernel
from ggjit.kernels.selection import Selection

NORMS = ("rms_norm", "layer_norm")


class Norm(NamedTuple):
    centred: bool
    eps: float

    @classmethod
    def of(cls, node: Tensor) -> Norm:
        return cls(node.op == "layer_norm", node.attrs["eps"])

    def apply(self, k: KernelBuilder, x: View, parameters: Sequence[View]) -> Callable[[Lanes], Value]:
        """Measures one row, and returns a function that gives its normalised values."""
        (size,), vector = x.shape, 2 * k.lanes
        count = k.index(k.size(size)).to(F64)
        mean = mean_rest = None
        if self.centred:
            values = k.accumulator(F64, vector)
            for lanes in k.vector_range(size, vector):
                values.add(x[lanes], lanes)
            precise = values.total() / count
            mean = precise.to(F32)
            mean_rest = (precise - mean.to(F64)).to(F32)  # matters when the mean dwarfs the spread

        def deviation(lanes: Lanes) -> Value:
            return x[lanes] if mean is None or mean_rest is None else x[lanes] - mean - mean_rest

        squares = k.accumulator(F64, vector)
        for lanes in k.vector_range(size, vector):
            wide = deviation(lanes).to(F64)
            squares.add(wide * wide, lanes)
        scale = (1 / (squares.total() / count + self.eps).intrinsic("sqrt")).to(F32)

        def normalised(lanes: Lanes) -> Value:
            value = deviation(lanes) * scale
            if len(parameters) == 2:
                return value.fma(parameters[0][lanes], parameters[1][lanes])
            return value * parameters[0][lanes] if parameters else value

        return normalised


def norm_rows(k: KernelBuilder, out: View, norm: Norm, x: View, parameters: Sequence[View]) -> None:
    size = x.shape[-1]
    for (row,) in k.parallel(x.rows, flops=8 * size, bytes=8 * size):
        normalised, target = norm.apply(k, x.row(row), parameters), out.row(row)
        for lanes in k.vector_range(size):
            target[lanes] = normalised(lanes)


@register_kernel(*NORMS, name="norm", backend="cpu", supports=no_float64)
def norm(match: Match, selection: Selection) -> list[Launch]:
    node = match.root
    x, *parameters = node.inputs
    return [Launch(norm_rows, node, Norm.of(node), x, parameters, overwrites=overwritable(node, [x], parameters))]
