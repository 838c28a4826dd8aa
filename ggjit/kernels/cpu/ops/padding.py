"""The kernel of `pad`."""

from __future__ import annotations

from ggjit.graph.dims import Size, same
from ggjit.graph.ops.padding import Widths
from ggjit.kernels.cpu.expressions import no_float64
from ggjit.kernels.cpu.kernel import KernelBuilder
from ggjit.kernels.cpu.launch import Launch
from ggjit.kernels.cpu.memory import View, in_memory_order
from ggjit.kernels.jit.values import BIT, Value
from ggjit.kernels.registry import Match, register_kernel
from ggjit.kernels.selection import Selection


def _source(k: KernelBuilder, index: Value, size: Size, mode: str) -> Value:
    """Where an index that may lie in the border reads."""
    last = k.index(k.size(size - 1))
    if mode == "edge":
        return index.at_most(last).at_least(0)
    period = (last + 1 if mode == "wrap" else 2 * last).at_least(1)
    wrapped = index - index // period * period
    return wrapped if mode == "wrap" else last - abs(wrapped - last)


def pad_rows(k: KernelBuilder, out: View, x: View, widths: Widths, mode: str, value: float) -> None:
    axes = range(len(out.shape))
    inner = (in_memory_order([out], axes) or axes)[-1]
    out, x = out.moved_last(inner), x.moved_last(inner)
    outer_widths, before = [*widths[:inner], *widths[inner + 1 :]], k.size(widths[inner][0])
    for index in k.parallel(*out.shape[:-1], bytes=8 * out.shape[-1]):
        target, inside, place = out.at(*index), k.constant(BIT, 1), []
        for position, size, sides in zip(index, x.shape, outer_widths, strict=False):
            position -= k.size(sides[0])
            if mode == "constant":
                inside &= (position >= 0) & (position < k.size(size))
            place.append(position if mode == "constant" or same(sides, (0, 0)) else _source(k, position, size, mode))
        with k.when(~inside):
            for lanes in k.vector_range(out.shape[-1]):
                target[lanes] = value
        with k.when(inside):
            source, size = x.at(*place), x.shape[-1]
            for lanes in k.vector_range(size):
                target[lanes + before] = source[lanes]
            for start, stop in ((0, before), (before + k.size(size), k.size(out.shape[-1]))):
                for column in k.range(start, stop):
                    target[column] = value if mode == "constant" else source[_source(k, column - before, size, mode)]


@register_kernel("pad", name="pad", backend="cpu", supports=no_float64)
def pad(match: Match, selection: Selection) -> list[Launch]:
    node, attrs = match.root, match.root.attrs
    return [Launch(pad_rows, node, node.inputs[0], attrs["widths"], attrs["mode"], attrs["value"])]
