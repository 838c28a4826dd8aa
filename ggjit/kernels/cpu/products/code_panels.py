"""Strips of quantised weights, in about as many bytes as their file takes. A slice is one part of a block.

Each field below has an entry for each lane, and what a format lacks is left out:

    block     | float16 scales | float16 minima | part 0 | part 1 | ... |
    part      | sub-scales of each group | sub-minima of each group | a 32-bit word for each bit of a code |

Byte i of a word holds code i of some quads. The first quads lie whole in the low bits, where a mask gives them, and
the rest are strung through the bits left over. For five-bit codes, with the quads numbered and high bits first:

    | 555 00000 | 655 11111 | 666 22222 | 776 33333 | 777 44444 |
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

from ggjit.kernels.cpu.blocks import BlockInMemory
from ggjit.kernels.cpu.halves import BFLOAT_NUDGE
from ggjit.kernels.cpu.kernel import KernelBuilder
from ggjit.kernels.cpu.memory import View
from ggjit.kernels.cpu.products.panels import Panels
from ggjit.kernels.jit.values import F32, I8, I16, I32, Index, Value
from ggjit.kernels.quant.blocks import PART, WeightFormat


class _CodeBits(NamedTuple):
    """Some bits of a quad's codes, which lie together in one word."""

    word: int
    place: int
    """Of its lowest bit in the word's bytes."""
    position: int
    """Of its lowest bit in a code."""
    bits: int

    def moved(self, words: Value, start: int, end: int) -> Value:
        """The piece alone, taken from one bit of each byte to another."""
        shifted = words >> start - end if start > end else words << end - start
        return shifted & 0x01010101 * ((1 << self.bits) - 1 << end)


def _pieces(bits: int, quad: int) -> Iterator[_CodeBits]:
    low = [(word, place) for word in range(bits) for place in range(bits)]
    high = [(word, place) for word in range(bits) for place in range(bits, 8)]
    homes = (low + high)[quad * bits : (quad + 1) * bits]
    for word, run in itertools.groupby(homes, lambda home: home[0]):
        first, *rest = run
        yield _CodeBits(word, first[1], homes.index(first), 1 + len(rest))


def _picked(k: KernelBuilder, numbers: Sequence[int], index: Value) -> Value:
    """Returns `numbers[index]`, for eight numbers below 16."""
    if len(set(numbers)) == 1:
        return k.constant(I32, numbers[0])
    return index.like(sum(number << 4 * place for place, number in enumerate(numbers))) >> 4 * index & 15


class _Slice(NamedTuple):
    """The addresses of one slice's fields. Kind 0 is scales, and kind 1 is minima."""

    panels: CodePanels
    block: Value
    part: Value

    def halves(self, kind: int) -> Value:
        return self.block.offset(kind * self.panels.isa.lanes, I16)

    def subs(self, kind: int, group: Index) -> Value:
        return self.part.offset((kind * self.panels.groups + group) * self.panels.isa.lanes)

    def words(self, word: Index) -> Value:
        return self.part.offset((self.panels.sub_bytes + 4 * word) * self.panels.isa.lanes)


