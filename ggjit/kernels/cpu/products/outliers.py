"""Finds, lists and reads back the activations that a product does not round. `quant/outliers.py` has the rule."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from ggjit.graph.dims import Size
from ggjit.kernels.cpu.blocks import PART
from ggjit.kernels.cpu.kernel import KernelBuilder
from ggjit.kernels.cpu.memory import Lanes
from ggjit.kernels.jit.values import F32, F64, I32, I64, Value
from ggjit.kernels.quant.outliers import NOISE_RATIO, enough

Read = Callable[[Lanes], Value]

_NO_LIMIT = 2**31 - 1
_OCTAVE = 1 << 23  # subtracting this from a float's bits halves it


def _magnitudes(values: Value) -> Value:
    """Returns the bits of the absolute values, which compare as the numbers do. A NaN is the largest."""
    return abs(values).bitcast(I32)


def _parts(k: KernelBuilder, inner: Size) -> Iterator[Lanes]:
    return (Lanes(start, PART) for start in k.range(0, k.size(inner), PART))


def _limit(k: KernelBuilder, read: Read, inner: Size) -> Value:
    """Returns the bits of the magnitude above which a row's values are outliers."""
    limit, wanted = k.variable(I32, _NO_LIMIT), k.index(k.size(enough(inner))).to(F64)
    with k.loop() as exit_if:
        top, noise = k.variable(I32, 0), k.variable(F64, 0)
        for lanes in _parts(k, inner):
            sizes = _magnitudes(read(lanes))
            peak = (sizes > limit.value).select(0, sizes).fold(Value.at_least)
            top.value = top.value.at_least(peak)
            wide = peak.bitcast(F32).to(F64)
            noise.value += wide * wide
        inverse_cap = (wanted * (NOISE_RATIO / 2) / noise.value).intrinsic("sqrt").to(F32)
        exit_if(~((inverse_cap > 0) & inverse_cap.is_finite()))  # the row is all but zero, or is not finite
        shares = k.variable(F32, 0, PART)
        for lanes in _parts(k, inner):
            share = (abs(read(lanes)) * inverse_cap).at_most(1)
            shares.value = share.fma(share, shares.value)
        exit_if(shares.value.total().to(F64) >= wanted)
        limit.value = (top.value - _OCTAVE).at_least(0)
    return limit.value


def set_aside(k: KernelBuilder, words: Value, read: Read, inner: Size) -> Read:
    """Lists a row's outliers at the address `words`, and returns a reader of the row that gives zero for them."""
    limit, count = _limit(k, read, inner), k.variable(I32, 0)
    with k.when(limit != _NO_LIMIT, likely=False):
        for lanes in _parts(k, inner):
            values = read(lanes)
            with k.when((_magnitudes(values) > limit).any()):
                part = k.stack_cell(values.ir.type)
                part.store(values)
                for lane in k.range(PART):
                    value = part.offset(lane, F32).load(F32)
                    with k.when((_magnitudes(value) > limit) & (k.index(count.value) < k.size(enough(inner)))):
                        count.value += 1
                        entry = words.offset(count.value, I64)
                        entry.store((lane + lanes.start).to(I32))
                        entry.offset(1, I32).store(value)
    words.store(count.value)

    def rest(lanes: Lanes) -> Value:
        values = read(lanes)
        return (_magnitudes(values) > limit).select(0, values)

    return rest


def listed(k: KernelBuilder, words: Value) -> Iterator[tuple[Value, Value]]:
    """Loops over the index and the value of each outlier in the list at the address `words`."""
    for number in k.range(k.index(words.load(I32))):
        entry = words.offset(number + 1, I64)
        yield entry.load(I32).to(I64, unsigned=True), entry.offset(1, I32).load(F32)
