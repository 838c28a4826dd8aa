"""`true_positions`, in blocks that threads share: count each block, add up the counts, then write each block's part."""

from __future__ import annotations

from ggjit.graph.dims import upper
from ggjit.graph.dtypes import INT32, INT64
from ggjit.kernels.cpu.kernel import KernelBuilder
from ggjit.kernels.cpu.launch import Launch
from ggjit.kernels.cpu.memory import Lanes, View
from ggjit.kernels.jit.values import I8, I32, I64, Value
from ggjit.kernels.registry import Match, register_kernel
from ggjit.kernels.selection import Selection
from ggjit.kernels.temporary import temporary

_BLOCK = 4096  # elements; their positions stay in L1
_SET_BITS = [place for byte in range(256) for place in sorted(range(8), key=lambda bit: not byte >> bit & 1)]
"""Eight entries for each byte, of which the first are the places of its set bits."""


def _block(k: KernelBuilder, mask: View, number: Value) -> tuple[Value, Value]:
    """The start and the length of a block. The last is never whole, and may be empty."""
    return number * _BLOCK, (k.size(mask.shape[0]) - number * _BLOCK).at_most(_BLOCK)


def count_blocks(k: KernelBuilder, counts: View, mask: View) -> None:
    for (number,) in k.parallel(counts.shape[0], bytes=_BLOCK):
        (start, length), count = _block(k, mask, number), k.accumulator(I32)
        for lanes in k.vector_range(length):
            count.add(mask[lanes + start], lanes)
        counts[number] = count.total()


def add_up(k: KernelBuilder, starts: View, counts: View) -> None:
    for _ in k.parallel(1, bytes=16 * counts.shape[0]):
        total = k.variable(I64, 0)
        for number in k.range(k.size(counts.shape[0])):
            starts[number] = total.value
            total.value += counts[number]


def write_positions(k: KernelBuilder, out: View, mask: View, starts: View | None) -> None:
    """Each eight elements store eight positions, and the next store covers those that were not wanted."""
    found, set_bits, size = k.scratch(INT32, _BLOCK + 8), k.table(I8, _SET_BITS), k.size(out.shape[0])
    for (number,) in k.parallel(mask.shape[0] // _BLOCK + 1, bytes=8 * min(_BLOCK, upper(mask.shape[0]))):
        (start, length), count = _block(k, mask, number), k.variable(I64, 0)
        for lanes in k.vector_range(length, 8):
            byte = mask[lanes + start].bitcast(I8)[0].to(I64, unsigned=True)
            found[Lanes(count.value, 8)] = set_bits.offset(8 * byte).load(I8, 8).to(I32) + k.index(lanes.start).to(I32)
            count.value += byte.intrinsic("ctpop")
        first = k.index(0) if starts is None else starts[number]
        for lanes in k.vector_range(count.value.at_most(size - first).at_least(0)):
            out[lanes + first] = found[lanes].to(I64) + start
        with k.when(length < _BLOCK):
            for position in k.range(first + count.value, size):
                out[position] = 0


@register_kernel("true_positions", name="true_positions", backend="cpu")
def true_positions(match: Match, selection: Selection) -> list[Launch]:
    out, [mask] = match.root, match.root.inputs
    if upper(mask.shape[0]) < _BLOCK:
        return [Launch(write_positions, out, mask, None)]
    counts, starts = (temporary((mask.shape[0] // _BLOCK + 1,), INT64) for _ in range(2))
    return [
        Launch(count_blocks, counts, mask),
        Launch(add_up, starts, counts),
        Launch(write_positions, out, mask, starts),
    ]
