"""The ways to multiply a group of weight codes by integer activations, exactly, for a tile of results.

Each 32-bit lane belongs to one weight row, and a *quad* is a vector with four unsigned codes in each lane.
Each operand made from the quads is multiplied by one 32-bit word of activations, broadcast to all lanes.
"""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from ggjit.kernels.jit.values import F32, I8, I16, I32, Type, Value, bit_width
from ggjit.kernels.quant.outliers import NOISE_RATIO

if TYPE_CHECKING:
    from ggjit.kernels.cpu.isa.generic import Isa

WeightVectors = list[Value]
"""One vector for each register's worth of weight rows in a panel."""
Sums = dict[tuple[int, int], Value]
"""By the row of activations, and the position in a step."""


@dataclass(frozen=True)
class Dot(ABC):
    activation: ClassVar[Type] = I8
    order: ClassVar[Sequence[int]] = range(32)
    """The order in which 32 activations are stored."""
    noise_ratio: ClassVar[float] = NOISE_RATIO
    """For the rule that finds outliers."""
    takes_lowest: ClassVar[bool] = True
    """Whether it is exact for an activation of −128, which rounding never makes."""

    @property
    def bias(self) -> int:
        """What `operands` subtracts from each code."""
        return 0

    def steps(self, codes: int) -> int:
        """How many steps `operands` makes of so many codes."""
        return codes * bit_width(self.activation) // 32

    @property
    def run(self) -> int:
        """How many steps can be summed before `widen` must be called."""
        return self.steps(32)

    def top(self, values: Value, peak: Value, codes: int) -> Value:
        """The integer that `peak`, the largest magnitude in a slice, is to become, in groups of so many codes."""
        return peak.like(2 ** (bit_width(self.activation) - 1) - 1)

    def operands(self, quads: Iterator[WeightVectors]) -> Iterator[WeightVectors]:
        """The work on the weights alone, which the tiles of a GEMM share."""
        return quads

    def activations(self, isa: Isa, row: Value) -> Iterator[Value]:
        """Each word of a row's activations in turn, in every lane."""
        return (row.offset(index, I32).load(I32).splat(isa.lanes) for index in itertools.count())

    @abstractmethod
    def step(self, isa: Isa, partial: Value | None, weights: Value, activations: Value) -> Value: ...

    def widen(self, isa: Isa, partial: Value) -> Value:
        """A partial sum as int32."""
        return partial

    def multiply(self, isa: Isa, operands: Iterator[WeightVectors], rows: Sequence[Value], codes: int) -> Sums:
        """The int32 dot products of the next `codes` weights with the activations at each address in `rows`."""
        sums: Sums = {}
        steps, words = range(self.steps(codes)), [self.activations(isa, row) for row in rows]
        for first in steps[:: self.run]:
            partials: Sums = {}
            for _ in steps[first : first + self.run]:
                step = next(operands)
                for r, activations in enumerate(map(next, words)):
                    for v, weights in enumerate(step):
                        partials[r, v] = isa.in_register(self.step(isa, partials.get((r, v)), weights, activations))
            for place, partial in partials.items():
                wide = self.widen(isa, partial)
                sums[place] = isa.in_register(sums[place] + wide if first else wide)
        return sums


@dataclass(frozen=True)
class QuadDot(Dot):
    """One instruction does four products and their sum."""

    def step(self, isa: Isa, partial: Value | None, weights: Value, activations: Value) -> Value:
        return isa.byte_quads(weights.like(0) if partial is None else partial, weights, activations)


@dataclass(frozen=True)
class PairDot(Dot):
    """Narrow codes leave room to add up a whole group in 16 bits, which halves the multiplications.

    Each half of a lane sums two codes of every quad. With 5 or 6 bits that could overflow, but only if the
    activations of one sign averaged half of the peak. Such a slice is rare, and can afford fewer levels.
    """

    bits: int

    def top(self, values: Value, peak: Value, codes: int) -> Value:
        top, terms = super().top(values, peak, codes), codes // 2
        room = (2**15 - 1) // (2**self.bits - 1) - terms / 2  # each term may be rounded up
        if room >= 127 * terms:
            return top
        shares = values * (1 / peak)
        twice_one_sign = half_lane_sums(abs(shares), codes) + abs(half_lane_sums(shares, codes))
        return top.at_most(2 * room / twice_one_sign.fold(Value.at_least)).to(I32).to(F32)

    def step(self, isa: Isa, partial: Value | None, weights: Value, activations: Value) -> Value:
        pairs = isa.byte_pairs(weights, activations)
        return pairs if partial is None else partial + pairs

    def widen(self, isa: Isa, partial: Value) -> Value:
        return isa.word_pairs(partial, partial.like(1))


def half_lane_sums(values: Value, codes: int) -> Value:
    """For each group of so many values, the sum of the first two of every four, and that of the other two."""
    while codes > 4:
        codes //= 2
        first, second = ([n for n in range(values.lanes or 1) if n // codes % 2 == half] for half in (0, 1))
        values = values.shuffle(first) + values.shuffle(second)
    return values[0::2] + values[1::2]


@dataclass(frozen=True)
class LonePairDot(Dot):
    """Codes of 8 bits leave room in 16 for one pair of products, and only if its activations add up to 128 at most.

    A slice gets as many levels as that allows, which is 63 at worst.
    """

    noise_ratio = 2  # the least that the rule allows; with half the levels, the error is then 1.4e-3 at most

    def top(self, values: Value, peak: Value, codes: int) -> Value:
        shares = values * (1 / peak)
        room = 127.4  # each of the two may be rounded up by a half
        return super().top(values, peak, codes).at_most(room / abs(shares[0::2] + shares[1::2]).fold(Value.at_least))

    def step(self, isa: Isa, partial: Value | None, weights: Value, activations: Value) -> Value:
        pairs = isa.byte_pairs(weights, activations)
        quads = isa.word_pairs(pairs, pairs.like(1))
        return quads if partial is None else partial + quads


@dataclass(frozen=True)
class WordDot(Dot):
    """Both sides as int16, so that nothing saturates."""

    activation = I16
    order = tuple(quad + lane for quad in range(0, 32, 4) for lane in (0, 2, 1, 3))

    def operands(self, quads: Iterator[WeightVectors]) -> Iterator[WeightVectors]:
        for step in quads:
            yield [(quad.bitcast(I16) & 0xFF).bitcast(I32) for quad in step]
            yield [(quad.bitcast(I16) >> 8).bitcast(I32) for quad in step]

    def step(self, isa: Isa, partial: Value | None, weights: Value, activations: Value) -> Value:
        pairs = isa.word_pairs(weights, activations)
        return pairs if partial is None else partial + pairs
