"""A CPU device for each ISA: natively where this machine has it, and emulated where it does not."""

from functools import cache

import pytest

from ggjit.backends.cpu.device import CpuDevice
from ggjit.kernels.cpu.emulation import emulated
from ggjit.kernels.cpu.isa import all_isas, available_isas

NATIVE = list(available_isas())
FOREIGN = [name for name in all_isas() if name not in NATIVE]
EVERY = [*NATIVE, *(pytest.param(name, marks=pytest.mark.full) for name in FOREIGN)]
"""As parameters."""
FOR_INTEGERS = [each for each, name in zip(EVERY, NATIVE + FOREIGN, strict=True) if not name.endswith("_bf16")]
"""Without those that multiply quantised weights as their parents do."""
FOR_BLOCKING = [each for each in FOR_INTEGERS if each in NATIVE or not each.values[0].startswith("avx512")]
"""Fewer still, for long tests: emulating 16 lanes is slow, and `amx` has the integer products of `avx512_vnni`."""
WIDTHS = sorted({all_isas()[name].lanes: name for name in reversed(NATIVE)}.values(), key=NATIVE.index)
"""The best native ISA of each vector width. Those of one width differ only in their products by narrow weights."""


@cache
def device_for(name):
    isa = all_isas()[name]
    return CpuDevice(isa if name in NATIVE else emulated(isa))
