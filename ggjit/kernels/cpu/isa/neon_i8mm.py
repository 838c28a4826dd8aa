"""NEON with the byte matrix product: Graviton 3, Apple M2 and later."""

from __future__ import annotations

from ggjit.kernels.cpu.isa.neon_dotprod import NeonDotprod
from ggjit.kernels.jit.values import I8, Value


class NeonI8mm(NeonDotprod):
    name = "neon_i8mm"
    rank = 30
    features = (*NeonDotprod.features, "i8mm")
    integer_dot = "byte_matrices"

    def byte_matrices(self, total: Value, a: Value, b: Value) -> Value:
        name = "llvm.aarch64.neon.smmla.v4i32.v16i8"
        return total.builder.call(name, total.ir.type, total, a.bitcast(I8), b.bitcast(I8))
