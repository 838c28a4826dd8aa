"""64-bit integers as pairs of words, since WGSL has none, and the loads and stores that know of them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from ggjit.graph import dtypes
from ggjit.graph.dtypes import DType
from ggjit.kernels.gpu.builder import Builder
from ggjit.kernels.gpu.ir import BOOL, F32, I32, U32
from ggjit.kernels.gpu.values import Index, Value
from ggjit.kernels.gpu.views import View, from_bits, register_type


def high_product(a: Value, b: Value) -> Value:
    """The high word of the product of two U32s."""
    a1, a0, b1, b0 = a >> 16, a & 0xFFFF, b >> 16, b & 0xFFFF
    middle = a1 * b0 + (a0 * b0 >> 16)
    return a1 * b1 + (middle >> 16) + (a0 * b1 + (middle & 0xFFFF) >> 16)


@dataclass(frozen=True, eq=False)
class Int64Pair:
    """Two U32s, with the operators that a `Value` of an integer has, but for division."""

    low: Value
    high: Value
    is_float = False

    @classmethod
    def of(cls, value: Value) -> Int64Pair:
        """A float is truncated and saturated, and NaN becomes 0."""
        if not value.is_float:
            return cls(value.to(I32).to(U32), (value.to(I32) >> 31).to(U32))
        size = value.is_nan().select(0, abs(value))
        high = (size * 2.0**-32).to(U32)
        whole = cls((size - high.to(F32) * 2.0**32).to(U32), high)
        sign = (value.bitcast(I32) >> 31).to(U32)
        return cls.select(size >= 2.0**63, cls(~sign, sign ^ 0x7FFFFFFF), cls.select(sign != 0, -whole, whole))

    @classmethod
    def select(cls, condition: Value, a: Int64Pair, b: Int64Pair) -> Int64Pair:
        return cls(condition.select(a.low, b.low), condition.select(a.high, b.high))

    def like(self, number: int) -> Int64Pair:
        return constant(self.low.builder, number)

    def __add__(self, other: Int64Pair) -> Int64Pair:
        low = self.low + other.low
        return Int64Pair(low, self.high + other.high + (low < other.low).to(U32))

    def __sub__(self, other: Int64Pair) -> Int64Pair:
        return Int64Pair(self.low - other.low, self.high - other.high - (self.low < other.low).to(U32))

    def __mul__(self, other: Int64Pair) -> Int64Pair:
        carried = high_product(self.low, other.low)
        return Int64Pair(self.low * other.low, carried + self.low * other.high + self.high * other.low)

    def __neg__(self) -> Int64Pair:
        return Int64Pair(-self.low, ~self.high + (self.low == 0).to(U32))

    def __abs__(self) -> Int64Pair:
        return Int64Pair.select(self.high.to(I32) < 0, -self, self)

    def __invert__(self) -> Int64Pair:
        return Int64Pair(~self.low, ~self.high)

    def __and__(self, other: Int64Pair) -> Int64Pair:
        return Int64Pair(self.low & other.low, self.high & other.high)

    def __or__(self, other: Int64Pair) -> Int64Pair:
        return Int64Pair(self.low | other.low, self.high | other.high)

    def __xor__(self, other: Int64Pair) -> Int64Pair:
        return Int64Pair(self.low ^ other.low, self.high ^ other.high)

    def __eq__(self, other: Int64Pair) -> Value:  # type: ignore[override]
        return (self.low == other.low) & (self.high == other.high)

    def __lt__(self, other: Int64Pair) -> Value:
        return (self.high == other.high).select(self.low < other.low, self.high.to(I32) < other.high.to(I32))

    def __le__(self, other: Int64Pair) -> Value:
        return ~(other < self)

    def __gt__(self, other: Int64Pair) -> Value:
        return other < self

    def __lshift__(self, count: int) -> Int64Pair:
        """The count is from 1 to 63; and so for `>>`, which keeps the sign."""
        if count >= 32:
            return Int64Pair(self.low.like(0), self.low << count - 32)
        return Int64Pair(self.low << count, self.high << count | self.low >> 32 - count)

    def __rshift__(self, count: int) -> Int64Pair:
        if count >= 32:
            return Int64Pair.of(self.high.to(I32) >> count - 32)
        return Int64Pair(self.low >> count | self.high << 32 - count, (self.high.to(I32) >> count).to(U32))

    def at_least(self, other: Int64Pair) -> Int64Pair:
        return Int64Pair.select(self < other, other, self)

    def at_most(self, other: Int64Pair) -> Int64Pair:
        return Int64Pair.select(other < self, other, self)

    def saturated(self) -> Value:
        """The nearest I32."""
        return from_bits([self.low, self.high], dtypes.INT64)

    def as_float(self) -> Value:
        """Rounded once: the magnitude is cut to one word, whose last bit remembers whether anything was lost."""
        size = abs(self)
        cut = (size.high.to(F32).bitcast(U32) >> 23).at_least(127) - 126
        top = size.high << 32 - cut | size.low >> 1 >> cut - 1 | (size.low << 32 - cut != 0).to(U32)
        magnitude = (size.high == 0).select(size.low.to(F32), top.to(F32) * (cut + 127 << 23).bitcast(F32))
        return (self.high.to(I32) < 0).select(-magnitude, magnitude)


Scalar: TypeAlias = Value | Int64Pair
"""A tensor's element in registers. It is `Int64Pair` if, and only if, the dtype is int64."""


def words(x: Scalar) -> list[Value]:
    return [x.low, x.high] if isinstance(x, Int64Pair) else [x]


def from_words(parts: Sequence[Value]) -> Scalar:
    return Int64Pair(*parts) if len(parts) == 2 else parts[0]


def select(condition: Value, a: Scalar, b: Scalar) -> Scalar:
    if isinstance(a, Int64Pair) and isinstance(b, Int64Pair):
        return Int64Pair.select(condition, a, b)
    assert isinstance(a, Value) and isinstance(b, Value)
    return condition.select(a, b)


def converted(x: Scalar, dtype: DType) -> Scalar:
    """Converts a value as `astype` does, but does not round to a narrow float."""
    type = register_type(dtype)
    if dtype is dtypes.INT64:
        return x if isinstance(x, Int64Pair) else Int64Pair.of(x)
    if isinstance(x, Int64Pair):
        return x.as_float() if type is F32 else (x.low | x.high).to(BOOL) if type is BOOL else x.low.to(I32)
    if x.is_float and type is I32:  # WGSL saturates at the largest float that fits
        return x.is_nan().select(0, (x >= 2.0**31).select(2**31 - 1, x.to(I32)))
    return x.to(type)


def constant(k: Builder, value: int) -> Int64Pair:
    return Int64Pair(k.constant(U32, value), k.constant(U32, value >> 32))


def load(row: View, start: Index, count: int) -> Sequence[Scalar]:
    if row.dtype is dtypes.INT64:
        return [Int64Pair(*row.at(start + index).bits()) for index in range(count)]
    return row.load(start, count)


def store(row: View, start: Index, elements: Sequence[Scalar]) -> None:
    values = [converted(element, row.dtype) for element in elements]
    if narrow := [value for value in values if isinstance(value, Value)]:
        row.store(start, narrow)
    for index, value in enumerate(values):
        if isinstance(value, Int64Pair):
            row.at(start + index).set_bits([value.low, value.high])
