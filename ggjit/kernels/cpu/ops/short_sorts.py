"""`sort` and `argsort` of short rows, with one row in each lane of a vector.

It is an odd-even transposition sort. Only neighbours change places, so it is stable, and no branch depends on data.
"""

from __future__ import annotations

from ggjit.graph.dims import upper
from ggjit.graph.dtypes import INT32, DType
from ggjit.graph.ops.sorting import SHORT_ROW
from ggjit.kernels.cpu.kernel import KernelBuilder, ceil_div
from ggjit.kernels.cpu.launch import Launch
from ggjit.kernels.cpu.memory import Lanes, View
from ggjit.kernels.jit.values import Value, bit_width
from ggjit.kernels.registry import Match, Support, no, register_kernel
from ggjit.kernels.selection import Selection

_ROWS = 256  # in a unit of work


def _precedes(a: Value, b: Value, dtype: DType) -> Value:
    """Whether `a` is strictly smaller, with NaN as the largest value."""
    if a.is_float:
        return ~((a >= b) | a.is_nan())
    sign = -1 << bit_width(a.element) - 1
    return (a ^ sign) < (b ^ sign) if dtype.is_unsigned else a < b


def sort_in_lanes(k: KernelBuilder, out: View, x: View, descending: bool, gives_indices: bool) -> None:
    x, out = (each.broadcast_to((1, *x.shape)) for each in (x, out))  # a vector has no axis for the lanes
    *batch, last = range(len(x.shape))
    across = max(batch, key=lambda axis: (min(upper(x.shape[axis]), 4 * k.lanes), axis))  # the last one that is long
    x, out = (each.permuted([*batch[:across], *batch[across + 1 :], across, last]) for each in (x, out))
    *outer, count, size = x.shape
    values, indices = (k.scratch(dtype, SHORT_ROW, k.lanes) for dtype in (x.dtype, INT32))
    whole, length = Lanes(0, k.lanes), k.size(size)
    for *index, piece in k.parallel(*outer, ceil_div(count, _ROWS), flops=min(_ROWS, upper(count)) * 8 * size * size):
        source, target = x.at(*index), out.at(*index)
        start, rows = k.span(piece, _ROWS, count)
        for lanes in k.vector_range(rows):
            for place in k.range(length):
                values[place, whole] = source[lanes + start, place]
                if gives_indices:
                    indices[place, whole] = place
            for turn in k.range(length):
                for place in k.range(turn & 1, length - 1, 2):
                    a, b = values[place, whole], values[place + 1, whole]
                    swap = _precedes(a, b, x.dtype) if descending else _precedes(b, a, x.dtype)
                    for each in (values, indices) if gives_indices else (values,):
                        a, b = each[place, whole], each[place + 1, whole]
                        each[place, whole], each[place + 1, whole] = swap.select(b, a), swap.select(a, b)
            for place in k.range(length):
                target[lanes + start, place] = (indices if gives_indices else values)[place, whole]


def _is_short(match: Match) -> Support | bool:
    [x] = match.root.inputs
    if x.dtype.kind == "complex":
        return no("it sorts real numbers")
    return upper(x.shape[-1]) <= SHORT_ROW or no(f"its rows have at most {SHORT_ROW} elements")


@register_kernel(
    "sort", "argsort", name="sort_in_lanes", backend="cpu", priority=5, supports=_is_short, attrs=("descending",)
)
def short_sort(match: Match, selection: Selection) -> list[Launch]:
    node = match.root
    return [Launch(sort_in_lanes, node, *node.inputs, node.attrs["descending"], node.op == "argsort")]
