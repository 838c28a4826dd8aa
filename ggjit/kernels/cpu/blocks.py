"""Runs a weight format's description on a block in memory, with the CPU's vectors."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ggjit.kernels.cpu.isa import Isa
from ggjit.kernels.cpu.memory import Lanes, View
from ggjit.kernels.jit.values import F32, I8, I16, I32, Value
from ggjit.kernels.quant.blocks import Block, WeightFormat
from ggjit.kernels.quant.formats import format_of


class BlockInMemory(Block):
    def __init__(self, address: Value) -> None:
        self._address = address

    def word(self, at: int) -> Value:
        return self._address.offset(at).load(I16)

    def bytes(self, at: int, count: int) -> Value:
        return self._address.offset(at).load(I8, count)

    def shifted(self, numbers: Value, counts: Sequence[int]) -> Value:
        return numbers >> self._address.builder.constant(I8, counts)


def block_values(weights: WeightFormat, isa: Isa, address: Value) -> Value:
    """The weights of the block at an address, as one vector."""
    block = weights.decode(BlockInMemory(address))

    def factor(half: Value, subs: Value | None, group: int) -> Value:
        return isa.half_to_float(half) if subs is None else isa.half_to_float(half) * subs[group].to(F32)

    groups = []
    for group, start in enumerate(range(0, weights.dtype.block_size, weights.group)):
        codes = block.codes[start : start + weights.group]
        codes = Isa.look_up(isa, weights.table, codes) if weights.table else codes
        values = (codes.to(I32, unsigned=True) - weights.zero).to(F32) * factor(block.scale, block.sub_scales, group)
        groups.append(values if block.minimum is None else values + factor(block.minimum, block.sub_minima, group))
    while len(groups) > 1:
        groups = list(map(Value.concat, groups[::2], groups[1::2]))
    return groups[0]


def vectors_of(row: View, lanes: int) -> Iterator[tuple[Lanes, Value]]:
    """Loops over a quantised row, and yields the place and the weights of each vector in a block."""
    k, size = row.k, row.dtype.block_size
    if (weights := format_of(row.dtype)) is None:
        raise TypeError(f"{row.dtype} has no layout, so only its blocks' bytes can be read")
    if size % lanes:
        raise ValueError(f"{lanes} lanes do not divide a block of {size} weights")
    for number in k.range(k.size(row.shape[0] // size)):
        values = block_values(weights, k.isa, row.block(number).pointer)
        for start in range(0, size, lanes):
            yield Lanes(number * size + start, lanes), values[start : start + lanes]
