"""The kernel of `fwht`: butterflies within each vector, and then between vectors, several stages to a pass."""

from __future__ import annotations

from ggjit.kernels.butterflies import butterflies
from ggjit.kernels.cpu.kernel import KernelBuilder
from ggjit.kernels.cpu.launch import Launch
from ggjit.kernels.cpu.memory import Lanes, View
from ggjit.kernels.in_place import overwritable
from ggjit.kernels.jit.values import F32, Value
from ggjit.kernels.parts import no_float64
from ggjit.kernels.registry import Match, register_kernel
from ggjit.kernels.selection import Selection

_VECTORS = 8  # in one pass; they fit in the registers of every ISA


def _within(k: KernelBuilder, value: Value) -> Value:
    lanes = range(value.lanes or 1)
    for bit in (1 << stage for stage in range(len(lanes).bit_length() - 1)):
        signs = k.constant(F32, (-1 if lane & bit else 1 for lane in lanes))
        value = value.fma(signs, value.shuffle(lane ^ bit for lane in lanes))
    return value


def transform_rows(k: KernelBuilder, out: View, x: View) -> None:
    size = int(out.shape[-1])
    lanes = min(size, k.lanes)
    for (row,) in k.parallel(out.rows, flops=2 * size * size.bit_length(), bytes=8 * size):
        source, target = x.row(row), out.row(row)
        done = 0  # the length of the runs that are transformed so far
        while done < size:
            gap = done or lanes
            count = min(_VECTORS, size // gap)
            for block in k.range(0, size, count * gap):
                for start in k.range(0, gap, lanes):
                    places = [Lanes(block + start + number * gap, lanes) for number in range(count)]
                    values = [target[at] if done else _within(k, source[at] * size**-0.5) for at in places]
                    for at, value in zip(places, butterflies(values), strict=True):
                        target[at] = value
            done = count * gap


@register_kernel("fwht", name="fwht", backend="cpu", supports=no_float64)
def fwht(match: Match, selection: Selection) -> list[Launch]:
    node = match.root
    return [Launch(transform_rows, node, *node.inputs, overwrites=overwritable(node, node.inputs))]
