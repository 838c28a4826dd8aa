"""Runs the code of an ISA that this CPU lacks, through the portable definitions of its instructions."""

from __future__ import annotations

from functools import cache

from ggjit.kernels.cpu.isa import Isa, available_isas
from ggjit.kernels.cpu.isa.generic import PRIMITIVES
from ggjit.kernels.cpu.matrices import MatrixUnit


@cache
def emulated(isa: Isa) -> Isa:
    """The ISA's lanes, tiles and layouts, compiled for this CPU."""
    if isa.is_emulated:
        return isa
    members = {name: getattr(Isa, name) for name in PRIMITIVES}
    members |= {"is_emulated": True, "machine": next(iter(available_isas().values())).machine}
    members |= {"matrix_unit": isa.matrix_unit and MatrixUnit, "obstacle": lambda _: ""}
    made: Isa = type("Emulated", (type(isa),), members)()
    return made
