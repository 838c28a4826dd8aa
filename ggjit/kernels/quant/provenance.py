"""Runs a weight format's description on symbols, to learn which bit of a block each decoded bit is."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

from ggjit.kernels.quant.blocks import Block, BlockDecoder, WeightFormat

Bits = tuple[int | None, ...]
"""For each bit of a number, lowest first, its place in the block; or None for a bit that is 0."""


@dataclass(frozen=True)
class TracedLanes:
    """Numbers that are each worth `(bits ^ flip) + bias`. It has the operators that descriptions use on vectors."""

    lanes: tuple[Bits, ...]
    flip: int = 0
    bias: int = 0

    @property
    def _plain(self) -> tuple[Bits, ...]:
        assert not (self.flip or self.bias), "a description moves bits first, and then flips or subtracts"
        return self.lanes

    def __rshift__(self, counts: int | Sequence[int]) -> TracedLanes:
        each = [counts] * len(self.lanes) if isinstance(counts, int) else counts
        return TracedLanes(tuple(bits[count:] + (None,) * count for bits, count in zip(self._plain, each, strict=True)))

    def __lshift__(self, count: int) -> TracedLanes:
        return TracedLanes(tuple(((None,) * count + bits)[: len(bits)] for bits in self._plain))

    def __and__(self, mask: int) -> TracedLanes:
        return TracedLanes(
            tuple(tuple(bit if mask >> at & 1 else None for at, bit in enumerate(x)) for x in self._plain)
        )

    def __or__(self, other: TracedLanes) -> TracedLanes:
        pairs = [list(zip(*both, strict=True)) for both in zip(self._plain, other._plain, strict=True)]
        assert all(None in pair for lane in pairs for pair in lane), "the fields of a number must not overlap"
        return TracedLanes(tuple(tuple(b if a is None else a for a, b in lane) for lane in pairs))

    def __xor__(self, mask: int) -> TracedLanes:
        return TracedLanes(self._plain, flip=mask % (1 << len(self.lanes[0])))

    def __sub__(self, number: int) -> TracedLanes:
        return replace(self, bias=self.bias - number)

    def shuffle(self, sources: Sequence[int]) -> TracedLanes:
        return replace(self, lanes=tuple(self.lanes[source] for source in sources))

    def concat(self, other: TracedLanes) -> TracedLanes:
        return TracedLanes(self._plain + other._plain)

    def halves(self) -> tuple[TracedLanes, TracedLanes]:
        count = len(self.lanes)
        return self.shuffle(range(count // 2)), self.shuffle(range(count // 2, count))


def _numbers(at: int, count: int, width: int) -> TracedLanes:
    """Returns the `count` numbers of `width` bits that start at byte `at`."""
    starts = range(8 * at, 8 * at + count * width, width)
    return TracedLanes(tuple(tuple(range(start, start + width)) for start in starts))


class _SymbolicBlock(Block):
    def word(self, at: int) -> TracedLanes:
        return _numbers(at, 1, 16)

    def bytes(self, at: int, count: int) -> TracedLanes:
        return _numbers(at, count, 8)

    def shifted(self, numbers: TracedLanes, counts: Sequence[int]) -> TracedLanes:
        return numbers >> counts


class Provenance(NamedTuple):
    """The fields of `Decoded`, as symbols."""

    codes: TracedLanes
    scale: TracedLanes
    minimum: TracedLanes | None
    sub_scales: TracedLanes | None
    sub_minima: TracedLanes | None


def traced(decode: BlockDecoder) -> Provenance:
    return Provenance(*decode(_SymbolicBlock()))


@cache
def provenance(weights: WeightFormat) -> Provenance:
    return traced(weights.decode)
