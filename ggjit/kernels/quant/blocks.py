"""The terms in which a weight format says, without loss, how one of its blocks decodes.

A block is one or more *parts* of 32 weights, and a part is one or two *groups*. A weight is worth

    scale · sub_scale · (code − zero) + minimum · sub_minimum

where the block has a float16 scale and minimum, and each group has 8-bit ones of its own. A format leaves out
what it lacks. With a table, the code is first looked up in that.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from ggjit.graph.dtypes import DType, as_dtype

PART = 32

Numbers: TypeAlias = Any
"""One integer or a vector of them, in the type that a `Block` gives.

A description may use `>>`, `<<`, `&`, `|`, `concat` and `halves`, and last of all `^` or `-` with a number.
"""


class Block(ABC):
    """Reads a block's bytes, as a file has them. The CPU reads them into vectors, and `provenance.py` as symbols."""

    @abstractmethod
    def word(self, at: int) -> Numbers:
        """Returns the 16 bits that start at byte `at`."""

    @abstractmethod
    def bytes(self, at: int, count: int) -> Numbers:
        """Returns `count` bytes, a lane each."""

    @abstractmethod
    def shifted(self, numbers: Numbers, counts: Sequence[int]) -> Numbers:
        """Shifts each lane right by its own count."""

    def half(self, at: int, negated: bool = False) -> Numbers:
        """Returns the bits of a float16."""
        return self.word(at) ^ -0x8000 if negated else self.word(at)

    def fields(self, at: int, count: int, *, bits: int, run: int) -> Numbers:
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
        return self.shifted(self.bytes(at, count).shuffle(sources), shifts) & (1 << bits) - 1


class Decoded(NamedTuple):
    codes: Numbers
    """Unsigned, a byte for each weight."""
    scale: Numbers
    minimum: Numbers | None = None
    sub_scales: Numbers | None = None
    """Signed, a byte for each group; and so are the sub-minima."""
    sub_minima: Numbers | None = None


BlockDecoder = Callable[[Block], Decoded]


@dataclass(frozen=True)
class WeightFormat:
    dtype: DType
    decode: BlockDecoder = field(repr=False)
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


FORMATS: dict[DType, WeightFormat] = {}


def weight_format(name: str, **traits: Any) -> Callable[[BlockDecoder], BlockDecoder]:
    def register(decode: BlockDecoder) -> BlockDecoder:
        FORMATS[as_dtype(name)] = WeightFormat(as_dtype(name), decode, **traits)
        return decode

    return register
