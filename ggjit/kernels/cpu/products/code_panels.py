"""Strips of quantised weights, in about as many bytes as their file takes. A slice is one part of a block.

Each field below has an entry for each lane, and what a format lacks is left out:

    block     | float16 scales | float16 minima | part 0 | part 1 | ... |
    part      | sub-scales of each group | sub-minima of each group | plane | plane |
    plane     | 32-bit words | 32-bit words | ... |

Codes are cut into *planes* of 8, 4, 2 or 1 bits: five-bit codes into 4 and 1. Byte i of a word holds that plane
of code i of as many quads as fit, the earliest quad in the lowest bits. So a shift and a mask give a quad.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

from ggjit.kernels.cpu.blocks import PART, Block, WeightFormat
from ggjit.kernels.cpu.kernel import KernelBuilder
from ggjit.kernels.cpu.memory import View
from ggjit.kernels.cpu.products.panels import Panels
from ggjit.kernels.jit.values import F32, I8, I16, I32, Index, Value


class _Plane(NamedTuple):
    bits: int
    """Also the number of words that it takes in a part."""
    position: int
    """Of its lowest bit in a code; also the number of words before it."""

    @property
    def mask(self) -> int:
        return 0x01010101 * ((1 << self.bits) - 1)

    @property
    def quads_per_word(self) -> int:
        return 8 // self.bits


class _Slice(NamedTuple):
    """The addresses of one slice's fields. Kind 0 is scales, and kind 1 is minima."""

    panels: CodePanels
    block: Value
    part: Value

    def halves(self, kind: int) -> Value:
        return self.block.offset(kind * self.panels.isa.lanes, I16)

    def subs(self, kind: int, group: int) -> Value:
        return self.part.offset((kind * self.panels.groups + group) * self.panels.isa.lanes)

    def words(self, plane: _Plane, word: int) -> Value:
        return self.part.offset((self.panels.sub_bytes + 4 * (plane.position + word)) * self.panels.isa.lanes)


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
        """Of one row, in a part."""
        return self._kinds * self.groups if self.format.parts > 1 else 0

    @property
    def _part_bytes(self) -> int:
        return (self.sub_bytes + 4 * self.format.bits) * self.isa.lanes

    @property
    def slice_bytes(self) -> int:
        return 2 * self._kinds * self.isa.lanes // self.format.parts + self._part_bytes

    @property
    def _planes(self) -> list[_Plane]:
        widths = [bits for bits in (8, 4, 2, 1) if self.format.bits & bits]
        return [_Plane(bits, sum(widths[:number])) for number, bits in enumerate(widths)]

    def _slice(self, strip: Value, index: Index) -> _Slice:
        number, part = divmod(strip.builder.index(index), self.format.parts)
        block = strip.offset(number * self.format.parts * self.slice_bytes)
        return _Slice(self, block, block.offset(2 * self._kinds * self.isa.lanes + part * self._part_bytes))

    def factors(self, strip: Value, index: Index, group: int) -> Iterator[Value]:
        """One group's scales in float32, and then its minima if it has any."""
        fields, lanes = self._slice(strip, index), self.isa.lanes
        for kind in range(self._kinds):
            factor = self.isa.half_to_float(fields.halves(kind).load(I16, lanes))
            yield factor * fields.subs(kind, group).load(I8, lanes).to(F32) if self.sub_bytes else factor

    def quads(self, strip: Value, index: Index, group: int) -> Iterator[Value]:
        """One group's codes, four to a lane."""
        fields, table, count = self._slice(strip, index), self.format.table, self.format.group // 4

        def bits(plane: _Plane, quad: int) -> Value:
            word, place = divmod(quad, plane.quads_per_word)
            words = fields.words(plane, word).load(I32, self.isa.lanes)
            return (words >> place * plane.bits & plane.mask) << plane.position

        for quad in range(group * count, (group + 1) * count):
            codes = reduce(operator.or_, (bits(plane, quad) for plane in self._planes))
            yield self.isa.look_up(table, codes.bitcast(I8)).bitcast(I32) if table else codes

    def floats(self, k: KernelBuilder, strip: Value, index: Index) -> Iterator[Value]:
        for group in range(self.groups):
            scale, *minimum = self.factors(strip, index, group)
            for quad in self.quads(strip, index, group):
                for shift in (0, 8, 16, 24):
                    values = ((quad >> shift & 0xFF) - self.format.zero).to(F32) * scale
                    yield values + minimum[0] if minimum else values

    def fill(self, k: KernelBuilder, strip: Value, weights: View, first_row: Value) -> None:
        (rows, inner), parts = weights.shape, self.format.parts
        for lane in k.range((k.size(rows) - first_row).at_most(k.lanes)):
            for number in k.range(k.size(inner // (parts * PART))):
                block = self.format.decode(Block(weights.at(first_row + lane, number * parts * PART).pointer))
                for kind, half in enumerate(x for x in (block.scale, block.minimum) if x is not None):
                    self._slice(strip, number * parts).halves(kind).offset(lane, I16).store(half)
                for part in range(parts):
                    fields = self._slice(strip, number * parts + part)
                    for kind, subs in enumerate(x for x in (block.sub_scales, block.sub_minima) if x is not None):
                        for group in range(self.groups):
                            fields.subs(kind, group).offset(lane).store(subs[part * self.groups + group])
                    self._store_planes(fields, lane, block.codes[part * PART : (part + 1) * PART].bitcast(I32))

    def _store_planes(self, fields: _Slice, lane: Value, quads: Value) -> None:
        for plane in self._planes:
            bits, step = quads >> plane.position & plane.mask, plane.quads_per_word
            words = reduce(operator.or_, (bits[place::step] << place * plane.bits for place in range(step)))
            for word in range(plane.bits):
                fields.words(plane, word).offset(lane, I32).store(words[word])
