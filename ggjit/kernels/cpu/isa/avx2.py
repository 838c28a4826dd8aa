"""x86 with AVX2, FMA and F16C: Haswell, Zen and later. Sixteen 256-bit registers."""

from __future__ import annotations

from collections.abc import Sequence

from ggjit.kernels.cpu.isa.generic import Isa, Tile
from ggjit.kernels.jit.values import F16, F32, I8, I16, I32, Value, vector


class Avx2(Isa):
    name = "avx2"
    architecture = "x86_64"
    rank = 10
    lanes = 8
    cpu = "x86-64-v3"
    features: tuple[str, ...] = ("avx2", "fma", "f16c", "bmi", "bmi2", "lzcnt", "movbe")
    float_tile = Tile(6, 2)
    int_tile = Tile(5, 2)  # on Zen 3, 3 × 2 is 5% slower, 3 × 3 2%, and 6 × 2 spills
    integer_dot = "byte_pairs"

    pmaddwd, pmaddubsw = "llvm.x86.avx2.pmadd.wd", "llvm.x86.avx2.pmadd.ub.sw"
    pshufb = "llvm.x86.avx2.pshuf.b"

    def half_to_float(self, bits: Value) -> Value:
        return bits.bitcast(F16).to(F32)

    def float_to_half(self, value: Value) -> Value:
        return value.to(F16).bitcast(I16)

    def in_register(self, value: Value) -> Value:
        return value.pinned("v")

    def look_up(self, table: Sequence[int], indices: Value) -> Value:
        in_each_half = indices.builder.constant(I8, tuple(table) * (self.lanes // 4))
        return indices.builder.call(self.pshufb, indices.ir.type, in_each_half, indices)

    def word_pairs(self, a: Value, b: Value) -> Value:
        return a.builder.call(self.pmaddwd, vector(I32, self.lanes), a.bitcast(I16), b.bitcast(I16))

    def byte_pairs(self, unsigned: Value, signed: Value) -> Value:
        result = vector(I16, 2 * self.lanes)
        return signed.builder.call(self.pmaddubsw, result, unsigned.bitcast(I8), signed.bitcast(I8))
