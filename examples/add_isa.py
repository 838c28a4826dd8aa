"""Adds an ISA, and checks some of the built-in kernels that are generated for it."""

import os

import ggjit as gg
from ggjit.vector import I16, Isa, register_isa


class Sse2(Isa):
    """Any x86-64 processor, with its one instruction for dot products. The other primitives stay portable."""

    name = "sse2"
    rank = 5  # above the portable ISA, and below AVX2
    architecture = "x86_64"
    features = ("sse2",)
    lanes = 4
    int_tile = (3, 2)
    integer_dot = "word_pairs"

    def word_pairs(self, a, b):
        k, portable = a.builder, super().word_pairs
        return k.intrinsic("llvm.x86.sse2.pmadd.wd", a.bitcast(I16), b.bitcast(I16), portable=portable)


register_isa(Sse2)
y = gg.linear(gg.input("x", (3, 64)), gg.quantize([range(64)] * 5, "q8_0"))
results = gg.testing.check_kernels(y, isas=["sse2"], timed=False)  # on another CPU, through the portable definitions
print(results)
assert results

if not Sse2().obstacle():
    os.environ["GGJIT_ISA"] = "sse2"
    print(gg.device("cpu").description)
    assert gg.testing.check_device("cpu", ops=["rms_norm"])
