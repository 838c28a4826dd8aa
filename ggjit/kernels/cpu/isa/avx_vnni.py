"""AVX2 with the 256-bit byte dot product: Alder Lake and later."""

from __future__ import annotations

from ggjit.kernels.cpu.isa.avx2 import Avx2
from ggjit.kernels.cpu.isa.generic import Tile
from ggjit.kernels.jit.values import I8, Value


class AvxVnni(Avx2):
    name = "avx_vnni"
    rank = 20
    features = (*Avx2.features, "avxvnni")
    int_tile = Tile(5, 2)  # ten chains cover two products a cycle at a latency of five
    integer_dot = "byte_quads"

    def byte_quads(self, total: Value, unsigned: Value, signed: Value) -> Value:
        name = f"llvm.x86.avx512.vpdpbusd.{32 * self.lanes}"
        return total.builder.call(name, total.ir.type, total, unsigned.bitcast(I8), signed.bitcast(I8))
