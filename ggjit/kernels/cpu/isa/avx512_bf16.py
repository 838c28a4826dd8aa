"""AVX-512 with the bfloat16 dot product: Zen 4 and later."""

from __future__ import annotations

from ggjit.kernels.cpu.halves import BF16
from ggjit.kernels.cpu.isa.avx512_vnni import Avx512Vnni
from ggjit.kernels.jit import llvm
from ggjit.kernels.jit.values import Value


class Avx512Bf16(Avx512Vnni):
    name = "avx512_bf16"
    features = (*Avx512Vnni.features, "avx512bf16")
    has_bfloat_dot = True

    @property
    def rank(self) -> int:  # type: ignore[override]
        """On Intel the instruction has half the rate of FMAs, so only AMD, which alone has SSE4a, prefers it."""
        return 50 if "sse4a" in llvm.host_features() else 35

    def bfloat_dot(self, total: Value, a: Value, b: Value) -> Value:
        name = "llvm.x86.avx512bf16.dpbf16ps.512"
        return total.builder.call(name, total.ir.type, total, a.bitcast(BF16), b.bitcast(BF16))
