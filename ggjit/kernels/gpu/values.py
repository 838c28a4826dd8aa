"""A thread's values, whose operators record instructions, and the variables and arrays that hold them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from ggjit.kernels.gpu.ir import BOOL, I32, U32, Cell, Immediate, InstructionOperand, Memory, Type

if TYPE_CHECKING:
    from ggjit.kernels.gpu.builder import Builder

Number: TypeAlias = "Value | float"
Index: TypeAlias = "Value | int"

_ANY_ALIGNMENT = 1 << 30  # that of zero


def alignment(index: Index) -> int:
    """The largest power of two that is known to divide an integer."""
    return index.alignment if isinstance(index, Value) else index & -index or _ANY_ALIGNMENT


def _operator(op: str, result: Type | None = None) -> Callable[[Value, Any], Value]:
    return lambda a, b: a.builder.apply(op, *a.builder.alike(a, b), type=result)


def _reflected(method: Callable[[Value, Any], Value]) -> Callable[[Value, float], Value]:
    return lambda b, a: method(b.like(a), b)


class Value:
    """A scalar. Python numbers take the type of the value that they meet; two values must have one type.

    An integer carries what is known of it, so that loads widen and divisions simplify by themselves.
    """

    def __init__(self, builder: Builder, ir: InstructionOperand) -> None:
        self.builder, self.ir, self.type = builder, ir, ir.type
        self.literal = int(ir.value) if isinstance(ir, Immediate) and ir.type in (I32, U32) else None
        self.alignment: int = 1 if self.literal is None else alignment(self.literal)
        self.is_natural = self.type is U32 or (self.literal is not None and self.literal >= 0)

    def known(self, *, multiple_of: int = 1, natural: bool = False) -> Value:
        """The same value, with the promise that it is a multiple of a number, or not negative."""
        value = Value(self.builder, self.ir)
        if not self.type.is_float:
            value.alignment = min(max(self.alignment, alignment(multiple_of)), _ANY_ALIGNMENT)
            value.is_natural = self.is_natural or natural
        return value

    @property
    def is_float(self) -> bool:
        return self.type.is_float

    def like(self, number: float) -> Value:
        return self.builder.constant(self.type, number)

    def __add__(self, other: Number) -> Value:
        a, b = self.builder.alike(self, other)
        if 0 in (a.literal, b.literal):
            return b if a.literal == 0 else a
        total = self.builder.apply("add", a, b)
        return total.known(multiple_of=min(a.alignment, b.alignment), natural=a.is_natural and b.is_natural)

    def __sub__(self, other: Number) -> Value:
        a, b = self.builder.alike(self, other)
        return a if b.literal == 0 else self.builder.apply("sub", a, b).known(multiple_of=min(a.alignment, b.alignment))

    def __mul__(self, other: Number) -> Value:
        a, b = self.builder.alike(self, other)
        if a.literal == 0 or b.literal == 1:
            return a
        if b.literal == 0 or a.literal == 1:
            return b
        product = self.builder.apply("mul", a, b)
        return product.known(multiple_of=a.alignment * b.alignment, natural=a.is_natural and b.is_natural)

    def __divmod__(self, other: Index) -> tuple[Value, Value]:
        return self // other, self % other

    def __floordiv__(self, other: Index) -> Value:
        """Divides and rounds down, as Python does. The divisor must be positive."""
        a, b = self.builder.alike(self, other)
        if b.literal is not None and b.literal.bit_count() == 1:
            return a >> b.literal.bit_length() - 1
        if a.is_natural:
            return self.builder.apply("div", a.to(U32), b.to(U32)).to(a.type).known(natural=True)
        sign = a >> 31
        return (a ^ sign).known(natural=True) // b ^ sign

    def __mod__(self, other: Index) -> Value:
        a, b = self.builder.alike(self, other)
        if b.literal is not None and b.literal.bit_count() == 1:
            return a & b.literal - 1
        return (a - a // b * b).known(natural=True)

    def __lshift__(self, count: Index) -> Value:
        return self._shifted("shl", count).known(multiple_of=self.alignment << (count if isinstance(count, int) else 0))

    def __rshift__(self, count: Index) -> Value:
        multiple = max(1, self.alignment >> count) if isinstance(count, int) else 1
        return self._shifted("shr", count).known(multiple_of=multiple, natural=self.is_natural)

    def _shifted(self, op: str, count: Index) -> Value:
        by = self.builder.constant(U32, count) if isinstance(count, int) else count.to(U32)
        return self if 0 in (self.literal, by.literal) else self.builder.apply(op, self, by)

    def __and__(self, other: Number) -> Value:
        a, b = self.builder.alike(self, other)
        if b.literal is not None and 0 <= b.literal < a.alignment:
            return self.builder.constant(a.type, 0)
        both = self.builder.apply("and", a, b)
        return both.known(multiple_of=max(a.alignment, b.alignment), natural=a.is_natural or b.is_natural)

    __truediv__, __or__, __xor__ = _operator("div"), _operator("or"), _operator("xor")
    __lt__, __le__ = _operator("lt", BOOL), _operator("le", BOOL)
    __gt__, __ge__ = _operator("gt", BOOL), _operator("ge", BOOL)
    __eq__, __ne__ = _operator("eq", BOOL), _operator("ne", BOOL)  # type: ignore[assignment]
    __radd__, __rsub__, __rmul__ = _reflected(__add__), _reflected(__sub__), _reflected(__mul__)
    __rtruediv__, __rfloordiv__, __rmod__ = _reflected(__truediv__), _reflected(__floordiv__), _reflected(__mod__)
    __rand__, __ror__, __rxor__ = _reflected(__and__), _reflected(__or__), _reflected(__xor__)
    __rlshift__, __rrshift__ = _reflected(__lshift__), _reflected(__rshift__)

    def __neg__(self) -> Value:
        return self.apply("neg") if self.is_float else 0 - self

    def __abs__(self) -> Value:
        return self.apply("abs")

    def __invert__(self) -> Value:
        return self.apply("not")

    def __bool__(self) -> bool:
        raise TypeError("a kernel's value is not known while it is generated; use `when` or `select`")

    def apply(self, op: str, type: Type | None = None) -> Value:
        """An op of one operand, such as "sqrt"; see `ir`."""
        return self.builder.apply(op, self, type=type)

    def at_least(self, other: Number) -> Value:
        """The larger of two values. If one is NaN, either may be the result, as in `at_most`."""
        a, b = self.builder.alike(self, other)
        most = self.builder.apply("max", a, b)
        return most.known(multiple_of=min(a.alignment, b.alignment), natural=a.is_natural or b.is_natural)

    def at_most(self, other: Number) -> Value:
        a, b = self.builder.alike(self, other)
        least = self.builder.apply("min", a, b)
        return least.known(multiple_of=min(a.alignment, b.alignment), natural=a.is_natural and b.is_natural)

    def fma(self, factor: Number, addend: Number) -> Value:
        return self.builder.apply("fma", *self.builder.alike(self, factor, addend))

    def select(self, if_true: Number, if_false: Number) -> Value:
        a, b = self.builder.alike(if_true, if_false)
        chosen = self.builder.apply("select", self, a, b, type=a.type)
        return chosen.known(multiple_of=min(a.alignment, b.alignment), natural=a.is_natural and b.is_natural)

    def is_nan(self) -> Value:
        """Tests the bits for NaN, because a shader compiler may take `x != x` to be false."""
        return self.bitcast(U32) & 0x7FFFFFFF > 0x7F800000

    def to(self, type: Type) -> Value:
        """The same number in another type."""
        if type is self.type:
            return self
        if type is BOOL:
            return self.bitcast(U32) << 1 != 0 if self.is_float else self != 0
        if self.type is BOOL:
            return self.select(self.builder.constant(type, 1), 0)
        if self.literal is not None:
            return self.builder.constant(type, self.literal)
        if self.is_float or type.is_float:
            return self.apply("convert", type)
        return self.bitcast(type).known(multiple_of=self.alignment)

    def bitcast(self, type: Type) -> Value:
        return self if type is self.type else self.apply("bitcast", type)

    def signed_field(self, start: Index, bits: int) -> Value:
        """The I32 that some of a word's bits spell."""
        return (self << 32 - bits - start).to(I32) >> 32 - bits

    def dot4(self, other: Value, addend: Index = 0) -> Value:
        """Adds the products of two words' signed bytes. The target must have `int8_dot`."""
        return self.builder.apply("dot4", self, other, self.builder.index(addend), type=I32)


