"""`repeat_positions`, in blocks that threads share: count each, add up the counts, then write each block's part."""

from __future__ import annotations

from ggjit.graph.dims import Size, upper
from ggjit.graph.dtypes import BOOL, INT32, INT64
from ggjit.kernels.cpu.kernel import KernelBuilder
from ggjit.kernels.cpu.launch import Launch
from ggjit.kernels.cpu.memory import Lanes, View
from ggjit.kernels.jit.values import BIT, I8, I32, I64, Value
from ggjit.kernels.registry import Match, register_kernel
from ggjit.kernels.selection import Selection
from ggjit.kernels.temporary import temporary

_BLOCK = 4096  # elements; their positions stay in L1
_SET_BITS = [place for byte in range(256) for place in sorted(range(8), key=lambda bit: not byte >> bit & 1)]
"""Eight entries for each byte, of which the first are the places of its set bits."""


def _block(k: KernelBuilder, repeats: View, number: Value) -> tuple[Value, Value]:
    """The start and the length of a block. The last is never whole, and may be empty."""
    return number * _BLOCK, (k.size(repeats.shape[0]) - number * _BLOCK).at_most(_BLOCK)


def _repeats(k: KernelBuilder, value: Value, size: Size) -> Value:
    return value.to(I32) if value.element == BIT else value.at_least(0).at_most(k.size(size))


def count_blocks(k: KernelBuilder, counts: View, repeats: View, size: Size) -> None:
    for (number,) in k.parallel(counts.shape[0], bytes=_BLOCK * repeats.dtype.block_bytes):
        (start, length), count = _block(k, repeats, number), k.accumulator(I32 if repeats.dtype is BOOL else I64)
        for lanes in k.vector_range(length):
            count.add(_repeats(k, repeats[lanes + start], size), lanes)
        counts[number] = count.total()


def add_up(k: KernelBuilder, starts: View, counts: View) -> None:
    for _ in k.parallel(1, bytes=16 * counts.shape[0]):
        total = k.variable(I64, 0)
        for number in k.range(k.size(counts.shape[0])):
            starts[number] = total.value
            total.value += counts[number]


def _write_true(k: KernelBuilder, out: View, mask: View, start: Value, length: Value, first: Value) -> Value:
    """Each eight elements store eight positions, and the next store covers those that were not wanted."""
    found, set_bits, count = k.scratch(INT32, _BLOCK + 8), k.table(I8, _SET_BITS), k.variable(I64, 0)
    for lanes in k.vector_range(length, 8):
        byte = mask[lanes + start].bitcast(I8)[0].to(I64, unsigned=True)
        found[Lanes(count.value, 8)] = set_bits.offset(8 * byte).load(I8, 8).to(I32) + k.index(lanes.start).to(I32)
        count.value += byte.intrinsic("ctpop")
    for lanes in k.vector_range(count.value.at_most(k.size(out.shape[0]) - first).at_least(0)):
        out[lanes + first] = found[lanes].to(I64) + start
    return first + count.value


def _write_repeated(k: KernelBuilder, out: View, repeats: View, start: Value, length: Value, first: Value) -> Value:
    """Each element stores at least one masked vector, so that small counts cause no mispredicted branch."""
    place, size = k.variable(I64, first), out.shape[0]
    for position in k.range(start, start + length):
        stop = (place.value + _repeats(k, repeats[position], size)).at_most(k.size(size))
        with k.loop() as exit_if:
            out[k.first_lanes(place.value, stop, k.lanes)] = position
            place.value += k.lanes
            exit_if(place.value >= stop)
        place.value = stop
    return place.value


def write_positions(k: KernelBuilder, out: View, repeats: View, starts: View | None) -> None:
    write, cost = (_write_true, 8) if repeats.dtype is BOOL else (_write_repeated, 64)
    for (number,) in k.parallel(repeats.shape[0] // _BLOCK + 1, bytes=cost * min(_BLOCK, upper(repeats.shape[0]))):
        start, length = _block(k, repeats, number)
        end = write(k, out, repeats, start, length, k.index(0) if starts is None else starts[number])
        with k.when(length < _BLOCK):
            for place in k.range(end, k.size(out.shape[0])):
                out[place] = 0


@register_kernel("repeat_positions", name="repeat_positions", backend="cpu")
def repeat_positions(match: Match, selection: Selection) -> list[Launch]:
    out, [repeats] = match.root, match.root.inputs
    if upper(repeats.shape[0]) < _BLOCK:
        return [Launch(write_positions, out, repeats, None)]
    counts, starts = (temporary((repeats.shape[0] // _BLOCK + 1,), INT64) for _ in range(2))
    counting = Launch(count_blocks, counts, repeats, out.shape[0])
    return [counting, Launch(add_up, starts, counts), Launch(write_positions, out, repeats, starts)]
