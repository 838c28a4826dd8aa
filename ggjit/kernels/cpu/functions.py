"""Elementary functions on vectors, with no call to a C library."""

from __future__ import annotations

import math
from collections.abc import Callable
from fractions import Fraction
from math import inf, nan, pi

from ggjit.graph.dtypes import DType
from ggjit.kernels import series
from ggjit.kernels.cpu.memory import register_type
from ggjit.kernels.jit.builder import Variable
from ggjit.kernels.jit.values import BIT, F32, F64, I32, I64, Type, Value, suffix, vector
from ggjit.kernels.series import LN2, LN2_HIGH, turns_per_radian


def _format(x: Value) -> tuple[Type, int, int]:
    """The integer type as wide as a float, its mantissa bits, and its exponent bias."""
    return (I32, 23, 127) if x.element == F32 else (I64, 52, 1023)


def is_bool(x: Value) -> bool:
    return bool(x.element == BIT)


def compared(compare: Callable[[Value, Value], Value], a: Value, b: Value) -> Value:
    return compare(a, b)


def select(condition: Value, a: Value, b: Value) -> Value:
    return condition.select(a, b)


def converted(x: Value, dtype: DType) -> Value:
    """As `astype` does it, but for the rounding of narrow floats."""
    if x.is_float and dtype.kind == "int":
        result = vector(register_type(dtype), x.lanes)
        return x.builder.call(f"llvm.fptosi.sat.{suffix(result)}.{suffix(x.ir.type)}", result, x)
    return x.to(register_type(dtype))


def sqrt(x: Value) -> Value:
    return x.intrinsic("sqrt")


def nearest(x: Value, factor: float | Value = 1) -> tuple[Value, Value]:
    """x · factor rounded to nearest even, as a float and as an integer. It must be far below 2^mantissa."""
    integer, mantissa, _ = _format(x)
    shift = x.like(1.5 * 2**mantissa)  # at this size, the last place is 1
    shifted = x.fma(factor, shift)
    return shifted - shift, shifted.bitcast(integer) - shift.bitcast(integer)


def rounded(x: Value) -> Value:
    limit = 2.0 ** _format(x)[1]
    return (abs(x) < limit).select(((abs(x) + limit) - limit).intrinsic("copysign", x), x)


def floor(x: Value) -> Value:
    whole = rounded(x)
    return (whole > x).select(whole - 1, whole)


def _power_of_two(exponent: Value, like: Value) -> Value:
    _, mantissa, bias = _format(like)
    return ((exponent + bias) << mantissa).bitcast(like.element)


def _exp_parts(x: Value) -> tuple[Value, Value]:
    """n and p such that exp(x) = 2^n · (1 + p)."""
    whole, exponent = nearest(x, 1 / LN2)
    rest = whole.fma(LN2_HIGH - LN2, whole.fma(-LN2_HIGH, x))
    return exponent, series.expm1_near_zero(rest, 5 if x.element == F32 else 9)


def quick_exp(x: Value) -> Value:
    """exp in float32, but 0 below −87.7 and infinite above 88.4: it gives up the ends of the range."""
    exponent, p = _exp_parts(x.at_least(-88.0).at_most(88.7))
    return (p + 1) * _power_of_two(exponent, x)


def exp(x: Value) -> Value:
    exponent, p = _exp_parts(x.at_least(-110).at_most(90))  # the range of float32 results, also in float64
    half = exponent / 2
    return (p + 1) * _power_of_two(half, x) * _power_of_two(exponent - half, x)


def _expm1(x: Value) -> Value:
    """exp(x) − 1, for x from −87 to 88."""
    exponent, p = _exp_parts(x)
    scale = _power_of_two(exponent, x)
    return p.fma(scale, scale - 1)


def log(x: Value) -> Value:
    integer, mantissa, bias = _format(x)
    tiny = x < 2.0 ** (1 - bias)
    bits = tiny.select(x * 2.0**mantissa, x).bitcast(integer)
    root = x.like(math.sqrt(0.5)).bitcast(integer)
    shifted = bits + (x.like(1).bitcast(integer) - root)  # x = 2^exponent · m, with m from √½ to √2
    exponent = ((shifted >> mantissa).to(I32) - bias).to(x.element) - tiny.select(x.like(mantissa), 0)
    m = ((shifted & (2**mantissa - 1)) + root).bitcast(x.element)
    result = exponent.fma(LN2, series.log_near_one(m, 3 if x.element == F32 else 6))
    return ((x > 0) & (x < inf)).select(result, (x == 0).select(-inf, (x < 0).select(nan, x)))


