"""Converts between float32 and the 16-bit floats in integer arithmetic, and handles pairs of bfloat16."""

from __future__ import annotations

from llvmlite import ir

from ggjit.kernels.jit.values import F32, I16, I32, Value

_INFINITY = 0x7F800000
_REBIAS = (127 - 15) << 23

BFLOAT_NUDGE = 1 + 0.72 * 2**-8
"""One plus the mean of half a bfloat16's last place. Cutting a value short after this factor all but rounds it to
nearest. A bfloat16, an infinity and a NaN stay as they are."""


class _BfloatType(ir.Type):  # type: ignore[misc]
    """LLVM's type, which llvmlite lacks. It serves only to pass bits to an intrinsic."""

    width = 16

    def __repr__(self) -> str:
        return "bfloat"

    _to_string = __repr__


BF16 = _BfloatType()


def bfloat_to_float(bits: Value) -> Value:
    return (bits.to(I32, unsigned=True) << 16).bitcast(F32)


def float_to_bfloat(value: Value) -> Value:
    bits = value.bitcast(I32)
    rounded = bits + 0x7FFF + ((bits >> 16) & 1)
    return (value.is_nan().select(bits | 0x400000, rounded) >> 16).to(I16)


def split_pairs(pairs: Value) -> tuple[Value, Value]:
    """The first and the second of the two bfloat16 in each 32-bit lane."""
    return (pairs << 16).bitcast(F32), (pairs & -0x10000).bitcast(F32)


def join_pairs(first: Value, second: Value) -> Value:
    """Cuts two vectors of float32 down to bfloat16, and gives those as a pair in each 32-bit lane."""
    return first.bitcast(I32) >> 16 | second.bitcast(I32) & -0x10000


def bfloat_dot(total: Value, a: Value, b: Value) -> Value:
    for x, y in zip(split_pairs(a), split_pairs(b), strict=True):
        total = x.fma(y, total)
    return total


def half_to_float(bits: Value) -> Value:
    wide = bits.to(I32, unsigned=True)
    magnitude = wide & 0x7FFF
    normal = (magnitude << 13) + (magnitude >= 0x7C00).select(wide.like(2 * _REBIAS), _REBIAS)
    subnormal = (magnitude.to(F32) * 2.0**-24).bitcast(I32)
    return ((magnitude < 0x400).select(subnormal, normal) | (wide & 0x8000) << 16).bitcast(F32)


def float_to_half(value: Value) -> Value:
    magnitude = abs(value)
    bits = magnitude.bitcast(I32)
    normal = ((bits - _REBIAS + 0xFFF + ((bits >> 13) & 1)) >> 13).at_most(0x7C00)
    subnormal = (magnitude + 0.5).bitcast(I32) - 0x3F000000  # the last place of 0.5 is the smallest half
    half = (bits > _INFINITY).select(0x7E00, (magnitude < 2.0**-14).select(subnormal, normal))
    return (half | (value.bitcast(I32) >> 16) & 0x8000).to(I16)
