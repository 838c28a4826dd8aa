"""Decodes pieces of quantised blocks in registers, from the bytes that a file has, for any described format.

A *piece* is 4, 8, 16 or 32 neighbouring weights. Which piece of its block a thread decodes is known only at run
time, and all threads run the same code: offsets, shifts and masks are computed from the piece's number.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from functools import cache, reduce
from typing import NamedTuple

from ggjit.graph.dtypes import DType
from ggjit.graph.tensor import Tensor
from ggjit.kernels.gpu.ir import F32, I32, U32
from ggjit.kernels.gpu.values import DeviceArray, Index, Value
from ggjit.kernels.gpu.views import View
from ggjit.kernels.quant.blocks import PART as PART
from ggjit.kernels.quant.formats import format_of
from ggjit.kernels.quant.provenance import Bits, TracedLanes, provenance
from ggjit.kernels.registry import Support, no

_EACH_BYTE = 0x01010101
_SPREAD = 0x00204081  # times four bits, puts one at the bottom of each byte


class Piece(NamedTuple):
    """A weight is worth its group's scale times its code, plus its group's minimum."""

    codes: list[Value]
    """Words of four signed bytes."""
    scales: list[Value]
    """One for each group."""
    minima: list[Value]
    """Likewise; or none."""

    def groups(self) -> list[range]:
        """The words of each group."""
        words = len(self.codes) // len(self.scales)
        return [range(first, first + words) for first in range(0, len(self.codes), words)]

    def numbers(self, words: range) -> list[Value]:
        return [self.codes[word].signed_field(shift, 8).to(F32) for word in words for shift in range(0, 32, 8)]

    def values(self) -> list[Value]:
        values = []
        for group, words in enumerate(self.groups()):
            scaled = [number * self.scales[group] for number in self.numbers(words)]
            values += [value + self.minima[group] for value in scaled] if self.minima else scaled
        return values


def decodable(tensor: Tensor) -> Support | bool:
    dtype = tensor.dtype
    if not dtype.is_quantized:
        return True
    if format_of(dtype) is None:
        return no(f"no weight format describes {dtype}")
    return dtype.block_bytes % 2 == 0 or no(f"a block of {dtype} has an odd number of bytes")


def read_piece(row: View, start: Index, count: int = PART) -> Piece:
    """Reads `count` weights from `start`, which is a multiple of `count`, in a row of whole blocks."""
    dtype, first = row.dtype, row.k.index(start).known(natural=True)
    block = row.k.index(row.offset).known(natural=True) // dtype.block_size + first // dtype.block_size
    piece = first % dtype.block_size // count if count < dtype.block_size else 0
    return decode_piece(row.words, dtype, block * (dtype.block_bytes // 2), piece, count)


def decode_piece(
    words: DeviceArray, dtype: DType, block: Index, piece: Index, count: int = PART, centred: bool = True
) -> Piece:
    """Piece number `piece` of the block that starts `block` halves of a word into some memory.

    It loads no word that lies wholly outside the block. Unless the codes must be `centred`, a format's zero may
    become minima, which saves two instructions a word.
    """
    weights = format_of(dtype)
    assert weights
    bits, reader = provenance(weights), _Reader(words, block, piece)
    firsts = range(0, dtype.block_size, count)
    moved = 0 if centred or weights.table or weights.has_minimum or weights.bits == 8 else weights.zero

    def word(at: int) -> Value:
        codes = reader.gather([sum(bits.codes.lanes[first + at : first + at + 4], ()) for first in firsts])
        if weights.table:
            levels = [(level - weights.zero) % 256 for level in weights.table]
            return _look_up(_flipped(codes, bits.codes.flip * _EACH_BYTE), levels)
        if weights.zero - moved in (0, 128):
            return _flipped(codes, (bits.codes.flip ^ weights.zero - moved) * _EACH_BYTE)
        codes = _flipped(codes, bits.codes.flip * _EACH_BYTE)
        return codes + (128 - weights.zero) * _EACH_BYTE ^ 128 * _EACH_BYTE  # no byte borrows from the next

    def factors(half: TracedLanes, subs: TracedLanes | None) -> list[Value]:
        factor = _from_half(_flipped(reader.gather(half.lanes), half.flip))
        if subs is None:
            return [factor]
        groups = (
            [subs.lanes[(first + at) // weights.group] for first in firsts] for at in range(0, count, weights.group)
        )
        numbers = (_flipped(reader.gather(group), subs.flip).signed_field(0, 8) + subs.bias for group in groups)
        return [factor * number.to(F32) for number in numbers]

    assert not bits.codes.bias, "a format's `zero` says what is subtracted from its codes"
    scales = factors(bits.scale, bits.sub_scales)
    minima = factors(bits.minimum, bits.sub_minima) if bits.minimum else [x * -moved for x in scales if moved]
    return Piece([word(at) for at in range(0, count, 4)], scales, minima)


def _flipped(word: Value, mask: int) -> Value:
    return word ^ mask if mask else word


def _from_half(bits: Value) -> Value:
    """WGSL's own conversion may flush subnormals, which the scales of small weights often are."""
    tiny = ((bits & 0x3FF).to(F32) * 2.0**-24).bitcast(U32) | bits >> 15 << 31
    return (bits & 0x7C00 == 0).select(tiny.bitcast(F32), bits.apply("from_half", F32))


