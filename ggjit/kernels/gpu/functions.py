"""Elementary functions that keep float32's bound on any GPU.

Hardware is trusted only for `exp2` and `sqrt`, and only in their usual range. A GPU may flush subnormal numbers and
assume that nothing is NaN or infinite, so those are told by their bits.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from math import inf, nan, pi
from typing import Any

from ggjit.kernels import series
from ggjit.kernels.gpu.ir import BOOL, F32, I32, U32
from ggjit.kernels.gpu.values import Value
from ggjit.kernels.gpu.wide import Element, high_product
from ggjit.kernels.gpu.wide import converted as converted
from ggjit.kernels.gpu.wide import select as select
from ggjit.kernels.series import LN2, LN2_HIGH, turns_per_radian

_SIGN, _INFINITY, _LEAST_NORMAL, _ONE = 0x80000000, 0x7F800000, 0x00800000, 0x3F800000


def is_bool(x: Element) -> bool:
    return isinstance(x, Value) and x.type is BOOL


def compared(compare: Callable[[Any, Any], Value], a: Any, b: Any) -> Value:
    """False beside a NaN, even if the shader's compiler assumes that there are none."""
    holds = compare(a.to(I32), b.to(I32)) if is_bool(a) else compare(a, b)
    return holds & ~(a.is_nan() | b.is_nan()) if a.is_float else holds


def floor(x: Value) -> Value:
    return x.apply("floor")


def rounded(x: Value) -> Value:
    return x.apply("round")


def _magnitude(x: Value) -> Value:
    """The bits of |x|, which are in the order of the values."""
    return x.bitcast(U32) & _SIGN - 1


def _is_negative(x: Value) -> Value:
    """Below zero, if it is not NaN."""
    return x.bitcast(U32) > _SIGN


def _with_sign(x: Value, of: Value) -> Value:
    return (_magnitude(x) | of.bitcast(U32) & _SIGN).bitcast(F32)


def _keeping_nan(x: Value, result: Value) -> Value:
    return x.is_nan().select(x, result)


def _power_of_two(exponent: Value) -> Value:
    return (exponent + 127 << 23).bitcast(F32)


def _scaled(x: Value, exponent: Value) -> Value:
    """x · 2^exponent, for x from ½ to 2 and an exponent within ±250."""
    half = exponent >> 1
    subnormal = (x * _power_of_two((exponent + 149).at_least(-9).at_most(24))).apply("round").to(U32)
    is_tiny = (exponent < -125) & (subnormal < _LEAST_NORMAL)
    return is_tiny.select(subnormal.bitcast(F32), x * _power_of_two(half) * _power_of_two(exponent - half))


def _normalised(x: Value) -> tuple[Value, Value]:
    """Whether x is subnormal or zero; and if so x · 2^150, or else x."""
    is_tiny = _magnitude(x) < _LEAST_NORMAL
    return is_tiny, is_tiny.select(_with_sign((_magnitude(x) << 1).to(F32), x), x)


def sqrt(x: Value) -> Value:
    is_tiny, normal = _normalised(x)
    return _is_negative(x).select(nan, normal.apply("sqrt") * is_tiny.select(2.0**-75, 1.0))


def quick_exp(x: Value) -> Value:
    """Its error grows with |x|, and it gives no subnormal numbers: enough for weights that are summed."""
    return (x * (1 / LN2)).apply("exp2")


def exp(x: Value) -> Value:
    inside = x.at_least(-110).at_most(90)
    whole = (inside * (1 / LN2)).apply("round")
    rest = whole.fma(LN2_HIGH - LN2, whole.fma(-LN2_HIGH, inside))
    return _keeping_nan(x, _scaled(quick_exp(rest), whole.to(I32)))


def _expm1(x: Value) -> Value:
    return (abs(x) < LN2 / 2).select(series.expm1_near_zero(x, 5), quick_exp(x) - 1)


def _log_parts(x: Value) -> tuple[Value, Value]:
    """n and l such that log |x| = n · log 2 + l, with |l| below 0.35. x is finite, and not zero."""
    is_tiny, normal = _normalised(x)
    root = 0x3F3504F3  # √½
    shifted = _magnitude(normal) + (_ONE - root)
    m = ((shifted & _LEAST_NORMAL - 1) + root).bitcast(F32)
    return ((shifted >> 23).to(I32) - is_tiny.select(277, 127)).to(F32), series.log_near_one(m, 3)


def log(x: Value) -> Value:
    exponent, rest = _log_parts(x)
    result = (_magnitude(x) >= _INFINITY).select(x, exponent.fma(LN2, rest))
    return (_magnitude(x) == 0).select(-inf, _is_negative(x).select(nan, result))


def _power_of_magnitude(base: Value, y: Value) -> Value:
    """The logarithm's error is multiplied by y, so its whole part meets y in two products that are exact."""
    exponent, rest = _log_parts(base)
    is_extreme = (_magnitude(base) == 0) | (_magnitude(base) >= _INFINITY)
    estimate = is_extreme.select(
        ((_magnitude(base) == 0) ^ _is_negative(y)).select(-inf, inf), y * rest.fma(1 / LN2, exponent)
    )
    whole, high = estimate.apply("round"), (y.bitcast(U32) & 0xFFFFF000).bitcast(F32)
    fraction = (y * rest).fma(1 / LN2, (y - high).fma(exponent, high.fma(exponent, -whole)))
    inside = _scaled(fraction.apply("exp2"), whole.to(I32))
    return (estimate > 130).select(inf, (estimate < -152).select(0, inside))


