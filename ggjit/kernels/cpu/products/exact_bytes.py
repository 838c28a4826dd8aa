"""Exact products of int8 activations and constant int8 weights, with sums in int32.

The dot products take unsigned weights, so each is stored as a code that is `zero` higher. A row's sums then start
from `-zero` times the sum of its activations, which its encoding leaves in the place of a count of outliers.

    slice of a strip  | quad 0: four codes for each lane | quad 1 | ... | quad 7 |
    record            | 32 activations, as int8 or int16 |
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain

import numpy as np

from ggjit.graph.dtypes import Array
from ggjit.kernels.cpu.dots import Dot, WeightVectors, half_lane_sums
from ggjit.kernels.cpu.kernel import KernelBuilder, ceil_div
from ggjit.kernels.cpu.memory import View
from ggjit.kernels.cpu.products.arithmetic import Arithmetic, Totals
from ggjit.kernels.cpu.products.panels import Panels
from ggjit.kernels.jit.builder import Variable
from ggjit.kernels.jit.values import F32, I8, I16, I32, Index, Type, Value, bit_width
from ggjit.kernels.quant.blocks import PART

NARROW_ZERO, WIDE_ZERO = 64, 128
"""Weights from −64 to 64 have codes of at most 128, and a pair of products by those cannot overflow 16 bits."""


@dataclass(frozen=True)
class BytePanels(Panels):
    zero: int

    @property
    def depth(self) -> int:
        return PART

    @property
    def slice_bytes(self) -> int:
        return PART * self.isa.lanes

    def quads(self, strip: Value, index: Index) -> Iterator[Value]:
        start, lanes = strip.offset(index * self.slice_bytes), self.isa.lanes
        return (start.offset(quad * lanes, I32).load(I32, lanes) for quad in range(PART // 4))

    def floats(self, k: KernelBuilder, strip: Value, index: Index) -> Iterator[Value]:
        codes = (quad >> shift & 0xFF for quad in self.quads(strip, index) for shift in (0, 8, 16, 24))
        return ((code - self.zero).to(F32) for code in codes)

    def fill(self, k: KernelBuilder, strip: Value, weights: View, first_row: Value) -> None:
        """Past the inner size the activations are zero, so the last weight may be repeated there."""
        last_row, last_step = (k.size(size - 1) for size in weights.shape)
        for lane in k.range(k.lanes):
            row = weights.at((first_row + lane).at_most(last_row))
            for quad in k.range(k.size(ceil_div(weights.shape[1], PART) * (PART // 4))):
                for byte in range(4):
                    code = row[(4 * quad + byte).at_most(last_step)].to(I32) + self.zero
                    strip.offset(4 * (quad * k.lanes + lane) + byte).store(code.to(I8))


@dataclass(frozen=True)
class ByteArithmetic(Arithmetic):
    dot: Dot
    zero: int

    @property
    def record_bytes(self) -> int:
        return self.depth * bit_width(self.dot.activation) // 8

    @property
    def step_types(self) -> list[Type]:
        return [I32] * self.dot.steps(self.depth)

    def gains_from_staging(self, panels: Panels) -> bool:
        return self.dot.activation != I8 or bool(self.dot.bias)

    def encode(self, record: Value, values: Value) -> None:
        record.store(values.to(self.dot.activation).shuffle(self.dot.order))

    def first_sum(self, row_sum: Value) -> Value:
        return row_sum * (self.dot.bias - self.zero)

    def decode(
        self, k: KernelBuilder, panels: Panels, strips: Sequence[Value], index: Index
    ) -> Iterator[WeightVectors]:
        assert isinstance(panels, BytePanels)
        return self.dot.operands(map(list, zip(*(panels.quads(strip, index) for strip in strips), strict=True)))

    @contextmanager
    def totals(self, k: KernelBuilder, cells: Totals) -> Iterator[Totals]:
        """The sums of one slice take the registers."""
        yield cells

    def accumulate(
        self, k: KernelBuilder, totals: Totals, steps: Iterator[WeightVectors], records: Sequence[Value]
    ) -> None:
        for (r, v), dot in self.dot.multiply(k.isa, steps, records, self.depth).items():
            totals[r][v].value += dot


@dataclass(frozen=True)
class PairedByteArithmetic(ByteArithmetic):
    """For narrow weights, where products come in pairs of 16 bits: it adds two steps before it widens them.

    Their sum may wrap round, but it fits again once `zero` times their activations is taken off. The record ends with
    those offsets. That saves a quarter of the multiplications.
    """

    @staticmethod
    def suits(weights: Array) -> bool:
        """Only four weights of −64 in one sum could still overflow it. The weights are (out, in)."""
        lowest = np.pad(weights == -NARROW_ZERO, [(0, 0), (0, -weights.shape[1] % 8)])
        return not lowest.reshape(-1, 2, 2, 2).all((1, 3)).any()

    @property
    def record_bytes(self) -> int:
        return self.depth + self.depth // 2

    def encode(self, record: Value, values: Value) -> None:
        super().encode(record, values)
        record.offset(self.depth).store(half_lane_sums(values.to(I16), 8) * -self.zero)

    def first_sum(self, row_sum: Value) -> Value:
        return row_sum.like(0)

    @contextmanager
    def totals(self, k: KernelBuilder, cells: Totals) -> Iterator[Totals]:
        """They stay in registers through a stretch, which gains 7% on Zen 3."""
        totals = [[Variable(cell.value) for cell in row] for row in cells]
        yield totals
        for cell, total in zip(chain(*cells), chain(*totals), strict=True):
            cell.value = total.value

    def accumulate(
        self, k: KernelBuilder, totals: Totals, steps: Iterator[WeightVectors], records: Sequence[Value]
    ) -> None:
        isa = k.isa
        for run, (firsts, seconds) in enumerate(zip(steps, steps, strict=True)):
            for r, record in enumerate(records):
                words = 2 * run, 2 * run + 1, self.depth // 4 + run
                a, b, offset = (record.offset(word, I32).load(I32).splat(k.lanes) for word in words)
                early = [isa.in_register(isa.byte_pairs(first, a) + offset.bitcast(I16)) for first in firsts]
                late = [isa.in_register(isa.byte_pairs(second, b)) for second in seconds]
                quads = [isa.in_register(isa.word_pairs(x + y, x.like(1))) for x, y in zip(early, late, strict=True)]
                for total, quad in zip(totals[r], quads, strict=True):
                    total.value = isa.in_register(total.value + quad)