@dataclass(frozen=True)
class CodePanels(Panels):
    format: WeightFormat

    @property
    def depth(self) -> int:
        return PART

    @property
    def groups(self) -> int:
        return PART // self.format.group

    @property
    def _kinds(self) -> int:
        return 1 + self.format.has_minimum

    @property
    def sub_bytes(self) -> int:
        """The bytes that one row's sub-block factors take in a part."""
        return self._kinds * self.groups if self.format.parts > 1 and not self.format.has_one_scale else 0

    @property
    def _part_bytes(self) -> int:
        return (self.sub_bytes + 4 * self.format.bits) * self.isa.lanes

    @property
    def slice_bytes(self) -> int:
        return 2 * self._kinds * self.isa.lanes // self.format.parts + self._part_bytes

    def _slice(self, strip: Value, index: Index) -> _Slice:
        number, part = divmod(strip.builder.index(index), self.format.parts)
        block = strip.offset(number * self.format.parts * self.slice_bytes)
        return _Slice(self, block, block.offset(2 * self._kinds * self.isa.lanes + part * self._part_bytes))

    def factors(self, strip: Value, index: Index, group: Index) -> Iterator[Value]:
        """One group's scales in float32, and then its minima if it has any."""
        fields, lanes = self._slice(strip, index), self.isa.lanes
        for kind in range(self._kinds):
            factor = self.isa.half_to_float(fields.halves(kind).load(I16, lanes))
            yield factor * fields.subs(kind, group).load(I8, lanes).to(F32) if self.sub_bytes else factor

    def quads(self, strip: Value, index: Index, group: int) -> Iterator[Value]:
        """One group's codes, four to a lane."""
        fields, table, count = self._slice(strip, index), self.format.table, self.format.group // 4

        def bits(piece: _CodeBits) -> Value:
            return piece.moved(fields.words(piece.word).load(I32, self.isa.lanes), piece.place, piece.position)

        for quad in range(group * count, (group + 1) * count):
            codes = reduce(operator.or_, map(bits, _pieces(self.format.bits, quad)))
            yield self.isa.look_up(table, codes.bitcast(I8)).bitcast(I32) if table else codes

    def floats(self, k: KernelBuilder, strip: Value, index: Index, gain: float = 1) -> Iterator[Value]:
        """A byte is converted where it lies in its lane, and its scale makes up for the place."""
        for group in range(self.groups):
            scale, *minimum = self.factors(strip, index, group)
            scale *= gain
            offset = minimum[0] if minimum else scale * -self.format.zero
            for quad in self.quads(strip, index, group):
                for shift in (0, 8, 16):
                    yield (quad & 0xFF << shift).to(F32).fma(scale * 2.0**-shift, offset)
                yield (quad >> 24).to(F32).fma(scale, offset)

    def _nudged(self, k: KernelBuilder, strip: Value, index: Index) -> Iterator[Value]:
        if self.format.has_minimum:  # a product that cancels its minimum must still give zero
            return super()._nudged(k, strip, index)
        return self.floats(k, strip, index, BFLOAT_NUDGE)

    def floats_at(self, k: KernelBuilder, strips: Sequence[Value], step: Value) -> Iterator[Value]:
        """The exact values of each strip at one step along the inner axis, which is known only at run time."""
        index, place = divmod(step, PART)
        (quad, byte), table = divmod(place.to(I32), 4), self.format.table
        by_quad = (_pieces(self.format.bits, each) for each in range(PART // 4))
        pieces = [
            [_picked(k, numbers, quad) for numbers in zip(*alternatives, strict=True)]
            for alternatives in itertools.zip_longest(*by_quad, fillvalue=_CodeBits(0, 0, 0, 0))
        ]
        for strip in strips:
            fields, codes = self._slice(strip, index), k.constant(I32, 0, k.lanes)
            for word, start, position, bits in pieces:
                codes |= (fields.words(word).load(I32, k.lanes) >> 8 * byte + start & (1 << bits) - 1) << position
            codes = self.isa.look_up(table, codes.bitcast(I8)).bitcast(I32) if table else codes
            yield self._values(codes, *self.factors(strip, index, place / self.format.group))

    def _values(self, codes: Value, scale: Value, minimum: Value | None = None) -> Value:
        """The weight that the lowest byte of each lane stands for."""
        values = ((codes & 0xFF) - self.format.zero).to(F32) * scale
        return values if minimum is None else values + minimum

    def fill(self, k: KernelBuilder, strip: Value, weights: View, first_row: Value) -> None:
        (rows, inner), parts = weights.shape, self.format.parts
        for lane in k.range((k.size(rows) - first_row).at_most(k.lanes)):
            for number in k.range(k.size(inner // (parts * PART))):
                address = weights.at(first_row + lane, number * parts * PART).pointer
                block = self.format.decode(BlockInMemory(address))
                for kind, half in enumerate(x for x in (block.scale, block.minimum) if x is not None):
                    self._slice(strip, number * parts).halves(kind).offset(lane, I16).store(half)
                for part in range(parts):
                    fields = self._slice(strip, number * parts + part)
                    for kind, subs in enumerate(x for x in (block.sub_scales, block.sub_minima) if x is not None):
                        for group in range(self.groups):
                            fields.subs(kind, group).offset(lane).store(subs[part * self.groups + group])
                    self._store_codes(fields, lane, block.codes[part * PART : (part + 1) * PART].bitcast(I32))

    def _store_codes(self, fields: _Slice, lane: Value, quads: Value) -> None:
        words = [quads[0].like(0)] * self.format.bits
        for quad in range(PART // 4):
            for piece in _pieces(self.format.bits, quad):
                words[piece.word] |= piece.moved(quads[quad], piece.position, piece.place)
        for word, value in enumerate(words):
            fields.words(word).offset(lane, I32).store(value)
