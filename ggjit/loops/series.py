"""The polynomials and constants behind the elementary functions.

Each polynomial is fitted when a kernel first needs it, to the function and range that stand beside its use.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from fractions import Fraction
from functools import cache

import numpy as np

from ggjit.loops.expressions import Expression

LN2 = math.log(2)
LN2_HIGH = round(LN2 * 2**12) / 2**12
"""The leading bits of ln(2). They are few, so that their product with an exponent is exact."""

LOWEST = float(np.finfo(np.float32).min)
"""A running maximum starts here, not at −inf, so that a row of −inf gives weights of 0 and not NaN."""


def _fitted(x: Expression, function: Callable[[float], float], low: float, high: float, degree: int) -> Expression:
    fit = np.polynomial.Chebyshev.interpolate(np.vectorize(function), degree, [low, high])
    leading, *others = map(float, fit.convert(kind=np.polynomial.Polynomial).coef.real[::-1])
    total = x.like(leading)
    for coefficient in others:
        total = total.fma(x, coefficient)
    return total


def expm1_near_zero(x: Expression, degree: int) -> Expression:
    """Approximates exp(x) − 1 for |x| ≤ ln(2) / 2."""
    return x * _fitted(x, lambda r: math.expm1(r) / r, -LN2 / 2, LN2 / 2, degree)


def log_near_one(m: Expression, degree: int) -> Expression:
    """Approximates log(m) for m from √½ to √2."""
    s = (m - 1) / (m + 1)
    return s * _fitted(s * s, lambda z: 2 * math.atanh(z**0.5) / z**0.5, 0, 0.03, degree)


def log_erfc(x: Expression) -> Expression:
    """Approximates log(erfc(a)) for a = |x|, as −a · (a + g). The excess g is smooth in u = 2 / (2 + a) − 0.5."""

    def excess(u: float) -> float:
        a = 2 / (u + 0.5) - 2
        return -math.log(math.erfc(a)) / a - a

    a = abs(x).at_most(10)
    return -a * (a + _fitted(2 / (2 + a) - 0.5, excess, 2 / 12 - 0.5, 0.5, 9))


def sin_cos_near_zero(angle: Expression) -> tuple[Expression, Expression]:
    """Approximates the sine and the cosine for |angle| ≤ π / 4."""
    square, limit = angle * angle, (math.pi / 4) ** 2
    sine = angle * _fitted(square, lambda z: math.sin(z**0.5) / z**0.5, 0, limit, 4)
    return sine, _fitted(square, lambda z: math.cos(z**0.5), 0, limit, 4)


@cache
def turns_per_radian() -> Fraction:
    """1 / 2π to some 200 bits, by Machin's formula."""
    one = 1 << 256
    terms = ((4 * one // 5**odd - one // 239**odd) // odd for odd in range(1, 91, 2))
    return Fraction(one, 8 * sum(-term if n % 2 else term for n, term in enumerate(terms)))
