"""A CPU device for each ISA: natively where this machine has it, and emulated where it does not."""

from functools import cache

import pytest

from ggjit.backends.cpu.device import CpuDevice
from ggjit.kernels.cpu.isa import Isa, all_isas, available_isas
from ggjit.kernels.cpu.matrices import MatrixUnit

NATIVE = list(available_isas())
FOREIGN = [name for name in all_isas() if name not in NATIVE]
EVERY = [*NATIVE, *(pytest.param(name, marks=pytest.mark.full) for name in FOREIGN)]
"""As parameters."""
FOR_INTEGERS = [each for each, name in zip(EVERY, NATIVE + FOREIGN, strict=True) if not name.endswith("_bf16")]
"""Without those that multiply quantised weights as their parents do."""
WIDTHS = sorted({all_isas()[name].lanes: name for name in reversed(NATIVE)}.values(), key=NATIVE.index)
"""The best native ISA of each vector width. Those of one width differ only in their products by narrow weights."""
PRIMITIVES = (
    "half_to_float",
    "float_to_half",
    "in_register",
    "look_up",
    "bfloat_dot",
    "word_pairs",
    "byte_pairs",
    "byte_quads",
    "signed_quads",
    "word_quads",
    "byte_matrices",
)


def emulated(isa):
    """The ISA's lanes, tiles and layouts, with its instructions replaced by their portable definitions."""
    host = available_isas()[NATIVE[0]]
    members = {name: getattr(Isa, name) for name in PRIMITIVES}
    members |= {"name": f"{isa}-emulated", "cpu": host.cpu, "features": host.features}
    members |= {"matrix_unit": isa.matrix_unit and MatrixUnit, "obstacle": lambda _: ""}
    return type("Emulated", (type(isa),), members, listed=False)()


@cache
def device_for(name):
    isa = all_isas()[name]
    return CpuDevice(isa if name in NATIVE else emulated(isa))
