"""The names that a generator of CPU kernels imports, and those for adding an ISA. Its `k` brings the rest."""

from ggjit.kernels.cpu.custom_isas import find_isa, register_isa
from ggjit.kernels.cpu.isa import Isa
from ggjit.kernels.cpu.memory import Lanes
from ggjit.kernels.jit.values import BIT, F32, F64, I8, I16, I32, I64

__all__ = ["BIT", "F32", "F64", "I8", "I16", "I32", "I64", "Isa", "Lanes", "find_isa", "register_isa"]
