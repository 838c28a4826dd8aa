"""How user code adds an ISA."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator

from ggjit.discovery import Registration, load_plugins
from ggjit.errors import ArgumentError
from ggjit.graph.origins import blaming
from ggjit.kernels.cpu.isa import Isa, all_isas
from ggjit.kernels.cpu.isa.generic import INTEGER_DOTS, Tile
from ggjit.kernels.cpu.kernel import KernelBuilder
from ggjit.kernels.jit.values import F32, I8, I16, I32, Type, Value


def find_isa(name: str) -> type[Isa]:
    """The class of the ISA that has a name, such as "avx2". This CPU need not have it."""
    if isinstance(name, str) and name not in all_isas():
        load_plugins()
    if not isinstance(name, str) or name not in all_isas():
        raise ArgumentError(f"there is no ISA named {name!r}; the ISAs are {', '.join(all_isas())}")
    return type(all_isas()[name])


def register_isa(isa: type[Isa]) -> Registration:
    """Adds a subclass of `Isa`, or of what `find_isa` gives, to those that `cpu` and `GGJIT_ISA` choose from."""
    if not (isinstance(isa, type) and issubclass(isa, Isa)):
        raise ArgumentError(f"register_isa: expected a subclass of Isa, not {isa!r}")
    if fault := next(_faults(isa()), None):
        raise ArgumentError(f"register_isa: {isa.__name__}: {fault}")
    isa.float_tile, isa.int_tile = Tile(*isa.float_tile), Tile(*isa.int_tile)
    with blaming(f"register_isa: {isa.name}"):
        isa.digest = _digest(isa())
    Isa.known.append(isa)
    return Registration(lambda: Isa.known.remove(isa))


def _is_tile(tile: object) -> bool:
    return isinstance(tile, tuple) and len(tile) == 2 and tile[0] in range(1, 9) and tile[1] in range(1, 5)


def _faults(isa: Isa) -> Iterator[str]:
    if not (isinstance(isa.name, str) and isa.name.isidentifier() and isa.name.islower()):
        yield f"its name must be one word in lower case, not {isa.name!r}"
    if isa.name in ("all", *all_isas()):
        yield f"the name {isa.name!r} is taken"
    if not (type(isa.rank) is type(isa.registers) is int and isa.lanes in (4, 8, 16)):
        yield "rank and registers must be integers, and lanes must be 4, 8 or 16"
    if not (isinstance(isa.features, tuple) and all(isinstance(each, str) for each in (isa.cpu, *isa.features))):
        yield "cpu must be a string, and features a tuple of strings"
    if not (_is_tile(isa.float_tile) and _is_tile(isa.int_tile)):
        yield "a tile is a pair of 1 to 8 rows and 1 to 4 vectors"
    if isa.integer_dot not in INTEGER_DOTS or (isa.integer_dot == "byte_matrices" and isa.lanes != 4):
        yield f"integer_dot must be one of {', '.join(INTEGER_DOTS)}, and the last needs 4 lanes"


def _digest(isa: Isa) -> str:
    """Emits each primitive in each form that kernels use. So the hash follows edits to any helper that they call."""
    k, lanes = KernelBuilder(isa, 0, ()), isa.lanes

    def some(element: Type, count: int | None) -> Value:
        return k.parameters[4].load(element, count)

    def emit(name: str, *operands: object) -> None:
        got, want = getattr(isa, name)(*operands), getattr(Isa, name)(isa, *operands)
        if not isinstance(got, Value) or got.ir.type != want.ir.type:
            raise TypeError(f"{name} gives {got!r}, but must give {want!r}")
        k.parameters[4].store(got)

    for count in (None, *(1 << power for power in range(7))):
        emit("half_to_float", some(I16, count))
        emit("float_to_half", some(F32, count))
    ints, words, small = some(I32, lanes), some(I16, 2 * lanes), some(I8, 4 * lanes)
    for pairs, quads in ((ints, ints), (words, small)):
        emit("word_pairs", pairs, pairs)
        emit("byte_pairs", quads, quads)
        emit("byte_quads", ints, quads, quads)
        emit("signed_quads", ints, quads, quads)
    emit("bfloat_dot", some(F32, lanes), ints, ints)
    emit("word_quads", some(I16, 4 * lanes))
    emit("look_up", range(16), small)
    emit("in_register", ints)
    if lanes == 4:
        emit("byte_matrices", ints, ints, ints)
    traits = lanes, isa.registers, isa.float_tile, isa.int_tile, isa.integer_dot, isa.has_bfloat_dot, isa.matrix_unit
    return hashlib.sha256(f"{type(isa).__mro__} {traits} {k.source()}".encode()).hexdigest()[:16]
