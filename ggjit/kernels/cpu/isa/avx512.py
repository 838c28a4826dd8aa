"""x86 with AVX-512: Skylake servers. Thirty-two 512-bit registers."""

from __future__ import annotations

from ggjit.kernels.cpu.isa.avx2 import Avx2
from ggjit.kernels.cpu.isa.generic import Tile


class Avx512(Avx2):
    name = "avx512"
    rank = 30
    lanes, registers = 16, 32
    features: tuple[str, ...] = (*Avx2.features, "avx512f", "avx512bw", "avx512dq", "avx512vl")
    float_tile = Tile(6, 4)  # both tiles come from trial kernels on Zen 5
    int_tile = Tile(4, 3)

    pmaddwd, pmaddubsw = "llvm.x86.avx512.pmaddw.d.512", "llvm.x86.avx512.pmaddubs.w.512"
    pshufb = "llvm.x86.avx512.pshuf.b.512"