def _look_up(codes: Value, table: Sequence[int]) -> Value:
    """All four bytes at once, by a tree of bitwise choices: WGSL has no byte permutation, and this needs no memory."""
    choices: list[Value | int] = [entry * _EACH_BYTE for entry in table]
    for bit in range(len(table).bit_length() - 1):
        mask = (codes >> bit & _EACH_BYTE) * 0xFF
        choices = [mask & (low ^ high) ^ low for low, high in zip(choices[::2], choices[1::2], strict=True)]
    return codes.builder.typed(U32, choices[0])


class _Field(NamedTuple):
    """`(the word at half number `at` >> shift & mask) << place`"""

    at: int
    shift: int
    mask: int
    place: int


@cache
def _fields(bits: Bits) -> tuple[_Field, ...]:
    """A number as a few fields: bits that move equally far, from one word, move together."""
    fields: list[_Field] = []
    for place, source in enumerate(bits):
        if source is None:
            continue
        for number, field in enumerate(fields):
            if source - 16 * field.at == field.shift + place - field.place < 32:
                fields[number] = field._replace(mask=field.mask | 1 << place - field.place)
                break
        else:
            fields.append(_Field(*divmod(source, 16), 1, place))
    return tuple(fields)


def _is_spread(fields: Sequence[_Field]) -> bool:
    """Whether these are four neighbouring bits that go to a byte each."""
    at, shift, _, place = fields[0]
    return list(fields) == [_Field(at, shift + bit, 1, place + 8 * bit) for bit in range(4)]


class _Reader:
    def __init__(self, words: DeviceArray, block: Index, piece: Index) -> None:
        self._words, self._k = words, words.builder
        self._block, self._piece = self._k.index(block), self._k.index(piece)
        self._loaded: dict[tuple[object, int], list[Value]] = {}

    def gather(self, by_piece: Sequence[Bits]) -> Value:
        """The number that has these bits, if the piece is the first, the second, and so on."""
        each = [_fields(bits) for bits in by_piece]
        longest, terms = max(each, key=len), []
        each = [fields + tuple(field._replace(mask=0) for field in longest[len(fields) :]) for fields in each]
        while each[0]:
            spread = all(_is_spread(fields[:4]) for fields in each)
            at, shift, mask, place = zip(*(fields[0] for fields in each), strict=True)
            wide = any(bits << by >> 16 for bits, by in zip(mask, shift, strict=True))
            term = (self._word(at) if wide else self._half(at)) >> self._pick(shift)
            term = (term & 15) * _SPREAD & _EACH_BYTE if spread else term & self._pick(mask).to(U32)
            terms.append(term << self._pick(place))
            each = [fields[4 if spread else 1 :] for fields in each]
        return reduce(operator.or_, terms)

    def _pick(self, numbers: Sequence[int]) -> Value:
        """`numbers[piece]`, as a polynomial in the piece's bits; formats are regular, so it has few terms."""
        if self._piece.literal is not None:
            return self._k.index(numbers[self._piece.literal % len(numbers)])
        factors = list(numbers)
        for bit in range(len(numbers).bit_length() - 1):
            factors = [x - factors[index ^ 1 << bit] if index >> bit & 1 else x for index, x in enumerate(factors)]
        terms = ((self._piece & bits == bits).select(x, 0) for bits, x in enumerate(factors) if bits and x)
        return sum(terms, self._k.constant(I32, factors[0])).known(multiple_of=math.gcd(*numbers))

    def _half(self, by_piece: Sequence[int]) -> Value:
        """Loads 16 bits of the block into the low half of a word."""
        origin, at = self._origin(by_piece)
        if origin.alignment > 1:
            return self._load(origin, at // 2) >> 16 * (at % 2)
        return self._load(origin + at, 0) >> (origin + at & 1) * 16

    def _word(self, by_piece: Sequence[int]) -> Value:
        origin, at = self._origin(by_piece)

        def from_even(at: int) -> Value:
            low = self._load(origin, at // 2)
            return low >> 16 | self._load(origin, at // 2 + 1) << 16 if at % 2 else low

        if origin.alignment > 1:
            return from_even(at)
        assert len({at % 2 for at in by_piece}) == 1, "words of codes lie a whole number of words apart"
        return (origin & 1 == 1).select(from_even(at + 1), from_even(at))

    def _origin(self, by_piece: Sequence[int]) -> tuple[Value, int]:
        """An address, as a part that neighbouring words share and a constant."""
        return self._block + self._pick([at - by_piece[0] for at in by_piece]), by_piece[0]

    def _load(self, origin: Value, word: int) -> Value:
        """Loads a word together with its neighbours, as widely as the origin's alignment allows."""
        first = origin >> 1
        width = min(first.alignment, self._block.alignment // 2 or 1, 4)
        key = first.ir, word // width
        if key not in self._loaded:
            self._loaded[key] = self._words.load(first + word // width * width, width)
        return self._loaded[key][word % width]
