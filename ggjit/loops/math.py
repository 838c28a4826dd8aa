"""Rounding, exponentials and logarithms, written once in the few ops that every target has. None calls a C library."""

from __future__ import annotations

import math
from dataclasses import dataclass
from math import inf, nan

from ggjit.graph.dtypes import FLOAT32, FLOAT64, INT32, DType
from ggjit.loops import series
from ggjit.loops.bits import (
    Pair,
    bits,
    by_width,
    exponent_bias,
    has_sign,
    head,
    is_finite,
    is_negative,
    is_zero,
    magnitude,
    mantissa_bits,
    power_of_two,
    with_sign,
)
from ggjit.loops.expressions import Apply, Expression, apply
from ggjit.loops.series import EXACT_LN2, EXACT_LN10, LN2, in_parts

_NEGLIGIBLE = 2.0**-60  # below it, expm1(x) and log1p(x) round to x


@dataclass(frozen=True)
class Math:
    """What a target's arithmetic has, and each function as that allows. Results are within a few ulps on all."""

    strict: bool
    """Whether it follows IEEE 754 to the letter. A GPU may flush subnormal numbers, regroup sums and assume that
    nothing is NaN, so those are told by their bits; but it rounds and has `exp2` in hardware."""
    float64: bool

    def keeping_nan(self, x: Expression, result: Expression) -> Expression:
        return result if self.strict else x.is_nan().select(x, result)

    def round(self, x: Expression) -> Expression:
        if not self.strict:
            return apply("round", x)
        limit = 2.0 ** mantissa_bits(x)  # at this size, the last place is 1
        return (abs(x) < limit).select(with_sign((abs(x) + limit) - limit, x), x)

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
        shift = x.like(1.5 * 2 ** mantissa_bits(x))
        shifted = x.fma(factor, shift)
        return shifted - shift, bits(shifted) - bits(shift)

    def saturate(self, x: Expression, dtype: DType) -> Expression:
        """x as an integer: truncated, and kept within the dtype's limits. NaN becomes 0."""
        if not self.strict:
            return Apply(dtype, [x], "saturate")
        low, high = dtype.limits
        top = high & -1 << max(0, high.bit_length() - mantissa_bits(x) - 1)  # the largest float that fits
        inside = x.is_nan().select(0, x).at_least(low).at_most(top)
        whole = inside.to(INT32 if dtype.block_bytes < 4 else dtype).to(dtype)
        return whole if top == high else (x > top).select(high, whole)

    def normalised(self, x: Expression) -> tuple[Expression, Expression, int]:
        """Whether x is subnormal or zero; x · 2^n if so, and otherwise x; and that n."""
        is_tiny = magnitude(x) < 1 << mantissa_bits(x)
        if self.strict:
            return is_tiny, x * is_tiny.select(x.like(2.0**64), 1), 64
        return is_tiny, is_tiny.select(with_sign((magnitude(x) << 1).to(x.dtype), x), x), 150

    def sqrt(self, x: Expression) -> Expression:
        if self.strict:
            return apply("sqrt", x)
        is_tiny, normal, boost = self.normalised(x)
        return is_negative(x).select(nan, apply("sqrt", normal) * is_tiny.select(2.0 ** (-boost / 2), 1.0))

    def scaled(self, x: Expression, exponent: Expression) -> Expression:
        """x · 2^exponent without subnormal arithmetic, for a float32 from ½ to 2 and an exponent within ±250."""
        half = exponent >> 1
        subnormal = self.round(x * power_of_two((exponent + 149).at_least(-9).at_most(24), x)).to(INT32)
        is_tiny = (exponent < -125) & (subnormal < 1 << 23)
        return is_tiny.select(subnormal.bitcast(FLOAT32), x * power_of_two(half, x) * power_of_two(exponent - half, x))

    def _reduced(self, x: Expression) -> Pair:
        """n and r such that x = n · ln(2) + r, with |r| ≤ ln(2) / 2."""
        (whole, exponent), (high, low) = self.nearest(x, 1 / LN2), in_parts(EXACT_LN2, 12)
        return exponent, whole.fma(-low, whole.fma(-high, x))

    def quick_exp(self, x: Expression) -> Expression:
        """exp, for weights that are summed. In float32 it may give 0 below −87.7, and infinity above 88.4."""
        if x.dtype is FLOAT64:
            return self.exp(x)
        if not self.strict:
            return apply("exp2", x * (1 / LN2))
        exponent, rest = self._reduced(x.at_least(-88).at_most(88.7))
        return series.exp_excess(rest, rest + 1) * power_of_two(exponent, x)

    def exp(self, x: Expression, degree: int = 0) -> Expression:
        exponent, rest = self._reduced(x.at_least(by_width(x, -110, -750)).at_most(by_width(x, 90, 712)))
        if not self.strict:
            return self.keeping_nan(x, self.scaled(self.quick_exp(rest), exponent))
        return _grown(series.exp_excess(rest, rest, degree), exponent, x < 0)

    def _expm1(self, x: Expression) -> Expression:
        """exp(x) − 1, for an x whose exp is a normal number well short of the largest."""
        exponent, rest = self._reduced(x)
        scale = power_of_two(exponent, x)
        return series.exp_excess(rest, rest).fma(scale, scale - 1)

    def expm1(self, x: Expression) -> Expression:
        exponent, rest = self._reduced(x.at_least(-40).at_most(by_width(x, 88.8, 709.8)))
        half = power_of_two(exponent - 1, x)  # as 2^exponent may overflow where the result does not
        result = series.exp_excess(rest, rest).fma(half, half - 0.5) * 2
        return self.keeping_nan(x, (abs(x) < _NEGLIGIBLE).select(x, result))

    def _log_parts(self, x: Expression) -> Pair:
        """n and f such that |x| = 2ⁿ · (1 + f), with 1 + f from √½ to √2. x is finite, and not zero."""
        (is_tiny, normal, boost), root = self.normalised(x), bits(x.like(math.sqrt(0.5)))
        shifted = magnitude(normal) + (bits(x.like(1)) - root)
        m = ((shifted & 2 ** mantissa_bits(x) - 1) + root).bitcast(x.dtype)
        exponent = (shifted >> mantissa_bits(x)).to(INT32)
        exponent -= is_tiny.select(exponent.like(exponent_bias(x) + boost), exponent_bias(x))
        return exponent.to(x.dtype), m - 1

    def log(self, x: Expression, degree: int = 0) -> Expression:
        exponent, f = self._log_parts(x)
        return _logarithm(x, exponent.fma(LN2, series.log1p_near_zero(f, degree)))

    def log2(self, x: Expression) -> Expression:
        exponent, f = self._log_parts(x)
        return _logarithm(x, series.log1p_near_zero(f).fma(1 / LN2, exponent))

    def log10(self, x: Expression) -> Expression:
        """The large part is exact and is added last, so a power of ten gives a whole number."""
        (exponent, f), (high, low) = self._log_parts(x), in_parts(EXACT_LN2 / EXACT_LN10, 12)
        return _logarithm(x, exponent.fma(high, series.log1p_near_zero(f).fma(float(1 / EXACT_LN10), exponent * low)))

    def log1p(self, x: Expression) -> Expression:
        (exponent, f), is_small = self._log_parts(1 + x), (x > -0.29) & (x < 0.41)
        result = is_small.select(0, exponent).fma(LN2, series.log1p_near_zero(is_small.select(x, f)))
        return self.keeping_nan(x, (abs(x) < _NEGLIGIBLE).select(x, _logarithm(1 + x, result)))

    def _power_of_magnitude(self, base: Expression, y: Expression) -> Expression:
        """The logarithm's error is multiplied by y, so it needs more bits than the result has."""
        if self.float64 and base.dtype is FLOAT32:
            return self.exp(y.to(FLOAT64) * self.log(abs(base).to(FLOAT64), degree=4), degree=7).to(FLOAT32)
        exponent, f = self._log_parts(base)
        estimate, inside = (self._double_power if self.float64 else self._single_power)(exponent, f, y)
        extreme = (is_zero(base) ^ is_negative(y)).select(y.like(-inf), inf)
        estimate = (is_zero(base) | ~is_finite(base)).select(extreme, estimate)
        return (estimate > by_width(y, 130, 1026)).select(inf, (estimate < by_width(y, -152, -1077)).select(0, inside))

    def _single_power(self, exponent: Expression, f: Expression, y: Expression) -> Pair:
        """Roughly log₂ of a float32 power, and that power if it is in range. The exponent meets y in exact products."""
        rest = series.log1p_near_zero(f)
        estimate = y * rest.fma(1 / LN2, exponent)
        whole, high = self.round(estimate), head(y, 12)
        fraction = (y * rest).fma(1 / LN2, (y - high).fma(exponent, high.fma(exponent, -whole)))
        return estimate, self.scaled(apply("exp2", fraction), whole.to(INT32))

    def _double_power(self, exponent: Expression, f: Expression, y: Expression) -> Pair:
        """The same in float64. Each quantity is a head, whose products are exact, and a tail."""
        log_head, log_tail = _precise_log2(exponent, f)
        y_head = head(y, 26)
        high, low = y_head * log_head, (y - y_head).fma(log_head, y * log_tail)
        (whole, count), (ln2_head, ln2_tail) = self.nearest(high + low, 1), in_parts(EXACT_LN2, 26)
        fraction = head((high - whole) + low, 26)
        large, small = fraction * ln2_head, fraction.fma(ln2_tail, (((high - whole) - fraction) + low) * LN2)
        return y * log_head, _grown(large + series.exp_excess(large + small, small), count, whole < 0)

    def pow(self, base: Expression, y: Expression) -> Expression:
        one = bits(base.like(1))
        is_one = is_zero(y) | bits(base).equals(one) | magnitude(base).equals(one) & ~y.is_nan()
        size = is_one.select(1, (base.is_nan() | y.is_nan()).select(nan, self._power_of_magnitude(base, y)))
        is_whole = self.round(y).equals(y)
        is_odd = is_whole & ~self.round(y * 0.5).equals(y * 0.5)
        is_undefined = is_negative(base) & is_finite(base) & ~is_whole
        return is_undefined.select(nan, is_odd.select(with_sign(size, base), size))

    def sigmoid(self, x: Expression, times: Expression | float = 1) -> Expression:
        if self.strict:
            return times / (1 + self.quick_exp(-x))
        small = self.quick_exp(-abs(x))  # as a division by a huge number may give zero, or NaN
        return times * ((x < 0).select(small, 1) / (1 + small))

    def silu(self, x: Expression) -> Expression:
        return self.sigmoid(x, times=x)

    def tanh(self, x: Expression) -> Expression:
        grown = self._expm1((2 * abs(x)).at_most(by_width(x, 20, 40)))
        return self.keeping_nan(x, with_sign(grown / (grown + 2), x))

    def _erfc(self, a: Expression) -> Expression:
        """In float64, for a of at least 1."""
        a = a.at_most(28)
        high = head(a, 26)
        lost = (high - a) * (high + a)  # what the exact square of the head lacks
        return self.exp(-high * high) * lost.fma(lost.fma(lost.fma(1 / 6, 0.5), 1), 1) * series.scaled_erfc(a)

    def erf(self, x: Expression) -> Expression:
        if x.dtype is FLOAT64:
            return (abs(x) < 1).select(series.erf_near_zero(x), with_sign(1 - self._erfc(abs(x)), x))
        return self.keeping_nan(x, with_sign(self._expm1(series.log_erfc(x).at_least(-30)), x))

    def normal_cdf(self, x: Expression) -> Expression:
        a = abs(x) * math.sqrt(0.5)
        if x.dtype is FLOAT64:
            tail = (a < 1).select(1 - series.erf_near_zero(a), self._erfc(a)) * 0.5
        else:
            tail = self.quick_exp(series.log_erfc(a)) * 0.5
        tail = tail if self.strict else (abs(x) > 13).select(0, tail)
        return (x < 0).select(tail, 1 - tail)