class Variable:
    """A value that loops and branches can change."""

    def __init__(self, cell: Cell, initial: Value) -> None:
        self._builder, self._cell = initial.builder, cell
        self.value = initial

    @property
    def value(self) -> Value:
        return self._builder.emit("get", [self._cell.type], detail=self._cell)[0]

    @value.setter
    def value(self, value: Number) -> None:
        self._builder.emit("set", [], self._builder.typed(self._cell.type, value), detail=self._cell)


class DeviceArray:
    """Memory, by element. A run of elements moves in the widest pieces that its index's alignment allows."""

    def __init__(self, builder: Builder, memory: Memory, read_only: bool = False) -> None:
        self.builder, self.memory, self._read_only = builder, memory, read_only

    def _pieces(self, index: Index, count: int) -> list[tuple[Value, slice]]:
        pieces, done = [], 0
        while done < count:
            width = min(alignment(index), alignment(done), 4, 1 << (count - done).bit_length() - 1)
            pieces.append((self.builder.index(index + done), slice(done, done + width)))
            done += width
        return pieces

    def load(self, index: Index, count: int) -> list[Value]:
        values: list[Value] = []
        for start, piece in self._pieces(index, count):
            types = [self.memory.type] * (piece.stop - piece.start)
            values += self.builder.emit("load", types, start, detail=self.memory, pure=self._read_only)
        return values

    def store(self, index: Index, values: Sequence[Number]) -> None:
        typed = [self.builder.typed(self.memory.type, value) for value in values]
        for start, piece in self._pieces(index, len(typed)):
            self.builder.emit("store", [], start, *typed[piece], detail=self.memory)

    def store_narrow(self, index: Index, value: Value, bits: int) -> None:
        """Writes the low 8 or 16 bits of a word into global memory, which the index counts in such units."""
        self.builder.emit(f"store{bits}", [], self.builder.index(index), value, detail=self.memory)

    def atomic_max(self, index: Index, value: Number) -> Value:
        operands = self.builder.index(index), self.builder.typed(U32, value)
        return self.builder.emit("atomic_max", [U32], *operands, detail=self.memory)[0]

    def __getitem__(self, index: Index) -> Value:
        return self.load(index, 1)[0]

    def __setitem__(self, index: Index, value: Number) -> None:
        self.store(index, [value])
