"""The elementary functions, written once for every target in the few ops that all have. None calls a C library."""

from __future__ import annotations

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import cache
from math import inf, nan, pi

from ggjit.graph.dtypes import FLOAT32, FLOAT64, INT32, INT64, DType
from ggjit.loops import series
from ggjit.loops.expressions import Expression, apply
from ggjit.loops.ir import Lookup, While
from ggjit.loops.series import LN2, LN2_HIGH

Pair = tuple[Expression, Expression]

_LEAST_NORMAL, _ONE = 0x00800000, 0x3F800000  # the bits of these float32 values


def _format(x: Expression) -> tuple[DType, int, int]:
    """The integer dtype as wide as a float, its mantissa bits, and its exponent bias."""
    return (INT32, 23, 127) if x.dtype is FLOAT32 else (INT64, 52, 1023)


def _bits(x: Expression) -> Expression:
    return x.bitcast(_format(x)[0])


def _magnitude(x: Expression) -> Expression:
    """The bits of |x|, which are in the order of the values."""
    return _bits(x) & (1 << 8 * x.dtype.block_bytes - 1) - 1


def _is_finite(x: Expression) -> Expression:
    _, mantissa, bias = _format(x)
    return _magnitude(x) < (2 * bias + 1) << mantissa


def _is_zero(x: Expression) -> Expression:
    return _magnitude(x).equals(0)


def _is_negative(x: Expression) -> Expression:
    """Whether x is below zero, if it is not NaN."""
    return (_bits(x) < 0) & ~_is_zero(x)


def _with_sign(x: Expression, of: Expression) -> Expression:
    return (_magnitude(x) | _bits(of) & -1 << 8 * x.dtype.block_bytes - 1).bitcast(x.dtype)


def _power_of_two(exponent: Expression, like: Expression) -> Expression:
    _, mantissa, bias = _format(like)
    return (exponent + bias << mantissa).bitcast(like.dtype)


