"""AVX-512 with the byte dot product: Cascade Lake, Zen 4 and later."""

from __future__ import annotations

from ggjit.kernels.cpu.isa.avx512 import Avx512
from ggjit.kernels.cpu.isa.avx_vnni import AvxVnni


class Avx512Vnni(Avx512, AvxVnni):
    """The registers and tiles of the first, with the dot product of the second."""

    name = "avx512_vnni"
    rank = 40
    features = (*Avx512.features, "avx512vnni")
