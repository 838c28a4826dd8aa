"""Conversions between float32 and the 16-bit floats in integer arithmetic, rounding to nearest even."""

from __future__ import annotations

from ggjit.kernels.jit.values import F32, I16, I32, Value

_INFINITY = 0x7F800000
_REBIAS = (127 - 15) << 23


def bfloat_to_float(bits: Value) -> Value:
    return (bits.to(I32, unsigned=True) << 16).bitcast(F32)


def float_to_bfloat(value: Value) -> Value:
    bits = value.bitcast(I32)
    rounded = bits + 0x7FFF + ((bits >> 16) & 1)
    return (value.is_nan().select(bits | 0x400000, rounded) >> 16).to(I16)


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
