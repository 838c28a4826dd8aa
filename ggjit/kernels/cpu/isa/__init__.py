"""Instruction sets, a file to each. One gives lanes, tile shapes and a few primitives; generators do the rest."""

from __future__ import annotations

from ggjit import settings
from ggjit.discovery import load_package, load_plugins
from ggjit.errors import DeviceError
from ggjit.kernels.cpu.isa.generic import Isa

__all__ = ["Isa", "all_isas", "available_isas", "select_isa"]


def all_isas() -> dict[str, Isa]:
    """By name, best first."""
    load_package(__name__)
    return {isa.name: isa for isa in sorted((cls() for cls in Isa.known), key=lambda isa: -isa.rank)}


def available_isas() -> dict[str, Isa]:
    return {name: isa for name, isa in all_isas().items() if not isa.obstacle()}


def select_isa() -> Isa:
    """The one that GGJIT_ISA names, or else the best that this CPU has."""
    load_plugins()
    available, name = available_isas(), settings.isa()
    if name is None:
        return next(iter(available.values()))
    if name not in available:
        known = all_isas().get(name)
        cause = known.obstacle() if known else "there is no such ISA"
        raise DeviceError(f"GGJIT_ISA={name!r}: {cause}; the choices here are {', '.join(available)}")
    return available[name]
