"""Rounds a row of activations and lists its outliers, by the rule in `quant/outliers.py`."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from ggjit.kernels.cpu.kernel import KernelBuilder
from ggjit.kernels.cpu.memory import Lanes
from ggjit.kernels.cpu.products.arithmetic import IntegerArithmetic, magnitudes
from ggjit.kernels.cpu.products.records import ENTRY_BYTES, Records
from ggjit.kernels.jit.values import F32, F64, I32, I64, Value
from ggjit.kernels.quant.blocks import PART
from ggjit.kernels.quant.outliers import enough

LaneReader = Callable[[Lanes], Value]

_NO_LIMIT = 2**31 - 1
_OCTAVE = 1 << 23  # subtracting this from a float's bits halves it
_STRETCH = 4 * PART  # most rows pass on their first few parts, so the sum is checked this often


def round_stored_row(k: KernelBuilder, arithmetic: IntegerArithmetic, size: Value, start: Value, *row: Value) -> None:
    """`round_row` as a routine, for float32 values in memory."""
    round_row(k, Records(*row), arithmetic, lambda lanes: start.offset(lanes.start, F32).load(F32, PART), size)


def round_row(k: KernelBuilder, row: Records, arithmetic: IntegerArithmetic, read: LaneReader, size: Value) -> None:
    """Rounds every part. While the row fails the rule, it lowers a limit and rounds again the parts that pass that."""
    wanted = enough(size)
    peaks = row.lists.offset(wanted * ENTRY_BYTES)
    limit, previous = (k.variable(I32, _NO_LIMIT) for _ in range(2))
    row.counts.store(k.constant(I32, 0))
    with k.loop() as exit_if:
        top, noise, is_first = k.variable(I32, 0), k.variable(F64, 0), limit.value == _NO_LIMIT
        for part in k.range(size / PART):
            peak = k.variable(I32, peaks.offset(part, I32).load(I32))
            with k.when(is_first | (peak.value > limit.value)):
                values = k.variable(F32, read(Lanes(part * PART, PART)))
                with k.when(~is_first, likely=False):
                    sizes = magnitudes(values.value)
                    _append(
                        k, row, wanted, part * PART, values.value, (sizes > limit.value) & (sizes <= previous.value)
                    )
                    values.value = (sizes > limit.value).select(0, values.value)
                peak.value = magnitudes(values.value).fold(Value.at_least)
                peaks.offset(part, I32).store(peak.value)
                arithmetic.encode(row.records.offset(part * arithmetic.rows * arithmetic.record_bytes), values.value)
            top.value = top.value.at_least(peak.value)
            wide = peak.value.bitcast(F32).to(F64)
            noise.value += wide * wide
        inverse_cap = (wanted.to(F64) * (arithmetic.dot.noise_ratio / 2) / noise.value).intrinsic("sqrt").to(F32)
        exit_if(~((inverse_cap > 0) & inverse_cap.is_finite()))  # the row is all but zero, or is not finite
        shares = k.variable(F32, 0, PART)
        for first in k.range(0, size, _STRETCH):
            for start in k.range(first, (first + _STRETCH).at_most(size), PART):
                share = (abs(read(Lanes(start, PART))) * inverse_cap).at_most(1)
                shares.value = share.fma(share, shares.value)
            exit_if(shares.value.total() >= wanted.to(F32))
        previous.value, limit.value = limit.value, (top.value - _OCTAVE).at_least(0)


def _append(k: KernelBuilder, row: Records, capacity: Value, start: Value, values: Value, chosen: Value) -> None:
    """Adds the chosen lanes of a part to the row's list."""
    part, left = k.stack_cell(values.ir.type), k.variable(I32, chosen.bitcast(I32)[0])
    part.store(values)
    with k.loop() as exit_if:
        count = row.counts.load(I32)
        exit_if((left.value == 0) | (k.index(count) >= capacity))
        lane = k.index(((left.value & -left.value) - 1).intrinsic("ctpop"))
        entry = row.lists.offset(k.index(count) * ENTRY_BYTES)
        entry.store((start + lane).to(I32))
        entry.offset(1, I32).store(part.offset(lane, F32).load(F32))
        row.counts.store(count + 1)
        left.value &= left.value - 1


def listed(k: KernelBuilder, count: Value, entries: Value) -> Iterator[tuple[Value, Value]]:
    """Loops over the index and the value of each outlier of a row, given the addresses of its count and list."""
    for number in k.range(k.index(count.load(I32))):
        entry = entries.offset(number * ENTRY_BYTES)
        yield entry.load(I32).to(I64, unsigned=True), entry.offset(1, I32).load(F32)
