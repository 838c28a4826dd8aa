"""The dot products for processors that multiply signed bytes by signed bytes, as ARM's do."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ggjit.kernels.cpu.dots import Dot, Sums, WeightVectors
from ggjit.kernels.jit.values import I8, I16, I32, I64, Value

if TYPE_CHECKING:
    from ggjit.kernels.cpu.isa.generic import Isa


@dataclass(frozen=True)
class SignedDot(Dot):
    """Narrow codes are signed bytes as they are. Those of eight bits are moved down by 128."""

    bits: int

    @property
    def bias(self) -> int:
        return 128 if self.bits == 8 else 0

    def operands(self, quads: Iterator[WeightVectors]) -> Iterator[WeightVectors]:
        for step in quads:
            yield [(quad.bitcast(I8) ^ -128).bitcast(I32) for quad in step] if self.bias else step


@dataclass(frozen=True)
class WideningDot(SignedDot):
    """Each byte's products are summed in 16 bits for as long as they fit, and only then those of a lane."""

    takes_lowest = False

    @property
    def run(self) -> int:
        largest = self.bias or (1 << self.bits) - 1
        return min(super().run, 2**15 // (largest * 127))

    def step(self, isa: Isa, partial: Value | None, weights: Value, activations: Value) -> Value:
        products = weights.bitcast(I8).to(I16) * activations.bitcast(I8).to(I16)
        return products if partial is None else partial + products

    def widen(self, isa: Isa, partial: Value) -> Value:
        return isa.word_quads(partial)


@dataclass(frozen=True)
class LaneDot(SignedDot):
    """One instruction does four products and their sum, taking its activations from any lane of a register."""

    def activations(self, isa: Isa, row: Value) -> Iterator[Value]:
        for first in itertools.count(0, isa.lanes):
            words = isa.in_register(row.offset(first, I32).load(I32, isa.lanes))  # or each is loaded alone
            yield from (words.shuffle([lane] * isa.lanes) for lane in range(isa.lanes))

    def step(self, isa: Isa, partial: Value | None, weights: Value, activations: Value) -> Value:
        return isa.signed_quads(weights.like(0) if partial is None else partial, weights, activations)


@dataclass(frozen=True)
class MatrixDot(LaneDot):
    """One instruction multiplies eight activations of two rows by eight codes of two weight rows, in 4 lanes.

    Two quads of the weight rows a to d become two operands:

        | a0 b0 c0 d0 |, | a1 b1 c1 d1 |   →   | a0 a1 b0 b1 |, | c0 c1 d0 d1 |
    """

    def operands(self, quads: Iterator[WeightVectors]) -> Iterator[WeightVectors]:
        return _regrouped(super().operands(quads), (0, 4, 1, 5), (2, 6, 3, 7))

    def multiply(self, isa: Isa, operands: Iterator[WeightVectors], rows: Sequence[Value], codes: int) -> Sums:
        if len(rows) % 2:  # a row with no partner goes back to quads; in a GEMV the two shuffles cancel
            return super().multiply(isa, _regrouped(operands, (0, 2, 4, 6), (1, 3, 5, 7)), rows, codes)
        blocks: dict[tuple[int, int, int], Value] = {}
        for eighth in range(codes // 8):
            pairs = {r: _side_by_side(rows[r : r + 2], eighth) for r in range(0, len(rows), 2)}
            for half in range(2):
                for v, weights in enumerate(next(operands)):
                    for r, pair in pairs.items():
                        total = blocks.get((r, v, half), weights.like(0))
                        blocks[r, v, half] = isa.in_register(isa.byte_matrices(total, pair, weights))
        return {
            (r + row, v): block.shuffle(order, blocks[r, v, 1])
            for (r, v, half), block in blocks.items()
            if half == 0
            for row, order in enumerate([(0, 1, 4, 5), (2, 3, 6, 7)])
        }


def _regrouped(steps: Iterator[WeightVectors], *orders: Sequence[int]) -> Iterator[WeightVectors]:
    """Deals out the lanes of each two steps anew."""
    for first in steps:
        second = next(steps)
        for order in orders:
            yield [a.shuffle(order, b) for a, b in zip(first, second, strict=True)]


def _side_by_side(rows: Sequence[Value], index: int) -> Value:
    """Eight activations of each of two rows."""
    upper, lower = (row.offset(index, I64).load(I64, 1) for row in rows)
    return upper.concat(lower).bitcast(I32)