def _grown(excess: Expression, exponent: Expression, is_small: Expression) -> Expression:
    """(1 + excess) · 2^exponent. That power may be no normal number, so a part of it goes into the sum."""
    part = is_small.select(excess.like(2.0**-64), 2.0**64)
    others = bits(power_of_two(exponent, excess)) + bits(excess.like(1)) - bits(part)
    return excess.fma(part, part) * others.bitcast(excess.dtype)


def _logarithm(x: Expression, usual: Expression) -> Expression:
    """A logarithm of x, given its value where x is positive and finite."""
    return is_zero(x).select(-inf, has_sign(x).select(nan, is_finite(x).select(usual, x)))


def _precise_log2(exponent: Expression, f: Expression) -> Pair:
    """log₂(2^exponent · (1 + f)) to some 63 bits, as a head and a tail. It is 2 · atanh(s) for s = f / (2 + f)."""
    inverse = 1 / (2 + f)
    s_head, f_head = head(f * inverse, 17), head(f, 26)
    s_tail = (((f - 2 * s_head) - s_head * f_head) - s_head * (f - f_head)) * inverse
    s = s_head + s_tail
    first, second = 3 * s_head, s_head * s_head * s_head  # the exact terms of 3 · atanh(s)
    others = s_tail.fma(s.fma(s + s_head, s_head.fma(s_head, 3)), 3 * series.atanh_excess(s))
    triple = head(first + second + others, 26)
    factor = 2 / (3 * EXACT_LN2)
    factor_head, factor_tail = in_parts(factor, 26)
    high, low = triple * factor_head, (((first - triple) + second) + others).fma(float(factor), triple * factor_tail)
    total = head(exponent + high + low, 26)
    return total, ((exponent - total) + high) + low