def power(base: Value, y: Value) -> Value:
    is_one = (_magnitude(y) == 0) | (base.bitcast(U32) == _ONE) | (_magnitude(base) == _ONE) & ~y.is_nan()
    magnitude = is_one.select(1, (base.is_nan() | y.is_nan()).select(nan, _power_of_magnitude(base, y)))
    is_whole = y.apply("round") == y
    is_odd = is_whole & ((y * 0.5).apply("round") != y * 0.5)
    is_undefined = _is_negative(base) & (_magnitude(base) < _INFINITY) & ~is_whole
    return is_undefined.select(nan, is_odd.select(_with_sign(magnitude, base), magnitude))


def sigmoid(x: Value) -> Value:
    small = quick_exp(-abs(x))
    return (x < 0).select(small, 1) / (1 + small)


def silu(x: Value) -> Value:
    return x * sigmoid(x)


def tanh(x: Value) -> Value:
    grown = _expm1((2 * abs(x)).at_most(20))
    return _keeping_nan(x, _with_sign(grown / (grown + 2), x))


def erf(x: Value) -> Value:
    return _keeping_nan(x, _with_sign(_expm1(series.log_erfc(x)), x))


def normal_cdf(x: Value) -> Value:
    tail = (abs(x) > 13).select(0, quick_exp(series.log_erfc(x * math.sqrt(0.5))) * 0.5)
    return (x < 0).select(tail, 1 - tail)


def _quadrant_and_rest(turn: Value) -> tuple[Value, Value]:
    quadrant = turn + (1 << 29) >> 30
    return quadrant, (turn - (quadrant << 30)).to(I32).to(F32) * (math.tau / 2**32)


def sin_cos_of_turn(turn: Value) -> tuple[Value, Value]:
    """Of a U32 that counts 2^-32ths of a turn."""
    quadrant, angle = _quadrant_and_rest(turn)
    return series.turned(*series.sin_cos_near_zero(angle), quadrant)


def sin_cos(x: Value) -> tuple[Value, Value]:
    """|x| is m · 2^e, so its fraction of a turn is m times the 64 bits of 1 / 2π that start e places in."""
    digits = int(turns_per_radian() * 2**192)
    words = x.builder.table(U32, [0, *(digits >> shift & 0xFFFFFFFF for shift in range(160, -1, -32))])
    bits = _magnitude(x)
    word, shift = divmod((bits >> 23).at_least(126).to(I32) - 118, 32)
    first, second, third = (words[word + ahead] for ahead in range(3))
    high, low = (a << shift | b >> 1 >> 31 - shift for a, b in ((first, second), (second, third)))
    m = bits & _LEAST_NORMAL - 1 | _LEAST_NORMAL
    quadrant, angle = _quadrant_and_rest(m * high + high_product(m, low))
    is_small = abs(x) < pi / 4
    quadrant, angle = is_small.select(0, quadrant), is_small.select(abs(x), angle)
    sine, cosine = series.turned(*series.sin_cos_near_zero(angle), quadrant)
    is_finite = bits < _INFINITY
    return is_finite.select(_is_negative(x).select(-sine, sine), nan), is_finite.select(cosine, nan)


def _truncated_remainder(a: Value, b: Value) -> Value:
    """|a| mod |b|, exactly: long division of the mantissas, eight bits at a time. |a| is at least |b|."""
    k = a.builder
    places = [(_magnitude(x) >> 23).at_least(1).to(I32) for x in (a, b)]
    dividend, divisor = (_magnitude(x).to(I32) - (place - 1 << 23) for x, place in zip((a, b), places, strict=True))
    divisor, gap = divisor.at_least(1).to(U32), places[0] - places[1]
    rest = k.variable(U32, dividend.to(U32) % divisor)
    for done in k.range(0, gap, 8):
        rest.value = (rest.value << (gap - done).at_most(8)) % divisor
    whole = rest.value.to(F32).bitcast(U32)
    scaled = _scaled((whole & _LEAST_NORMAL - 1 | _ONE).bitcast(F32), (whole >> 23).to(I32) + places[1] - 277)
    return (whole == 0).select(0, scaled)


def float_divmod(a: Value, b: Value) -> tuple[Value, Value]:
    """Python's `divmod`, with an exact remainder."""
    truncated = (_magnitude(a) < _magnitude(b)).select(a, _with_sign(_truncated_remainder(a, b), a))
    crosses = (_magnitude(truncated) != 0) & (_is_negative(a) ^ _is_negative(b))
    quotient = ((a - truncated) / b).apply("round") - crosses.to(F32)
    remainder = crosses.select(truncated + b, _with_sign(truncated, b))
    by_zero, is_undefined = _magnitude(b) == 0, (_magnitude(a) >= _INFINITY) | b.is_nan()
    return by_zero.select(a / b, is_undefined.select(nan, quotient)), (by_zero | is_undefined).select(nan, remainder)


def integer_divmod(a: Value, b: Value) -> tuple[Value, Value]:
    """Python's `divmod`, but as in NumPy a zero divisor gives zeros and the quotient wraps."""
    is_special = (b == 0) | (b == -1)
    divisor = is_special.select(1, b)
    truncated = a / divisor
    rest = a - truncated * divisor
    crosses = (rest != 0) & (rest ^ divisor < 0)
    return is_special.select(a * b, truncated - crosses.to(I32)), crosses.select(rest + divisor, rest)


def integer_power(base: Value, exponent: Value) -> Value:
    k = base.builder
    result, square = k.variable(I32, 1), k.variable(I32, base)
    rest = k.variable(I32, (exponent < 0).select(exponent & 1, exponent))
    with k.loop() as exit_if:
        exit_if(rest.value == 0)
        result.value = (rest.value & 1 != 0).select(result.value * square.value, result.value)
        square.value, rest.value = square.value * square.value, rest.value >> 1
    return ((exponent < 0) & (abs(base) != 1)).select(0, result.value)
