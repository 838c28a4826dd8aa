"""Python's `divmod` on floats and on integers, and powers of integers."""

from __future__ import annotations

from math import nan

from ggjit.graph.dtypes import FLOAT32, FLOAT64, INT32
from ggjit.loops.bits import Pair, bits, head, is_finite, is_negative, is_zero, magnitude, power_of_two, with_sign
from ggjit.loops.expressions import Const, Expression, apply
from ggjit.loops.ir import While
from ggjit.loops.math import Math


def _remainder_in_float64(math: Math, a: Expression, b: Expression) -> Expression:
    """|a| mod |b|, exactly, by long division."""

    def take_24_bits(rest: Expression, divisor: Expression, digits: Expression) -> tuple[Expression, list[Expression]]:
        step = (head(rest, 1) * digits * 2.0**-24).at_least(divisor)  # the divisor times a power of two
        times, high = math.floor(rest / step), head(step, 26)
        left = (rest - times * high) - times * (step - high)
        return rest >= divisor, [(left < 0).select(left + step, left), divisor, digits]

    divisor = abs(b).to(FLOAT64)
    digits = (bits(math.normalised(divisor)[1]) & 2**52 - 1 | bits(divisor.like(1))).bitcast(FLOAT64)
    start = (is_finite(a) & (divisor > 0)).select(abs(a).to(FLOAT64), nan)
    return While.of([start, divisor, digits], take_24_bits).to(a.dtype)


def _remainder_in_int32(math: Math, a: Expression, b: Expression) -> Expression:
    """The same for float32, on a target with nothing wider. Both are finite, and |a| is at least |b|."""

    def take_7_bits(rest: Expression, divisor: Expression, gap: Expression) -> tuple[Expression, list[Expression]]:
        factor = power_of_two(gap.at_most(7), a).to(INT32)
        return gap > 0, [integer_divmod(math, rest * factor, divisor)[1], divisor, gap - 7]

    places = [(magnitude(x) >> 23).at_least(1) for x in (a, b)]
    dividend, divisor = (magnitude(x) - (place - 1 << 23) for x, place in zip((a, b), places, strict=True))
    start = integer_divmod(math, dividend, divisor)[1]
    whole = bits(While.of([start, divisor, places[0] - places[1]], take_7_bits).to(FLOAT32))
    scaled = math.scaled((whole & 2**23 - 1 | bits(a.like(1))).bitcast(FLOAT32), (whole >> 23) + places[1] - 277)
    return whole.equals(0).select(0, scaled)


def float_divmod(math: Math, a: Expression, b: Expression) -> Pair:
    """The remainder is exact."""
    size = (_remainder_in_float64 if math.float64 else _remainder_in_int32)(math, a, b)
    truncated = (magnitude(a) < magnitude(b)).select(a, with_sign(size, a))
    crosses = ~is_zero(truncated) & (is_negative(a) ^ is_negative(b))
    wide = FLOAT64 if math.float64 else FLOAT32
    quotient = (math.round((a.to(wide) - truncated.to(wide)) / b.to(wide)) - crosses.to(wide)).to(a.dtype)
    quotient = with_sign(quotient, (bits(a) ^ bits(b)).bitcast(a.dtype))
    remainder = crosses.select(truncated + b, with_sign(truncated, b))
    is_undefined = ~is_finite(a) | b.is_nan()
    quotient = is_zero(b).select(a / b, is_undefined.select(nan, quotient))
    return quotient, (is_zero(b) | is_undefined).select(nan, remainder)


def _truncated_quotient(math: Math, a: Expression, b: Expression) -> Expression:
    """CPUs divide vectors only of floats, and those are exact if they have twice the bits."""
    if not math.float64 or isinstance(b, Const) or a.dtype.block_bytes == 8:
        return apply("quotient", a, b)
    wide, whole = (FLOAT64, a.dtype) if a.dtype.block_bytes == 4 else (FLOAT32, INT32)
    return (a.to(wide) / b.to(wide)).to(whole).to(a.dtype)


def integer_divmod(math: Math, a: Expression, b: Expression) -> Pair:
    """As in NumPy, a zero divisor gives zeros and the quotient wraps."""
    is_known = isinstance(b, Const) and b.value > 1
    if is_known and b.detail[0].bit_count() == 1:
        return a >> b.detail[0].bit_length() - 1, a & b - 1
    is_special = b.equals(0) if a.dtype.is_unsigned else b.equals(0) | b.equals(-1)
    divisor = b if is_known else is_special.select(1, b)
    truncated = _truncated_quotient(math, a, divisor)
    rest = a - truncated * divisor
    crosses = ~rest.equals(0) & (rest ^ divisor < 0)
    return is_special.select(a * b, truncated - crosses.to(a.dtype)), crosses.select(rest + divisor, rest)


def integer_power(base: Expression, exponent: Expression) -> Expression:
    """A negative power is truncated toward zero."""

    def square(result: Expression, factor: Expression, rest: Expression) -> tuple[Expression, list[Expression]]:
        return rest > 0, [(rest & 1).equals(1).select(result * factor, result), factor * factor, rest >> 1]

    result = While.of([base.like(1), base, (exponent < 0).select(exponent & 1, exponent)], square)
    return ((exponent < 0) & ~abs(base).equals(1)).select(0, result)
