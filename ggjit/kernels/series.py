"""The mathematics behind elementary functions, which every target's kernels evaluate in their own way."""

from __future__ import annotations

import math
from collections.abc import Callable
from fractions import Fraction
from functools import cache

import numpy as np

LN2 = math.log(2)
LN2_HIGH = round(LN2 * 2**12) / 2**12
"""It has few bits, so that its product with an exponent is exact."""

LOWEST = float(np.finfo(np.float32).min)
"""A running maximum starts here, not at −inf, so that a row of −inf gives weights of 0 and not NaN."""


def polynomial(function: Callable[[float], float], low: float, high: float, degree: int) -> list[float]:
    """The coefficients of a close fit over a range, the highest power's first."""
    fit = np.polynomial.Chebyshev.interpolate(np.vectorize(function), degree, [low, high])
    return [float(coefficient) for coefficient in fit.convert(kind=np.polynomial.Polynomial).coef.real[::-1]]


def erfc_excess(u: float) -> float:
    """The g for which log(erfc(a)) = −a · (a + g). It is smooth in u = 2 / (2 + a) − 0.5."""
    a = 2 / (u + 0.5) - 2
    return -math.log(math.erfc(a)) / a - a


@cache
def turns_per_radian() -> Fraction:
    """1 / 2π to some 200 bits, by Machin's formula."""
    quarter = sum(
        Fraction((-1) ** n, 2 * n + 1) * (Fraction(4, 5 ** (2 * n + 1)) - Fraction(1, 239 ** (2 * n + 1)))
        for n in range(45)
    )
    return Fraction(1, 8) / quarter
