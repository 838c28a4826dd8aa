"""Tests and changes of a float32 or a float64 through its bits, which no target's compiler can reason away."""

from __future__ import annotations

from typing import TypeVar

from ggjit.graph.dtypes import FLOAT32, INT32, INT64
from ggjit.loops.expressions import Expression

Pair = tuple[Expression, Expression]
Choice = TypeVar("Choice")


def by_width(x: Expression, single: Choice, double: Choice) -> Choice:
    """The first choice for a float32, and the second for a float64."""
    return single if x.dtype is FLOAT32 else double


def mantissa_bits(x: Expression) -> int:
    return by_width(x, 23, 52)


def exponent_bias(x: Expression) -> int:
    return by_width(x, 127, 1023)


def bits(x: Expression) -> Expression:
    return x.bitcast(by_width(x, INT32, INT64))


def magnitude(x: Expression) -> Expression:
    """The bits of |x|, which are in the order of the values."""
    return bits(x) & (1 << 8 * x.dtype.block_bytes - 1) - 1


def _infinity(x: Expression) -> int:
    return 2 * exponent_bias(x) + 1 << mantissa_bits(x)


def is_finite(x: Expression) -> Expression:
    return magnitude(x) < _infinity(x)


def is_infinite(x: Expression) -> Expression:
    return magnitude(x).equals(_infinity(x))


def is_zero(x: Expression) -> Expression:
    return magnitude(x).equals(0)


def has_sign(x: Expression) -> Expression:
    return bits(x) < 0


def is_negative(x: Expression) -> Expression:
    """Whether x is below zero, if it is not NaN."""
    return has_sign(x) & ~is_zero(x)


def with_sign(x: Expression, of: Expression) -> Expression:
    return (magnitude(x) | bits(of) & -1 << 8 * x.dtype.block_bytes - 1).bitcast(x.dtype)


def power_of_two(exponent: Expression, like: Expression) -> Expression:
    return (exponent + exponent_bias(like) << mantissa_bits(like)).bitcast(like.dtype)


def head(x: Expression, count: int) -> Expression:
    """x cut to so many leading bits. A product of heads is exact, whether or not the target has a fused one."""
    return (bits(x) & -1 << mantissa_bits(x) + 1 - count).bitcast(x.dtype)