@dataclass(frozen=True)
class Math:
    """What a target's arithmetic has, and each function as that allows. Results keep float32's bound on all."""

    strict: bool
    """Whether it follows IEEE 754 to the letter. A GPU may flush subnormal numbers, regroup sums and assume that
    nothing is NaN, so those are told by their bits; but it rounds and has `exp2` in hardware."""
    float64: bool

    def _keeping_nan(self, x: Expression, result: Expression) -> Expression:
        return result if self.strict else x.is_nan().select(x, result)

    def round(self, x: Expression) -> Expression:
        if not self.strict:
            return apply("round", x)
        limit = 2.0 ** _format(x)[1]  # at this size, the last place is 1
        return (abs(x) < limit).select(_with_sign((abs(x) + limit) - limit, x), x)

    def floor(self, x: Expression) -> Expression:
        if not self.strict:
            return apply("floor", x)
        whole = self.round(x)
        return (whole > x).select(whole - 1, whole)

    def nearest(self, x: Expression, factor: Expression | float) -> Pair:
        """x · factor rounded to nearest even, as a float and as an integer. It must be far below 2^mantissa."""
        if not self.strict:
            whole = self.round(x * factor)
            return whole, whole.to(INT32)
        shift = x.like(1.5 * 2 ** _format(x)[1])
        shifted = x.fma(factor, shift)
        return shifted - shift, _bits(shifted) - _bits(shift)

    def _normalised(self, x: Expression) -> Pair:
        """Whether x is subnormal or zero; and if so x · 2^(mantissa + bias), or else x."""
        _, mantissa, _ = _format(x)
        is_tiny = _magnitude(x) < 1 << mantissa
        return is_tiny, is_tiny.select(_with_sign((_magnitude(x) << 1).to(x.dtype), x), x)

    def sqrt(self, x: Expression) -> Expression:
        if self.strict:
            return apply("sqrt", x)
        is_tiny, normal = self._normalised(x)
        return _is_negative(x).select(nan, apply("sqrt", normal) * is_tiny.select(2.0**-75, 1.0))

    def _scaled(self, x: Expression, exponent: Expression) -> Expression:
        """x · 2^exponent without subnormal arithmetic, for a float32 from ½ to 2 and an exponent within ±250."""
        half = exponent >> 1
        subnormal = self.round(x * _power_of_two((exponent + 149).at_least(-9).at_most(24), x)).to(INT32)
        is_tiny = (exponent < -125) & (subnormal < _LEAST_NORMAL)
        return is_tiny.select(
            subnormal.bitcast(FLOAT32), x * _power_of_two(half, x) * _power_of_two(exponent - half, x)
        )

    def _reduced(self, x: Expression) -> Pair:
        """n and r such that x = n · ln(2) + r, with |r| ≤ ln(2) / 2."""
        whole, exponent = self.nearest(x, 1 / LN2)
        return exponent, whole.fma(LN2_HIGH - LN2, whole.fma(-LN2_HIGH, x))

    def quick_exp(self, x: Expression) -> Expression:
        """exp in float32, for weights that are summed. It may give 0 below −87.7, and infinity above 88.4."""
        if not self.strict:
            return apply("exp2", x * (1 / LN2))
        exponent, rest = self._reduced(x.at_least(-88).at_most(88.7))
        return (series.expm1_near_zero(rest, 5) + 1) * _power_of_two(exponent, x)

    def exp(self, x: Expression) -> Expression:
        exponent, rest = self._reduced(x.at_least(-110).at_most(90))  # the range of float32 results, also in float64
        if not self.strict:
            return self._keeping_nan(x, self._scaled(self.quick_exp(rest), exponent))
        # 2^exponent may be no normal number, so a part of it goes into the polynomial.
        part, grown = (
            (x < 0).select(x.like(2.0**-64), 2.0**64),
            series.expm1_near_zero(rest, 5 if x.dtype is FLOAT32 else 9),
        )
        others = _bits(_power_of_two(exponent, x)) + _bits(x.like(1)) - _bits(part)
        return grown.fma(part, part) * others.bitcast(x.dtype)

    def _expm1(self, x: Expression) -> Expression:
        """exp(x) − 1, for x from −87 to 88."""
        exponent, rest = self._reduced(x)
        scale = _power_of_two(exponent, x)
        return series.expm1_near_zero(rest, 5).fma(scale, scale - 1)

    def _log_parts(self, x: Expression) -> Pair:
        """n and l such that log |x| = n · ln(2) + l, with |l| below 0.35. x is finite, and not zero."""
        _, mantissa, bias = _format(x)
        is_tiny, normal = self._normalised(x)
        root = _bits(x.like(math.sqrt(0.5)))
        shifted = _magnitude(normal) + (_bits(x.like(1)) - root)
        m = ((shifted & 2**mantissa - 1) + root).bitcast(x.dtype)
        exponent = (shifted >> mantissa).to(INT32)
        exponent -= is_tiny.select(exponent.like(2 * bias + mantissa), bias)
        return exponent.to(x.dtype), series.log_near_one(m, 3 if x.dtype is FLOAT32 else 6)

    def log(self, x: Expression) -> Expression:
        exponent, rest = self._log_parts(x)
        result = _is_finite(x).select(exponent.fma(LN2, rest), x)
        return _is_zero(x).select(-inf, (_bits(x) < 0).select(nan, result))

    def _power_of_magnitude(self, base: Expression, y: Expression) -> Expression:
        """The logarithm's error is multiplied by y. Without float64, its whole part meets y in two exact products."""
        if self.float64:
            return self.exp(y.to(FLOAT64) * self.log(abs(base).to(FLOAT64))).to(FLOAT32)
        exponent, rest = self._log_parts(base)
        extreme = (_is_zero(base) ^ _is_negative(y)).select(-inf, inf)
        estimate = (_is_zero(base) | ~_is_finite(base)).select(extreme, y * rest.fma(1 / LN2, exponent))
        whole, high = self.round(estimate), (_bits(y) & -0x1000).bitcast(FLOAT32)
        fraction = (y * rest).fma(1 / LN2, (y - high).fma(exponent, high.fma(exponent, -whole)))
        inside = self._scaled(apply("exp2", fraction), whole.to(INT32))
        return (estimate > 130).select(inf, (estimate < -152).select(0, inside))

    def pow(self, base: Expression, y: Expression) -> Expression:
        is_one = _is_zero(y) | _bits(base).equals(_ONE) | _magnitude(base).equals(_ONE) & ~y.is_nan()
        magnitude = is_one.select(1, (base.is_nan() | y.is_nan()).select(nan, self._power_of_magnitude(base, y)))
        is_whole = self.round(y).equals(y)
        is_odd = is_whole & ~self.round(y * 0.5).equals(y * 0.5)
        is_undefined = _is_negative(base) & _is_finite(base) & ~is_whole
        return is_undefined.select(nan, is_odd.select(_with_sign(magnitude, base), magnitude))

    def sigmoid(self, x: Expression, times: Expression | float = 1) -> Expression:
        if self.strict:
            return times / (1 + self.quick_exp(-x))
        small = self.quick_exp(-abs(x))  # as a division by a huge number may give zero, or NaN
        return times * ((x < 0).select(small, 1) / (1 + small))

    def silu(self, x: Expression) -> Expression:
        return self.sigmoid(x, times=x)

    def tanh(self, x: Expression) -> Expression:
        grown = self._expm1((2 * abs(x)).at_most(20))
        return self._keeping_nan(x, _with_sign(grown / (grown + 2), x))

    def erf(self, x: Expression) -> Expression:
        return self._keeping_nan(x, _with_sign(self._expm1(series.log_erfc(x).at_least(-30)), x))

    def normal_cdf(self, x: Expression) -> Expression:
        tail = self.quick_exp(series.log_erfc(x * math.sqrt(0.5))) * 0.5
        tail = tail if self.strict else (abs(x) > 13).select(0, tail)
        return (x < 0).select(tail, 1 - tail)

    def sin_cos_of_turn(self, turn: Expression) -> Pair:
        """The sine and the cosine of an integer whose whole range is one turn."""
        return _turned(*_quadrant_and_angle(turn))

    def sin_cos(self, x: Expression) -> Pair:
        """|x| is m · 2^e, so its fraction of a turn is m times the 64 bits of 1 / 2π that start e places in."""
        bits = _magnitude(x)
        per_unit = Lookup.of(_turns_of_last_places(), INT64, bits >> 23)
        quadrant, angle = _quadrant_and_angle(per_unit * (bits & _LEAST_NORMAL - 1 | _LEAST_NORMAL).to(INT64))
        if self.float64:  # which holds enough digits of π for the usual sizes, and is quicker
            is_near, turns = abs(x) <= 2**20, abs(x).to(FLOAT64) * (0.5 / pi)
            quarters, count = self.nearest(turns, 4)
            near = count.to(INT32), (turns.fma(4, -quarters) * (pi / 2)).to(FLOAT32)
        else:
            is_near, near = abs(x) < pi / 4, (bits.like(0), abs(x))
        quadrant = is_near.select(near[0], is_near.branch(0, quadrant))
        sine, cosine = _turned(quadrant, _is_finite(x).select(is_near.select(near[1], is_near.branch(0, angle)), nan))
        return (_bits(x) < 0).select(-sine, sine), cosine

    def _truncated_remainder(self, a: Expression, b: Expression) -> Expression:
        """|a| mod |b|, exactly, by long division. Both are finite, and |a| is at least |b|."""
        if self.float64:

            def take_24_bits(rest: Expression, divisor: Expression) -> tuple[Expression, Pair]:
                step = divisor * (_bits((rest / divisor * 2.0**-23).at_least(1)) >> 52 << 52).bitcast(FLOAT64)
                return rest >= divisor, (rest - self.floor(rest / step) * step, divisor)

            divisor = abs(b).to(FLOAT64)
            start = (_is_finite(a) & (divisor > 0)).select(abs(a).to(FLOAT64), nan)
            return While.of([start, divisor], take_24_bits).to(FLOAT32)

        def take_7_bits(rest: Expression, divisor: Expression, gap: Expression) -> tuple[Expression, list[Expression]]:
            factor = _power_of_two(gap.at_most(7), a).to(INT32)
            return gap > 0, [self.integer_divmod(rest * factor, divisor)[1], divisor, gap - 7]

        places = [(_magnitude(x) >> 23).at_least(1) for x in (a, b)]
        dividend, divisor = (_magnitude(x) - (place - 1 << 23) for x, place in zip((a, b), places, strict=True))
        start = self.integer_divmod(dividend, divisor)[1]
        whole = _bits(While.of([start, divisor, places[0] - places[1]], take_7_bits).to(FLOAT32))
        scaled = self._scaled((whole & _LEAST_NORMAL - 1 | _ONE).bitcast(FLOAT32), (whole >> 23) + places[1] - 277)
        return whole.equals(0).select(0, scaled)

    def float_divmod(self, a: Expression, b: Expression) -> Pair:
        """Python's `divmod` on float32, with an exact remainder."""
        truncated = (_magnitude(a) < _magnitude(b)).select(a, _with_sign(self._truncated_remainder(a, b), a))
        crosses = ~_is_zero(truncated) & (_is_negative(a) ^ _is_negative(b))
        wide = FLOAT64 if self.float64 else FLOAT32
        quotient = (self.round((a.to(wide) - truncated.to(wide)) / b.to(wide)) - crosses.to(wide)).to(FLOAT32)
        remainder = crosses.select(truncated + b, _with_sign(truncated, b))
        is_undefined = ~_is_finite(a) | b.is_nan()
        quotient = _is_zero(b).select(a / b, is_undefined.select(nan, quotient))
        return quotient, (_is_zero(b) | is_undefined).select(nan, remainder)

    def integer_divmod(self, a: Expression, b: Expression) -> Pair:
        """Python's `divmod`, but as in NumPy a zero divisor gives zeros and the quotient wraps."""
        is_special = b.equals(0) | b.equals(-1)
        divisor = is_special.select(1, b)
        truncated = apply("quotient", a, divisor)
        rest = a - truncated * divisor
        crosses = ~rest.equals(0) & (rest ^ divisor < 0)
        return is_special.select(a * b, truncated - crosses.to(a.dtype)), crosses.select(rest + divisor, rest)

    def integer_power(self, base: Expression, exponent: Expression) -> Expression:
        def square(result: Expression, factor: Expression, rest: Expression) -> tuple[Expression, list[Expression]]:
            return rest > 0, [(rest & 1).equals(1).select(result * factor, result), factor * factor, rest >> 1]

        result = While.of([base.like(1), base, (exponent < 0).select(exponent & 1, exponent)], square)
        return ((exponent < 0) & ~abs(base).equals(1)).select(0, result)


def _quadrant_and_angle(turn: Expression) -> Pair:
    """An integer whose whole range is one turn, as the nearest count of quarter turns and the angle that is left."""
    bits = 8 * turn.dtype.block_bytes
    quadrant = turn + (1 << bits - 3) >> bits - 2
    return quadrant.to(INT32), (turn - (quadrant << bits - 2)).to(FLOAT32) * (math.tau / 2**bits)


def _turned(quadrant: Expression, angle: Expression) -> Pair:
    """The sine and the cosine of so many quarter turns plus a small angle."""
    (sine, cosine), is_swapped = series.sin_cos_near_zero(angle), (quadrant & 1).equals(1)
    sine, cosine = is_swapped.select(cosine, sine), is_swapped.select(sine, cosine)
    return (quadrant & 2).equals(2).select(-sine, sine), (quadrant + 1 & 2).equals(2).select(-cosine, cosine)


@cache
def _turns_of_last_places() -> tuple[int, ...]:
    """For each float32 exponent, the turns that one unit in the last place makes, as a signed 64-bit fraction."""
    turns = (int(Fraction(2) ** (exponent - 150 + 64) * series.turns_per_radian()) for exponent in range(256))
    return tuple((each + 2**63) % 2**64 - 2**63 for each in turns)
