"""The portable instruction set, which every other one refines.

Each primitive is defined here in plain IR, for any number of lanes. That is its meaning: an ISA overrides it
with one instruction, and `emulation.py` runs an ISA's layouts and tiles on these definitions instead.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import ClassVar, NamedTuple

from ggjit.kernels.cpu import halves
from ggjit.kernels.cpu.dots import Dot, LonePairDot, PairDot, QuadDot, WordDot
from ggjit.kernels.cpu.matrices import MatrixUnit
from ggjit.kernels.cpu.signed_dots import LaneDot, MatrixDot, WideningDot
from ggjit.kernels.jit import llvm
from ggjit.kernels.jit.values import I8, I16, I32, Value

INTEGER_DOTS: dict[str, Callable[[int], Dot]] = {
    "word_pairs": lambda bits: WordDot(),
    "byte_pairs": lambda bits: PairDot(bits) if bits <= 6 else WordDot(),
    "byte_quads": lambda bits: QuadDot(),
    "word_quads": WideningDot,
    "signed_quads": LaneDot,
    "byte_matrices": MatrixDot,
}
"""By the primitive that it is built on, the way to multiply weight codes of so many bits."""
PRIMITIVES = (*INTEGER_DOTS, "bfloat_dot", "half_to_float", "float_to_half", "in_register", "look_up")


class Tile(NamedTuple):
    """A block of results that stays in registers. It has at most eight rows."""

    rows: int
    vectors: int


class Isa:
    known: ClassVar[list[type[Isa]]] = []

    name = "generic"
    architecture = ""
    """As `llvm.host_architecture` names it; empty if any will do."""
    rank = 0
    """Of the ISAs that a CPU has, the highest is used."""
    lanes = 4
    """The 32-bit lanes in a register."""
    registers = 16
    cpu = ""
    features: tuple[str, ...] = ()
    """LLVM's names for the processor to tune for, and for the features that the code may use."""
    float_tile = Tile(4, 2)
    int_tile = Tile(4, 2)
    integer_dot = "word_pairs"
    """The primitive that products by quantised weights use."""
    has_bfloat_dot = False
    """Whether `bfloat_dot` is one instruction, and so is used for bfloat16 weights."""
    matrix_unit: type[MatrixUnit] | None = None
    is_emulated = False
    digest = ""
    """For a user's ISA, a hash of what it adds to generated code."""

    def __init_subclass__(cls) -> None:
        if cls.__module__.startswith(f"{__package__}."):
            Isa.known.append(cls)

    def __str__(self) -> str:
        return self.name + " (emulated)" * self.is_emulated

    def __repr__(self) -> str:
        """It is part of the keys to the code cache."""
        return f"{self} {self.digest}".rstrip()

    def __eq__(self, other: object) -> bool:
        return type(self) is type(other)

    def __hash__(self) -> int:
        return hash(type(self))

    @property
    def machine(self) -> llvm.Machine:
        return llvm.Machine(self.cpu, self.features, is_isolated=bool(self.digest))

    def obstacle(self) -> str:
        """Why this CPU cannot run the ISA's code; empty if it can."""
        if self.architecture not in ("", host := llvm.host_architecture()):
            return f"it is for {self.architecture} processors, and this one is {host}"
        missing = [feature for feature in self.features if feature not in llvm.host_features()]
        return f"this CPU lacks {', '.join(missing)}" if missing else ""

    def dot(self, bits: int) -> Dot:
        """The best way to multiply weight codes of so many bits."""
        return INTEGER_DOTS[self.integer_dot](bits)

    def coarser_dot(self, dot: Dot) -> Dot | None:
        """A way that takes fewer instructions than `dot` on many rows, but more work to round the activations."""
        is_slow = self.integer_dot == "byte_pairs" and dot == WordDot()
        return LonePairDot() if is_slow else None  # on Zen 3, a prompt gains 18%, and decoding would lose 9%

    def half_to_float(self, bits: Value) -> Value:
        return halves.half_to_float(bits)

    def float_to_half(self, value: Value) -> Value:
        return halves.float_to_half(value)

    def in_register(self, value: Value) -> Value:
        """The same vector, hidden from the optimiser so that it does not regroup a chain of sums."""
        return value

    def look_up(self, table: Sequence[int], indices: Value) -> Value:
        """In each byte, one of the table's 16 bytes."""
        choices = [indices.like(entry) for entry in table]
        for bit in (1, 2, 4, 8):
            choices = list(map(((indices & bit) != 0).select, choices[1::2], choices[0::2]))
        return choices[0]

    def bfloat_dot(self, total: Value, a: Value, b: Value) -> Value:
        """In each 32-bit lane, the float32 `total` plus the dot product of two pairs of bfloat16."""
        return halves.bfloat_dot(total, a, b)

    def word_pairs(self, a: Value, b: Value) -> Value:
        """In each 32-bit lane, the dot product of two pairs of int16."""
        products = a.bitcast(I16).to(I32) * b.bitcast(I16).to(I32)
        return products[0::2] + products[1::2]

    def byte_pairs(self, unsigned: Value, signed: Value) -> Value:
        """In each 16-bit lane, the dot product of two pairs of bytes, saturated."""
        products = unsigned.bitcast(I8).to(I32, unsigned=True) * signed.bitcast(I8).to(I32)
        return (products[0::2] + products[1::2]).at_least(-(2**15)).at_most(2**15 - 1).to(I16)

    def byte_quads(self, total: Value, unsigned: Value, signed: Value) -> Value:
        """In each 32-bit lane, `total` plus the dot product of two sets of four bytes."""
        products = unsigned.bitcast(I8).to(I32, unsigned=True) * signed.bitcast(I8).to(I32)
        return total + _sums_of_four(products)

    def signed_quads(self, total: Value, a: Value, b: Value) -> Value:
        """The same, where both sets are signed."""
        return total + _sums_of_four(a.bitcast(I8).to(I32) * b.bitcast(I8).to(I32))

    def word_quads(self, words: Value) -> Value:
        """The int32 sum of each four int16."""
        return _sums_of_four(words.to(I32))

    def byte_matrices(self, total: Value, a: Value, b: Value) -> Value:
        """For four lanes: the 2 × 2 `total` plus a · bᵀ, where each is two rows of eight signed bytes."""
        for word in range(2):
            rows = a.shuffle([word, word, word + 2, word + 2])
            total = self.signed_quads(total, rows, b.shuffle([word, word + 2] * 2))
        return total


def _sums_of_four(terms: Value) -> Value:
    return terms[0::4] + terms[1::4] + terms[2::4] + terms[3::4]


Isa.known.append(Isa)
