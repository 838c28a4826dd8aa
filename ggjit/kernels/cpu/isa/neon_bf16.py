"""NEON with the bfloat16 dot product: Graviton 3, Apple M2 and later."""

from __future__ import annotations

from ggjit.kernels.cpu.halves import BF16
from ggjit.kernels.cpu.isa.neon_i8mm import NeonI8mm
from ggjit.kernels.jit.values import Value


class NeonBf16(NeonI8mm):
    name = "neon_bf16"
    rank = 25  # it has not been timed, so it runs only when named
    features = (*NeonI8mm.features, "bf16")
    has_bfloat_dot = True

    def bfloat_dot(self, total: Value, a: Value, b: Value) -> Value:
        name = "llvm.aarch64.neon.bfdot.v4f32.v8bf16"
        return total.builder.call(name, total.ir.type, total, a.bitcast(BF16), b.bitcast(BF16))
