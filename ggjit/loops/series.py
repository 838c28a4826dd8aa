"""The polynomials and constants behind the elementary functions.

Each polynomial is fitted when a kernel first needs it, in 60 digits, to the function and range that stand beside its
use. Of two degrees, the first is for float32 and the second for float64.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from decimal import Context, Decimal, localcontext
from fractions import Fraction
from functools import cache

import numpy as np

from ggjit.loops.bits import by_width
from ggjit.loops.expressions import Expression

_PRECISE = Context(prec=60)

EXACT_LN2, EXACT_LN10 = (Fraction(_PRECISE.ln(number)) for number in (2, 10))
LN2 = float(EXACT_LN2)

LOWEST = float(np.finfo(np.float32).min)
"""A running maximum starts here, not at −inf, so that a row of −inf gives weights of 0 and not NaN."""

_Function = Callable[[Decimal], Decimal]


def in_parts(number: Fraction, *bits: int) -> list[float]:
    """Floats that add up to a number. The first have only so many bits each, so that their products can be exact."""
    parts = []
    for count in bits:
        unit = Fraction(2) ** (math.frexp(number)[1] - count)
        parts.append(float(round(number / unit) * unit))
        number -= Fraction(parts[-1])
    return [*parts, float(number)]


@cache
def turns_per_radian() -> Fraction:
    """1 / 2π to some 1,300 bits, by Machin's formula."""
    one = 1 << 1344
    terms = ((4 * one // 5**odd - one // 239**odd) // odd for odd in range(1, 581, 2))
    return Fraction(one, 8 * sum(-term if n % 2 else term for n, term in enumerate(terms)))


@cache
def _coefficients(function: _Function, low: float, high: float, degree: int) -> list[float]:
    """Of the polynomial through a function's values at Chebyshev's points, by Newton's differences; highest first."""
    cosines = (math.cos(math.pi * (n + 0.5) / (degree + 1)) for n in range(degree + 1))
    with localcontext(_PRECISE):
        points = [Decimal((high + low + (high - low) * cosine) / 2) for cosine in cosines]
        differences = [*map(function, points)]
        for order in range(1, degree + 1):
            for n in range(degree, order - 1, -1):
                differences[n] = (differences[n] - differences[n - 1]) / (points[n] - points[n - order])
        polynomial: list[Decimal] = []
        for point, difference in zip(points[::-1], differences[::-1], strict=True):
            pairs = zip([*polynomial, difference], [Decimal(0), *polynomial], strict=True)
            polynomial = [a - point * b for a, b in pairs]
    return [*map(float, polynomial)]


def _fitted(x: Expression, function: _Function, low: float, high: float, degree: int) -> Expression:
    leading, *others = _coefficients(function, low, high, degree)
    total = x.like(leading)
    for coefficient in others:
        total = total.fma(x, coefficient)
    return total


def _series(divisor: Callable[[int], float]) -> _Function:
    """The function that is the sum of xⁿ / divisor(n)."""
    return lambda x: sum((x**n / Decimal(divisor(n)) for n in range(1, 40)), 1 / Decimal(divisor(0)))


def _root_of_pi() -> Decimal:
    turns = turns_per_radian()
    return (Decimal(turns.denominator) / turns.numerator / 2).sqrt()


def _scaled_erfc(u: Decimal) -> Decimal:
    """a · exp(a²) · erfc(a) for u = (a − 4) / (a + 4), by its continued fraction."""
    fraction = a = 4 * (1 + u) / (1 - u)
    for n in range(400, 0, -1):
        fraction = a + n / (2 * fraction)
    return a / fraction / _root_of_pi()


def _excess(u: Decimal) -> Decimal:
    a = 2 / (float(u) + 0.5) - 2
    return Decimal(-math.log(math.erfc(a)) / a - a)


_EXP = _series(lambda n: math.factorial(n + 2))
_ATANH, _ATANH_REST = _series(lambda n: n + 1.5), _series(lambda n: 2 * n + 5)
_ATAN = _series(lambda n: -((-1) ** n) * (2 * n + 3))
_SIN = _series(lambda n: -((-1) ** n) * math.factorial(2 * n + 3))
_COS = _series(lambda n: -((-1) ** n) * math.factorial(2 * n + 2))
_GAUSSIAN = _series(lambda n: (-1) ** n * math.factorial(n) * (2 * n + 1))


def _erf(z: Decimal) -> Decimal:
    return 2 * _GAUSSIAN(z) / _root_of_pi()


def exp_excess(x: Expression, plus: Expression, degree: int = 0) -> Expression:
    """Approximates exp(x) − 1 − x + plus, for |x| ≤ ln(2) / 2."""
    return (x * x).fma(_fitted(x, _EXP, -LN2 / 2, LN2 / 2, degree or by_width(x, 4, 10)), plus)


def log1p_near_zero(f: Expression, degree: int = 0) -> Expression:
    """Approximates log(1 + f) for 1 + f from √½ to √2, as 2 · atanh(s)."""
    s = f / (2 + f)
    z = s * s
    return s.fma(z.fma(_fitted(z, _ATANH, 0, 0.03, degree or by_width(f, 2, 6)), -f), f)


def atanh_excess(s: Expression) -> Expression:
    """Approximates atanh(s) − s − s³ / 3 in float64, for s² ≤ 0.03."""
    z = s * s
    return s * z * z * _fitted(z, _ATANH_REST, 0, 0.03, 6)


def atan_near_zero(t: Expression) -> Expression:
    """Approximates atan(t) for |t| ≤ tan(π / 8)."""
    z = t * t
    return (t * z).fma(_fitted(z, _ATAN, 0, 0.172, by_width(t, 4, 10)), t)


def sin_cos_near_zero(angle: Expression) -> tuple[Expression, Expression]:
    """Approximates the sine and the cosine for |angle| ≤ π / 4."""
    z, limit = angle * angle, (math.pi / 4) ** 2
    sine = (angle * z).fma(_fitted(z, _SIN, 0, limit, by_width(z, 3, 5)), angle)
    return sine, z.fma(_fitted(z, _COS, 0, limit, by_width(z, 3, 6)), 1)


def log_erfc(x: Expression) -> Expression:
    """Approximates log(erfc(a)) in float32 for a = |x|, as −a · (a + g). g is smooth in u = 2 / (2 + a) − 0.5."""
    a = abs(x).at_most(10)
    return -a * (a + _fitted(2 / (2 + a) - 0.5, _excess, 2 / 12 - 0.5, 0.5, 9))


def erf_near_zero(x: Expression) -> Expression:
    """Approximates erf(x) in float64 for |x| ≤ 1."""
    return x * _fitted(x * x, _erf, 0, 1, 11)


def scaled_erfc(a: Expression) -> Expression:
    """Approximates exp(a²) · erfc(a) in float64 for a from 1 to 28."""
    return _fitted((a - 4) / (a + 4), _scaled_erfc, -0.6, 0.75, 19) / a
