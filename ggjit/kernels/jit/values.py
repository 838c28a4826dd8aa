"""Typed IR values, scalar or vector, whose Python operators emit instructions.

Python numbers and scalars stretch to the vector that they meet. Types never change unasked: use `to`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from llvmlite import ir

if TYPE_CHECKING:
    from ggjit.kernels.jit.builder import Builder

Type: TypeAlias = Any
Number: TypeAlias = "Value | float"
Index: TypeAlias = "Value | int"

BIT, I8, I16, I32, I64 = map(ir.IntType, (1, 8, 16, 32, 64))
F16, F32, F64 = ir.HalfType(), ir.FloatType(), ir.DoubleType()
POINTER, VOID = ir.PointerType(), ir.VoidType()
_FLOAT_BITS = {F16: 16, F32: 32, F64: 64}


def vector(element: Type, lanes: int | None) -> Type:
    return element if lanes is None else ir.VectorType(element, lanes)


def bit_width(element: Type) -> int:
    if not isinstance(element, ir.Type):
        raise TypeError(f"expected the type of a lane, such as F32 or I8, not {element!r}")
    return 64 if element == POINTER else _FLOAT_BITS.get(element) or int(element.width)


def suffix(type: Type) -> str:
    """How a type is spelled in the name of an intrinsic."""
    if isinstance(type, ir.VectorType):
        return f"v{type.count}{suffix(type.element)}"
    return "p0" if type == POINTER else f"{'f' if type in _FLOAT_BITS else 'i'}{bit_width(type)}"


def literal(element: Type, number: float) -> ir.Constant:
    if element in _FLOAT_BITS:
        with np.errstate(over="ignore"):
            return ir.Constant(element, float(np.dtype(f"f{bit_width(element) // 8}").type(number)))
    if number != int(number):
        raise TypeError(f"{number} is not an {element}; convert the integer with `to`")
    return ir.Constant(element, int(number))


def _operator(integer: str, floating: str = "") -> tuple[Any, Any]:
    def emit(a: Value, b: Value) -> Value:
        if a.is_float and not floating:
            raise TypeError(f"{a} has no bitwise operators; `bitcast` gives its bits as integers")
        return Value(a.builder, getattr(a.builder.ir, floating if a.is_float else integer)(a.ir, b.ir))

    return (
        lambda self, other: emit(*self.builder.alike(self, other)),
        lambda self, other: emit(*self.builder.alike(other, self)),
    )


def _comparison(symbol: str) -> Callable[[Value, Number], Value]:
    def compare(self: Value, other: Number) -> Value:
        a, b = self.builder.alike(self, other)
        emit = self.builder.ir
        if a.is_float:  # as in IEEE 754, only != holds for NaN
            method = emit.fcmp_unordered if symbol == "!=" else emit.fcmp_ordered
        else:
            method = emit.icmp_unsigned if a.element == BIT else emit.icmp_signed
        return Value(self.builder, method(symbol, a.ir, b.ir))

    return compare


_BinaryMethod: TypeAlias = "Callable[[Value, Number], Value]"


class Value:
    def __init__(self, builder: Builder, value: ir.Value) -> None:
        self.builder, self.ir = builder, value
        is_vector = isinstance(value.type, ir.VectorType)
        self.element: Type = value.type.element if is_vector else value.type
        self.lanes: int | None = value.type.count if is_vector else None
        self.is_float = self.element in _FLOAT_BITS

    __add__: _BinaryMethod
    __radd__: _BinaryMethod
    __sub__: _BinaryMethod
    __rsub__: _BinaryMethod
    __mul__: _BinaryMethod
    __rmul__: _BinaryMethod
    __truediv__: _BinaryMethod
    __rtruediv__: _BinaryMethod
    __and__: _BinaryMethod
    __or__: _BinaryMethod
    __xor__: _BinaryMethod
    __lshift__: _BinaryMethod
    __rshift__: _BinaryMethod
    __add__, __radd__ = _operator("add", "fadd")
    __sub__, __rsub__ = _operator("sub", "fsub")
    __mul__, __rmul__ = _operator("mul", "fmul")
    __truediv__, __rtruediv__ = _operator("sdiv", "fdiv")  # on integers, this truncates
    __and__, __rand__ = _operator("and_")
    __or__, __ror__ = _operator("or_")
    __xor__, __rxor__ = _operator("xor")
    __lshift__, __rlshift__ = _operator("shl")
    __rshift__, __rrshift__ = _operator("lshr")  # fills with zeros
    __lt__, __le__ = _comparison("<"), _comparison("<=")
    __gt__, __ge__ = _comparison(">"), _comparison(">=")
    __eq__, __ne__ = _comparison("=="), _comparison("!=")  # type: ignore[assignment]

    def __bool__(self) -> bool:
        raise TypeError("an IR value is not known while code is generated; use `when` or `select`")

    def __repr__(self) -> str:
        return f"<{self.lanes} × {self.element}>" if self.lanes else f"<{self.element}>"

    def __neg__(self) -> Value:
        return self._new(self.builder.ir.fneg(self.ir)) if self.is_float else 0 - self

    def __invert__(self) -> Value:
        return self ^ (1 if self.element == BIT else -1)

    def __abs__(self) -> Value:
        return self.intrinsic("fabs") if self.is_float else (self < 0).select(-self, self)

    def __floordiv__(self, other: Index) -> Value:
        """Rounds down, as Python does. The divisor must not be 0."""
        quotient = self / other
        rest = self - quotient * other
        return quotient - ((rest != 0) & ((rest ^ other) < 0)).to(self.element)

    def __rfloordiv__(self, other: int) -> Value:
        return self.like(other) // self

    def __mod__(self, other: Index) -> Value:
        return self - self // other * other

    def __divmod__(self, other: Index) -> tuple[Value, Value]:
        """Divides indices. Neither operand may be negative."""
        a, b = self.builder.alike(self, other)
        return self._new(self.builder.ir.udiv(a.ir, b.ir)), self._new(self.builder.ir.urem(a.ir, b.ir))

    def _new(self, value: ir.Value) -> Value:
        return Value(self.builder, value)

    def like(self, number: float) -> Value:
        return self.builder.constant(self.element, number, self.lanes)

    def intrinsic(self, name: str, *others: Number) -> Value:
        """An LLVM intrinsic whose operands and result all have one type."""
        operands = self.builder.alike(self, *others)
        type = operands[0].ir.type
        return self.builder.call(f"llvm.{name}.{suffix(type)}", type, *operands)

    def pinned(self, registers: str) -> Value:
        """The same value, passed through empty assembly. `registers` is the target's letter for their class."""
        signature = ir.FunctionType(self.ir.type, [self.ir.type])
        return self._new(self.builder.ir.asm(signature, "", f"={registers},0", [self.ir], side_effect=True))

    def fma(self, factor: Number, addend: Number) -> Value:
        """self · factor + addend, in one instruction where there is one."""
        return self.intrinsic("fmuladd", factor, addend)

    def select(self, if_true: Number, if_false: Number) -> Value:
        if not isinstance(if_true, Value) and not isinstance(if_false, Value):
            if_true = self.builder.constant(I64, if_true)
        a, b = (value.splat(self.lanes) for value in self.builder.alike(if_true, if_false))
        return self._new(self.builder.ir.select(self.ir, a.ir, b.ir))

    def at_least(self, bound: Number) -> Value:
        """A NaN in `self` stays, and one in `bound` is ignored."""
        return (self < bound).select(bound, self)

    def at_most(self, bound: Number) -> Value:
        return (self > bound).select(bound, self)

    def compared_unsigned(self, symbol: str, other: Number) -> Value:
        a, b = self.builder.alike(self, other)
        return self._new(self.builder.ir.icmp_unsigned(symbol, a.ir, b.ir))

    def shifted_with_sign(self, count: Index) -> Value:
        """Shifts right, and fills with the sign bit."""
        a, b = self.builder.alike(self, count)
        return self._new(self.builder.ir.ashr(a.ir, b.ir))

    def is_nan(self) -> Value:
        return self != self

    def is_finite(self) -> Value:
        return abs(self) < math.inf

    def to(self, element: Type, *, unsigned: bool = False) -> Value:
        """Converts each lane. A float that does not fit in the integer type gives an undefined value.

        `unsigned` speaks of the integer that is converted, or that a float becomes.
        """
        if element == self.element:
            return self
        if element == BIT:
            return self != 0
        unsigned = unsigned or self.element == BIT
        narrows = bit_width(element) < bit_width(self.element)
        if self.is_float and element in _FLOAT_BITS:
            method = "fptrunc" if narrows else "fpext"
        elif self.is_float:
            method = "fptoui" if unsigned else "fptosi"
        elif element in _FLOAT_BITS:
            method = "uitofp" if unsigned else "sitofp"
        else:
            method = "trunc" if narrows else "zext" if unsigned else "sext"
        return self._new(getattr(self.builder.ir, method)(self.ir, vector(element, self.lanes)))

    def bitcast(self, element: Type) -> Value:
        """The same bits, as lanes of another type."""
        if self.lanes is None and bit_width(element) == bit_width(self.element):
            return self._new(self.builder.ir.bitcast(self.ir, element))
        lanes = (self.lanes or 1) * bit_width(self.element) // bit_width(element)
        return self._new(self.builder.ir.bitcast(self.ir, vector(element, lanes)))

    def splat(self, lanes: int | None) -> Value:
        """A scalar in every lane. A vector stays as it is."""
        if lanes is None or self.lanes is not None:
            return self
        empty = ir.Constant(vector(self.element, lanes), ir.Undefined)
        first = self._new(self.builder.ir.insert_element(empty, self.ir, I32(0)))
        return first if lanes == 1 else first.shuffle([0] * lanes)

    def shuffle(self, order: Iterable[int], other: Value | None = None) -> Value:
        """Picks lanes by number; those of `other` are numbered after this vector's."""
        picks = [I32(lane) for lane in order]
        if len(picks) < 2:  # on which LLVM 22 can end the process
            raise ValueError("a shuffle or a slice gives at least two lanes; take one as a scalar")
        mask = ir.Constant(vector(I32, len(picks)), picks)
        return self._new(self.builder.ir.shuffle_vector(self.ir, (self if other is None else other).ir, mask))

    def concat(self, other: Value) -> Value:
        return self.shuffle(range(2 * (self.lanes or 1)), other)

    def __getitem__(self, lanes: int | slice) -> Value:
        if isinstance(lanes, slice):
            return self.shuffle(range(self.lanes or 1)[lanes])
        return self._new(self.builder.ir.extract_element(self.ir, I32(range(self.lanes or 1)[lanes])))

    def halves(self) -> tuple[Value, Value]:
        """Splits a vector into its two halves. A vector of two lanes gives scalars."""
        half, rest = divmod(self.lanes or 1, 2)
        if rest:
            raise ValueError(f"{self} has no halves, and only a power of two of lanes can be reduced")
        return (self[0], self[1]) if half == 1 else (self[:half], self[half:])

    def fold(self, combine: Callable[[Value, Value], Value]) -> Value:
        """Combines all lanes into a scalar, as a tree. The lane count is a power of two."""
        value = self[0] if self.lanes == 1 else self
        while value.lanes:
            value = combine(*value.halves())
        return value

    def total(self) -> Value:
        return self.fold(lambda a, b: a + b)

    def max(self) -> Value:
        """The greatest lane, or a NaN if there is one."""
        return self.fold(lambda a, b: b.is_nan().select(b, a.at_least(b)))

    def min(self) -> Value:
        return self.fold(lambda a, b: b.is_nan().select(b, a.at_most(b)))

    def any(self) -> Value:
        return self if self.lanes is None else self.bitcast(ir.IntType(self.lanes))[0] != 0

    def offset(self, count: Index, element: Type = I8) -> Value:
        """Moves a pointer on by `count` elements. A vector of counts gives a vector of pointers."""
        steps = self.builder.index(count)
        address = self.builder.ir.gep(self.ir, [steps.ir], source_etype=element)
        address.type = vector(POINTER, steps.lanes)
        return self._new(address)

    def load(self, element: Type, lanes: int | None = None, mask: Value | None = None) -> Value:
        """Loads from a pointer, or a vector of them. Lanes outside `mask` are not read, and give zero."""
        type = vector(element, lanes)
        if mask is None and self.lanes is None:
            return self._new(self.builder.ir.load(self.ir, typ=type, align=1))
        name = f"llvm.masked.{'gather' if self.lanes else 'load'}.{suffix(type)}.{suffix(self.ir.type)}"
        return self.builder.call(name, type, self, self._mask(mask), self.builder.constant(element, 0, lanes))

    def store(self, value: Value, mask: Value | None = None) -> None:
        if mask is None and self.lanes is None:
            self.builder.ir.store(value.ir, self.ir, align=1)
            return
        name = f"llvm.masked.{'scatter' if self.lanes else 'store'}"
        name += f".{suffix(value.ir.type)}.{suffix(self.ir.type)}"
        self.builder.call(name, VOID, value, self, self._mask(mask))

    def _mask(self, mask: Value | None) -> Value:
        return self.builder.constant(BIT, 1, self.lanes) if mask is None else mask


def picked(vectors: Sequence[Value], picks: Sequence[tuple[int, int]]) -> Value:
    """A vector of the given (vector, lane) pairs, as long as each of the vectors, by a shuffle for each source."""
    first, *others = dict.fromkeys(source for source, _ in picks)
    result = vectors[first].shuffle(lane if source == first else 0 for source, lane in picks)
    for other in others:
        order = (len(picks) + lane if source == other else n for n, (source, lane) in enumerate(picks))
        result = result.shuffle(order, vectors[other])
    return result


def totals(vectors: Sequence[Value]) -> Value:
    """The total of each of n vectors of n lanes, as one vector: cheaper than n calls of `total`."""
    lanes = len(vectors)
    while len(vectors) > 1:
        # Shuffles within 128 bits are the cheap ones: add neighbouring lanes there first, then groups of four.
        block, width = (4, 1) if 4 * len(vectors) > lanes else (lanes, 4)
        evens = [
            source + start + lane
            for start in range(0, lanes, block)
            for source in (0, lanes)
            for lane in range(block)
            if lane // width % 2 == 0
        ]
        odds = [lane + width for lane in evens]
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        vectors = [a.shuffle(evens, b) + a.shuffle(odds, b) for a, b in pairs]
    return vectors[0]
