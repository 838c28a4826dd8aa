"""A user's description of a block: checks that the built-in kernels can read it, and decodes it in NumPy."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ggjit.errors import ArgumentError
from ggjit.graph.dtypes import Array, DType
from ggjit.graph.origins import blaming
from ggjit.kernels.quant.blocks import FORMATS, PART, Block, Decoded, WeightFormat
from ggjit.kernels.quant.provenance import Provenance, TracedLanes, traced

_BLOCKS_AT_ONCE = 2048  # so that NumPy's temporaries stay in the cache


class BlockLayout:
    def __init__(
        self, dtype: DType, layout: Callable[[Block], Sequence[Any]], zero: int, table: tuple[int, ...]
    ) -> None:
        self._layout, self._zero, self._table = layout, zero, table
        with blaming(f"register_format: {dtype}"):
            self._fields = traced(self._describe)
        if fault := next(_faults(self._fields, dtype.block_size, dtype.block_bytes, zero, table), None):
            raise ArgumentError(f"register_format: the layout of {dtype} cannot be used: {fault}")

    def __repr__(self) -> str:
        """All that generated code depends on."""
        return repr((self._fields, self._zero, self._table))

    def _describe(self, block: Block) -> Decoded:
        return Decoded(*self._layout(block))

    def give_to_kernels(self, dtype: DType) -> None:
        """It is never taken back, as constants outlive the registration of their format."""
        codes, _, minimum, subs, _ = self._fields
        group = dtype.block_size // len(subs.lanes) if subs else PART
        traits = _bits(codes), self._zero, minimum is not None, group, self._table, subs is None
        FORMATS[dtype] = WeightFormat(dtype, self._describe, *traits)

    def decode(self, blocks: Array) -> Array:
        codes, scale, minimum, sub_scales, sub_minima = self._fields
        size, levels = len(codes.lanes), np.array(self._table or range(256), np.float32) - self._zero
        values = np.empty((len(blocks), size), np.float32)

        def factors(half: TracedLanes, subs: TracedLanes | None, part: Array) -> Array:
            factor = _numbers(half, part).view(np.float16).astype(np.float32)
            return (factor * _numbers(subs, part).view(np.int8)).repeat(size // len(subs.lanes), 1) if subs else factor

        for start in range(0, len(blocks), _BLOCKS_AT_ONCE):
            part, out = (each[start : start + _BLOCKS_AT_ONCE] for each in (blocks, values))
            np.multiply(levels.take(_numbers(codes, part)), factors(scale, sub_scales, part), out=out)
            if minimum:
                out += factors(minimum, sub_minima, part)
        return values


def _bits(codes: TracedLanes) -> int:
    used = (position + 1 for lane in codes.lanes for position, place in enumerate(lane) if place is not None)
    return max(1, codes.flip.bit_length(), *used)


def _faults(fields: Provenance, size: int, block_bytes: int, zero: int, table: Sequence[int]) -> Iterator[str]:
    """What the built-in kernels could not read."""

    def holds(field: object, counts: Sequence[int], width: int) -> bool:
        return isinstance(field, TracedLanes) and len(field.lanes) in counts and len(field.lanes[0]) == width

    codes, scale, minimum, sub_scales, sub_minima = fields
    if size not in (32, 64, 128, 256):
        yield "a block has 32, 64, 128 or 256 weights"
    if not holds(codes, [size], 8) or codes.bias:
        yield f"it must give {size} unsigned codes first, a byte each; `zero` says what is subtracted from them"
    if not all(holds(half, [1], 16) for half in (scale, minimum or scale)):
        yield "the scale and the minimum must each come from `half`"
    if sub_scales and (size == PART or not holds(sub_scales, [size // 32, size // 16], 8)):
        yield "sub-scales are a byte for each 16 or 32 weights, in a block of 64 or more"
    if not holds(sub_minima, [len(sub_scales.lanes)], 8) if minimum and sub_scales else sub_minima:
        yield "sub-minima go with a minimum and sub-scales, and there are as many"
    places = (place for field in fields if field for lane in field.lanes for place in lane if place is not None)
    if not all(0 <= place < 8 * block_bytes for place in places):
        yield f"it reads outside the block's {block_bytes} bytes"
    if table and (len(table) != 16 or max(table) > 255 or _bits(codes) != 4):
        yield "a table has a byte for each code of 4 bits"
    if (zero != 128 or minimum) if table or _bits(codes) == 8 else zero > 127 or (zero and minimum):
        yield "with a table or codes of 8 bits, zero is 128 and there is no minimum; with a minimum, zero is 0"


def _numbers(field: TracedLanes, blocks: Array) -> Array:
    """A field of each block, unsigned."""
    width = len(field.lanes[0])
    numbers = np.zeros((len(blocks), len(field.lanes)), f"uint{width}")
    for position, bits in enumerate(zip(*field.lanes, strict=True)):
        if (present := np.array([place is not None for place in bits], np.uint8)).any():
            byte, shift = np.divmod([place or 0 for place in bits], 8)
            numbers |= (blocks.take(byte, 1) >> shift.astype(np.uint8) & present).astype(numbers.dtype) << position
    numbers ^= field.flip
    numbers += field.bias % (1 << width)
    return numbers
