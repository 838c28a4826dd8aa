"""Softmax, in three passes: the maximum, the weights and their sum, and the scaling."""

from __future__ import annotations

from collections.abc import Iterator
from math import inf

from ggjit.graph.dtypes import FLOAT32
from ggjit.kernels.cpu.expressions import no_float64, overwritable
from ggjit.kernels.cpu.functions import quick_exp
from ggjit.kernels.cpu.kernel import KernelBuilder, ceil_div
from ggjit.kernels.cpu.launch import Launch
from ggjit.kernels.cpu.memory import Lanes, View, in_memory_order
from ggjit.kernels.jit.values import F32, F64, Value
from ggjit.kernels.registry import Match, register_kernel
from ggjit.kernels.selection import Selection
from ggjit.kernels.series import LOWEST


def reciprocal_or_zero(total: Value) -> Value:
    return (total == 0).select(0, 1 / total)


def _walk(k: KernelBuilder, x: View, across: Lanes | None) -> Iterator[tuple[tuple[Value | Lanes, ...], Lanes]]:
    """The subscripts of one pass along the first axis, each with its lanes."""
    if across is None:
        return (((lanes,), lanes) for lanes in k.vector_range(x.shape[0], 2 * k.lanes))
    return (((step, across), across) for step in k.range(k.size(x.shape[0])))


def _softmax(k: KernelBuilder, out: View, x: View, across: Lanes | None = None) -> None:
    """Of one row; or, with a second axis, of as many rows as `across` has lanes."""
    peaks = k.variable(F32, LOWEST, 2 * k.lanes)
    for at, lanes in _walk(k, x, across):
        peaks.value = peaks.value.at_least(lanes.keep(x[at], -inf))
    peak = peaks.value if across else peaks.value.fold(Value.at_least)

    keeps_weights = out.dtype is FLOAT32  # a narrow result would round them twice
    weights = k.accumulator(F64, 2 * k.lanes)
    for at, lanes in _walk(k, x, across):
        weight = quick_exp(x[at] - peak)
        weights.add(weight, lanes)
        if keeps_weights:
            out[at] = weight
    scale = reciprocal_or_zero((weights.value if across else weights.total()).to(F32))
    for at, _ in _walk(k, x, across):
        out[at] = (out[at] if keeps_weights else quick_exp(x[at] - peak)) * scale


def softmax_rows(k: KernelBuilder, out: View, x: View, axis: int) -> None:
    """Vectors lie the way that memory runs: along the rows, or across them."""
    quickest = [axis, *in_memory_order([out, x], range(len(x.shape)))][-1]
    size, vector = x.shape[axis], 2 * k.lanes
    x, out = x.moved_last(axis), out.moved_last(axis)
    if quickest == axis:
        for (row,) in k.parallel(x.rows, flops=30 * size, bytes=8 * size):
            _softmax(k, out.row(row), x.row(row))
        return
    x, out = (view.moved_last(quickest - (quickest > axis)) for view in (x, out))
    *outer, _, width = x.shape
    work = {"flops": 30 * vector * size, "bytes": 8 * vector * size}
    for *index, column in k.parallel(*outer, ceil_div(width, vector), **work):
        left, count = k.span(column, vector, width)
        for lanes in k.vector_range(count, vector):
            _softmax(k, out.at(*index), x.at(*index), lanes + left)


@register_kernel("softmax", name="softmax", backend="cpu", supports=no_float64)
def softmax(match: Match, selection: Selection) -> list[Launch]:
    node = match.root
    overwrites = overwritable(node, node.inputs)
    return [Launch(softmax_rows, node, *node.inputs, node.attrs["axis"], overwrites=overwrites)]
