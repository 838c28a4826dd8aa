"""64-bit ARM as every such processor has it: Cortex-A72, Graviton 1. Thirty-two 128-bit registers.

The tiles of the ARM ISAs were chosen by reading their loops for spills. They have not been timed.
"""

from __future__ import annotations

from collections.abc import Sequence

from ggjit.kernels.cpu.isa.generic import Isa, Tile
from ggjit.kernels.jit.values import F16, F32, I8, I16, I32, Value, bit_width, vector


class Neon(Isa):
    name = "neon"
    architecture = "aarch64"
    rank = 10
    registers = 32
    features: tuple[str, ...] = ("neon",)
    float_tile = Tile(4, 4)  # 6 × 4 spills
    int_tile = Tile(3, 2)  # each result takes up to four registers
    integer_dot = "word_quads"

    def half_to_float(self, bits: Value) -> Value:
        return bits.bitcast(F16).to(F32)

    def float_to_half(self, value: Value) -> Value:
        return value.to(F16).bitcast(I16)

    def in_register(self, value: Value) -> Value:
        if bit_width(value.element) * (value.lanes or 1) > 128:
            low, high = map(self.in_register, value.halves())
            return low.concat(high)
        return value.pinned("w")

    def look_up(self, table: Sequence[int], indices: Value) -> Value:
        entries = indices.builder.constant(I8, table)
        return indices.builder.call("llvm.aarch64.neon.tbl1.v16i8", indices.ir.type, entries, indices)

    def word_quads(self, words: Value) -> Value:
        call, result = words.builder.call, vector(I32, self.lanes)
        pairs = (call("llvm.aarch64.neon.saddlp.v4i32.v8i16", result, half) for half in words.halves())
        return call("llvm.aarch64.neon.addp.v4i32", result, *pairs)
