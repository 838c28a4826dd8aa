"""NEON with the byte dot product: Cortex-A76, Graviton 2, Apple M1 and later."""

from __future__ import annotations

from ggjit.kernels.cpu.isa.generic import Tile
from ggjit.kernels.cpu.isa.neon import Neon
from ggjit.kernels.jit.values import I8, Value


class NeonDotprod(Neon):
    name = "neon_dotprod"
    rank = 20
    features: tuple[str, ...] = (*Neon.features, "dotprod")
    int_tile = Tile(4, 3)
    integer_dot = "signed_quads"

    def signed_quads(self, total: Value, a: Value, b: Value) -> Value:
        name = "llvm.aarch64.neon.sdot.v4i32.v16i8"
        return total.builder.call(name, total.ir.type, total, a.bitcast(I8), b.bitcast(I8))
