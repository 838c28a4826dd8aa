"""What a GPU kernel is once its generator has run: a tree of instructions on scalars, for an emitter to walk.

Each value is assigned once, and is visible to the end of the body that holds its instruction.

    Op                                      Operands                Meaning
    add sub mul div neg min max abs fma     numbers                 integers wrap; `div` of integers truncates
    and or xor not                          integers or BOOL
    shl shr                                 integer, U32            `shr` of an I32 keeps the sign
    eq ne lt le gt ge                       numbers                 of floats, `ne` is the negation of `eq`
    select                                  BOOL, if true, if false
    copy bitcast convert                    a value                 floats become integers by truncating, saturated
    sqrt rsqrt exp2                         F32                     as accurate as the hardware makes them
    floor round                             F32                     `round` takes ties to even
    from_half                               U32                     the F32 of the float16 in its low bits
    to_half                                 F32                     the bits of the nearest float16, ties to even
    dot4                                    U32, U32, I32           adds the products of four signed bytes
    shuffle_xor                             value, U32              the value in the thread whose lane differs so
    thread group                                                    its place in the workgroup; the group's number
    barrier                                                         orders the workgroup's use of shared memory
    load                                    index                   1, 2 or 4 elements of the Memory in `detail`
    store                                   index, values           likewise; the index is a multiple of their count
    store8 store16                          index, U32              the index counts bytes, or halves of words
    atomic_max                              index, U32              gives the old word
    get set                                 nothing; a value        of the Cell in `detail`
    if loop break return                    `if`: BOOL              `if` and `loop` have a body

An emitter may know more ops than these, for the kernels of its own target.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, Literal, TypeAlias


class Type(Enum):
    BOOL = "bool"
    I32 = "i32"
    U32 = "u32"
    F32 = "f32"
    F16 = "f16"
    """Only to be stored and converted, and only on a target that has `f16`."""

    @property
    def is_float(self) -> bool:
        return self in (Type.F32, Type.F16)

    @property
    def bytes(self) -> int:
        return 2 if self is Type.F16 else 4


BOOL, I32, U32, F32, F16 = Type.BOOL, Type.I32, Type.U32, Type.F32, Type.F16


@dataclass(frozen=True, slots=True)
class Register:
    """A value that an instruction computes. As a tuple, it would equal the `Immediate` that has its number."""

    type: Type
    number: int


@dataclass(frozen=True, slots=True)
class Immediate:
    type: Type
    value: float


InstructionOperand: TypeAlias = Register | Immediate
Space: TypeAlias = Literal["global", "sizes", "status", "shared", "table"]


@dataclass(eq=False)
class Cell:
    """A variable of one thread. It is set before it is read."""

    type: Type
    number: int


@dataclass(eq=False)
class Memory:
    """An array that starts on a multiple of 16 bytes.

    Global memory is the words of the launch's window number `number`. `sizes` holds the live values of the launch's
    Dims, and `status` the first bad index. Shared memory starts with nothing in particular.
    """

    space: Space
    number: int
    type: Type
    length: int
    contents: tuple[float, ...] = ()
    """A table's."""


@dataclass(eq=False)
class Instruction:
    op: str
    operands: tuple[InstructionOperand, ...] = ()
    results: tuple[Register, ...] = ()
    detail: Any = None
    body: list[Instruction] = field(default_factory=list)


def walk(body: Sequence[Instruction]) -> Iterator[Instruction]:
    for instruction in body:
        yield instruction
        yield from walk(instruction.body)


@dataclass
class KernelProgram:
    name: str
    threads: int
    body: list[Instruction]

    @property
    def memories(self) -> list[Memory]:
        """The memories that the program uses."""
        return list(dict.fromkeys(each.detail for each in walk(self.body) if isinstance(each.detail, Memory)))

    @property
    def cells(self) -> list[Cell]:
        return list(dict.fromkeys(each.detail for each in walk(self.body) if isinstance(each.detail, Cell)))

    @property
    def shared_bytes(self) -> int:
        return sum(memory.length * memory.type.bytes for memory in self.memories if memory.space == "shared")
