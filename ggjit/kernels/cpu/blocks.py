"""The terms in which a weight format says, without loss, how one of its blocks decodes.

A block is one or more *parts* of 32 weights, and a part is one or two *groups*. A weight is worth

    scale · sub_scale · (code − zero) + minimum · sub_minimum

where the block has a float16 scale and minimum, and each group has 8-bit ones of its own. A format leaves out
what it lacks. With a table, the code is first looked up in that.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ggjit.graph.dtypes import DType, as_dtype
from ggjit.kernels.cpu.isa import Isa
from ggjit.kernels.jit.values import F32, I8, I16, I32, Value

PART = 32


class Block(NamedTuple):
    """A block's bytes, as a file has them."""

    address: Value

    def half(self, at: int, negated: bool = False) -> Value:
        """The bits of a float16."""
        bits = self.address.offset(at).load(I16)
        return bits ^ -0x8000 if negated else bits

    def bytes(self, at: int, count: int) -> Value:
        return self.address.offset(at).load(I8, count)

    def fields(self, at: int, count: int, *, bits: int, run: int) -> Value:
        """The narrow fields of `count` bytes, a lane each.

        Each `run` of bytes gives the lowest field of every byte, then the next field of every byte, and so on.
        """
        places = [
            (byte, shift)
            for start in range(0, count, run)
            for shift in range(0, 8, bits)
            for byte in range(start, start + run)
        ]
        sources, shifts = zip(*places, strict=True)
        shifted = self.bytes(at, count).shuffle(sources) >> self.address.builder.constant(I8, shifts)
        return shifted & (1 << bits) - 1


class Decoded(NamedTuple):
    codes: Value
    """Unsigned, a byte for each weight."""
    scale: Value
    minimum: Value | None = None
    sub_scales: Value | None = None
    """Signed, a byte for each group; and so are the sub-minima."""
    sub_minima: Value | None = None


Decoder = Callable[[Block], Decoded]


@dataclass(frozen=True)
class WeightFormat:
    dtype: DType
    decode: Decoder = field(repr=False)
    bits: int
    zero: int = 0
    has_minimum: bool = False
    group: int = PART
    table: tuple[int, ...] = ()
    """An unsigned byte for each 4-bit code."""
    has_one_scale: bool = False
    """Whether a block of several parts does without sub-scales."""

    @property
    def parts(self) -> int:
        """The parts in a block."""
        return self.dtype.block_size // PART

    def values(self, isa: Isa, address: Value) -> Iterator[Value]:
        """The weights of the block at an address, a group at a time."""
        block = self.decode(Block(address))

        def factor(half: Value, subs: Value | None, group: int) -> Value:
            return isa.half_to_float(half) if subs is None else isa.half_to_float(half) * subs[group].to(F32)

        for group, start in enumerate(range(0, self.dtype.block_size, self.group)):
            codes = block.codes[start : start + self.group]
            codes = Isa.look_up(isa, self.table, codes) if self.table else codes
            values = (codes.to(I32, unsigned=True) - self.zero).to(F32) * factor(block.scale, block.sub_scales, group)
            yield values if block.minimum is None else values + factor(block.minimum, block.sub_minima, group)


FORMATS: dict[str, WeightFormat] = {}


def weight_format(name: str, **traits: Any) -> Callable[[Decoder], Decoder]:
    def register(decode: Decoder) -> Decoder:
        FORMATS[name] = WeightFormat(as_dtype(name), decode, **traits)
        return decode

    return register
