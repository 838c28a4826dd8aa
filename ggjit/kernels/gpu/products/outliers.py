"""Finds, lists and multiplies the activations that a product does not round. `quant/outliers.py` has the rule."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from typing import NamedTuple

from ggjit.graph.dims import Size
from ggjit.graph.dtypes import INT32
from ggjit.graph.tensor import Tensor
from ggjit.kernels.gpu.blocks import PART, read_piece
from ggjit.kernels.gpu.ir import F32, I32, U32
from ggjit.kernels.gpu.kernel import KernelBuilder, ceil_div
from ggjit.kernels.gpu.values import Index, Value
from ggjit.kernels.gpu.views import View
from ggjit.kernels.quant.outliers import NOISE_RATIO, enough
from ggjit.kernels.temporary import temporary

# Magnitudes are compared by their bits, so that a NaN is the largest.
LEAST_PEAK = 0x04000000  # 2⁻¹¹⁹, above which neither a scale nor its inverse leaves float32's range
_INFINITY, _NO_LIMIT = 0x7F800000, 0x7FFFFFFF
_LARGEST_DIVISOR = 0x7E000000  # 2¹²⁵, whose inverse is not subnormal
_OCTAVE = 1 << 23
_NARROW_RANGE = 30 * _OCTAVE  # a row of float16 that is scaled to 2¹⁴ keeps 8 bits of a value 2⁻³⁰ times its largest
_RUN = 4


def magnitude(value: Value) -> Value:
    return value.bitcast(U32) & 0x7FFFFFFF


def outlier_lists(rows: Size, depth: Size) -> Tensor:
    """For each row, in 32-bit words:  | count | unused | index, float32 value | index, float32 value | ..."""
    return temporary((rows, 2 + 2 * enough(depth)), INT32)


class WorkgroupRow(NamedTuple):
    """A row of activations, which a whole workgroup reads together."""

    k: KernelBuilder
    size: Size
    load: Callable[[Value, int], Sequence[Value]]
    """Given a start and a count, the values there, with zeros past the row's end."""

    def without(self, limit: Value) -> WorkgroupRow:
        """The same row, with zero in place of each value whose magnitude is above the limit."""

        def load(start: Value, count: int) -> list[Value]:
            return [(magnitude(value) > limit).select(0, value) for value in self.load(start, count)]

        return self._replace(load=load)

    def runs(self, count: int = _RUN) -> Iterator[tuple[Value, Sequence[Value]]]:
        """Loops over this thread's share of the row, as the start and the values of each run."""
        k = self.k
        for number in k.range(k.thread, k.size(ceil_div(self.size, count)), k.threads):
            yield number * count, self.load(number * count, count)

    def largest(self) -> Value:
        top = self.k.variable(U32)
        for _, values in self.runs():
            top.value = reduce(Value.at_least, map(magnitude, values), top.value)
        return self.k.reduce(top.value, Value.at_least)

    def sum(self, term: Callable[[Sequence[Value]], Value], count: int = _RUN) -> Value:
        """Adds up a function of each run of `count` values."""
        total = self.k.variable(F32)
        for _, values in self.runs(count):
            total.value += term(values)
        return self.k.reduce(total.value)

    @property
    def enough(self) -> Value:
        return self.k.index(self.k.size(enough(self.size)))


def _count(values: Sequence[Value], counts: Callable[[Value], Value]) -> Value:
    return reduce(operator.add, (counts(magnitude(value)).to(F32) for value in values))


def limit_for_8_bits(row: WorkgroupRow) -> Value:
    """Returns the magnitude above which values are outliers, if each part is rounded to 8 bits."""
    k, limit = row.k, row.k.variable(U32, _NO_LIMIT)
    with k.loop() as exit_if:
        rest = row.without(limit.value)
        top = rest.largest()
        exit_if((top < LEAST_PEAK) | (top >= _INFINITY))
        inverse = 1 / top.at_most(_LARGEST_DIVISOR).bitcast(F32)

        def square(bits: Value) -> Value:
            share = bits.at_most(top).bitcast(F32) * inverse
            return share * share

        noise = rest.sum(lambda values: square(reduce(Value.at_least, map(magnitude, values))), PART)
        inverse_cap = row.enough.to(F32) * (NOISE_RATIO / 2) / noise
        total = row.sum(lambda values: _count(values, lambda bits: (square(bits) * inverse_cap).at_most(1)))
        exit_if(total >= row.enough.to(F32))
        limit.value = top - _OCTAVE
    return limit.value


def limit_for_float16(row: WorkgroupRow) -> Value:
    """Returns the same, if the row is rounded to float16 with one scale: a few values must not make the rest vanish."""
    k, limit = row.k, row.k.variable(U32, _NO_LIMIT)
    with k.loop() as exit_if:
        top = row.without(limit.value).largest()
        exit_if((top <= _NARROW_RANGE) | (top >= _INFINITY))
        least = top - _NARROW_RANGE
        exit_if(row.sum(lambda values: _count(values, lambda bits: bits > least)) >= row.enough.to(F32))
        exit_if(row.sum(lambda values: _count(values, lambda bits: (bits <= least) & (bits > 0))) == 0)
        limit.value = least
    return limit.value


def set_aside(row: WorkgroupRow, limit: Value, words: View) -> WorkgroupRow:
    """Lists the values above the limit in `words`, thread after thread, and returns the rest of the row."""
    k, counts = row.k, row.k.shared(I32, row.k.threads)
    listed = k.variable(I32)
    with k.when(limit != _NO_LIMIT):
        own = k.variable(F32)
        for _, values in row.runs():
            own.value += _count(values, lambda bits: bits > limit)
        counts[k.thread] = own.value.to(I32)
        k.barrier()
        for other in k.range(k.thread):
            listed.value += counts[other]
        for start, values in row.runs():
            for ahead, value in enumerate(values):
                with k.when((magnitude(value) > limit) & (listed.value < row.enough)):
                    listed.value += 1
                    words.store(2 * listed.value, [start + ahead, value.bitcast(I32)])
    with k.when(k.thread == k.threads - 1):
        words[0] = listed.value.at_most(row.enough)
    return row.without(limit)


def with_outliers(
    sums: Sequence[Value], lists: View, row: Index, weights: Sequence[View], column: Index
) -> list[Value]:
    """Adds the products of a row's outliers to one result of each matrix of weights."""
    k, words = lists.k, lists.at(row)
    totals = [k.variable(F32, each) for each in sums]
    for number in k.range(words[0]):
        index, value = words.load(2 * number + 2, 2)
        for total, matrix in zip(totals, weights, strict=True):
            weight = _weight(matrix.at(column), index.known(natural=True))
            total.value = weight.fma(value.bitcast(F32), total.value)
    return [total.value for total in totals]


def _weight(row: View, index: Value) -> Value:
    if not row.dtype.is_quantized:
        return row[index]
    (code,), (scale,), minima = read_piece(row, index // 4 * 4, 4)
    return sum(minima, code.signed_field(index % 4 * 8, 8).to(F32) * scale)
