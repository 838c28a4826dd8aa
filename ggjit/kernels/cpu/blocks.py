"""Runs a weight format's description on a block in memory, with the CPU's vectors."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ggjit.kernels.cpu.isa import Isa
from ggjit.kernels.jit.values import F32, I8, I16, I32, Value
from ggjit.kernels.quant.blocks import Block, WeightFormat


class BlockInMemory(Block):
    def __init__(self, address: Value) -> None:
        self._address = address

    def word(self, at: int) -> Value:
        return self._address.offset(at).load(I16)

    def bytes(self, at: int, count: int) -> Value:
        return self._address.offset(at).load(I8, count)

    def shifted(self, numbers: Value, counts: Sequence[int]) -> Value:
        return numbers >> self._address.builder.constant(I8, counts)


def block_values(weights: WeightFormat, isa: Isa, address: Value) -> Iterator[Value]:
    """Yields the weights of the block at an address, a group at a time."""
    block = weights.decode(BlockInMemory(address))

    def factor(half: Value, subs: Value | None, group: int) -> Value:
        return isa.half_to_float(half) if subs is None else isa.half_to_float(half) * subs[group].to(F32)

    for group, start in enumerate(range(0, weights.dtype.block_size, weights.group)):
        codes = block.codes[start : start + weights.group]
        codes = Isa.look_up(isa, weights.table, codes) if weights.table else codes
        values = (codes.to(I32, unsigned=True) - weights.zero).to(F32) * factor(block.scale, block.sub_scales, group)
        yield values if block.minimum is None else values + factor(block.minimum, block.sub_minima, group)