def power(base: Value, exponent: Value) -> Value:
    """In float64, as the logarithm's error is multiplied by the exponent."""
    magnitude = exp(exponent.to(F64) * log(abs(base).to(F64))).to(F32)
    magnitude = ((exponent == 0) | (abs(base) == 1) & (~exponent.is_nan() | (base > 0))).select(1, magnitude)
    whole = rounded(exponent) == exponent
    odd = whole & (rounded(exponent * 0.5) != exponent * 0.5)
    signed = odd.select(magnitude.intrinsic("copysign", base), magnitude)
    return ((base < 0) & base.is_finite() & ~whole).select(nan, signed)


def sigmoid(x: Value) -> Value:
    return 1 / (1 + quick_exp(-x))


def silu(x: Value) -> Value:
    return x / (1 + quick_exp(-x))


def tanh(x: Value) -> Value:
    grown = _expm1((2 * abs(x)).at_most(20))
    return (grown / (grown + 2)).intrinsic("copysign", x)


def erf(x: Value) -> Value:
    return _expm1(series.log_erfc(x).at_least(-30)).intrinsic("copysign", x)


def normal_cdf(x: Value) -> Value:
    tail = quick_exp(series.log_erfc(x * math.sqrt(0.5))) * 0.5
    return (x < 0).select(tail, 1 - tail)


def sin_cos_of_turns(turns: Value) -> tuple[Value, Value]:
    """The float32 sine and cosine of a float64 count of whole turns."""
    quarters, quadrant = nearest(turns, 4)
    angle = (turns.fma(4, -quarters) * (pi / 2)).to(F32)
    return series.turned(*series.sin_cos_near_zero(angle), quadrant.to(I32))


def _turns_of_powers_of_two() -> list[int]:
    """For each float32 exponent, the turns that one unit in its last place makes: a 64-bit fraction."""
    return [int(Fraction(2) ** (exponent - 150 + 64) * turns_per_radian()) % 2**64 for exponent in range(256)]


def sin_cos(x: Value) -> tuple[Value, Value]:
    k = x.builder
    turns = Variable(x.to(F64) * (0.5 / pi))
    huge = (abs(x) > 2**20) & x.is_finite()
    with k.when(huge.any(), likely=False):  # float64 holds too few digits of π for these
        bits = abs(x).bitcast(I32).to(I64)
        per_unit = k.table(I64, _turns_of_powers_of_two()).offset(bits >> 23, I64).load(I64, x.lanes)
        fraction = per_unit * (bits & 0x7FFFFF | 0x800000)
        exact = (fraction.to(F64) * 2.0**-64) * x.like(1).intrinsic("copysign", x).to(F64)
        turns.value = huge.select(exact, turns.value)
    return sin_cos_of_turns(turns.value)


def float_divmod(a: Value, b: Value) -> tuple[Value, Value]:
    """Python's `divmod` on float32, with an exact remainder."""
    divisor = abs(b).to(F64)
    valid = a.is_finite() & (divisor > 0)
    rest = Variable(valid.select(abs(a).to(F64), nan))
    with a.builder.loop() as exit_if:  # takes off at most 24 bits of quotient a time, so that each product is exact
        exit_if(~(rest.value >= divisor).any())
        excess = ((rest.value / divisor * 2.0**-23).at_least(1).bitcast(I64) >> 52 << 52).bitcast(F64)
        step = divisor * excess
        rest.value = (rest.value >= divisor).select(rest.value - floor(rest.value / step) * step, rest.value)
    truncated = rest.value.to(F32).intrinsic("copysign", a)
    crosses = (truncated != 0) & ((truncated < 0) != (b < 0))
    quotient = rounded((a.to(F64) - truncated.to(F64)) / b.to(F64)) - crosses.to(F64)
    remainder = crosses.select(truncated + b, truncated.intrinsic("copysign", b))
    return (b == 0).select(a / b, quotient.to(F32)), remainder


def integer_divmod(a: Value, b: Value) -> tuple[Value, Value]:
    """Python's `divmod`, but as in NumPy a zero divisor gives zeros and the quotient wraps."""
    special = (b == 0) | (b == -1)
    divisor = special.select(1, b)
    quotient = a // divisor
    return special.select(a * b, quotient), a - quotient * divisor


def integer_power(base: Value, exponent: Value) -> Value:
    result, square = Variable(base.like(1)), Variable(base)
    rest = Variable((exponent < 0).select(exponent & 1, exponent))
    with base.builder.loop() as exit_if:
        exit_if(~(rest.value != 0).any())
        result.value = ((rest.value & 1) != 0).select(result.value * square.value, result.value)
        square.value, rest.value = square.value * square.value, rest.value >> 1
    return ((exponent < 0) & (abs(base) != 1)).select(0, result.value)
