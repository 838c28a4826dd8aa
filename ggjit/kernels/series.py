"""The mathematics behind elementary functions and transforms, which every target's kernels share.

Each polynomial is fitted when the kernel is generated, to the function and range that stand beside its use.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import cache
from typing import Any, TypeAlias

import numpy as np

Value: TypeAlias = Any
"""Of any target."""

LN2 = math.log(2)
LN2_HIGH = round(LN2 * 2**12) / 2**12
"""It has few bits, so that its product with an exponent is exact."""

LOWEST = float(np.finfo(np.float32).min)
"""A running maximum starts here, not at −inf, so that a row of −inf gives weights of 0 and not NaN."""


def _fitted(x: Value, function: Callable[[float], float], low: float, high: float, degree: int) -> Value:
    fit = np.polynomial.Chebyshev.interpolate(np.vectorize(function), degree, [low, high])
    leading, *others = map(float, fit.convert(kind=np.polynomial.Polynomial).coef.real[::-1])
    total = x.like(leading)
    for coefficient in others:
        total = total.fma(x, coefficient)
    return total


def expm1_near_zero(x: Value, degree: int) -> Value:
    """Within log 2 / 2 of it."""
    return x * _fitted(x, lambda r: math.expm1(r) / r, -LN2 / 2, LN2 / 2, degree)


def log_near_one(m: Value, degree: int) -> Value:
    """From √½ to √2."""
    s = (m - 1) / (m + 1)
    return s * _fitted(s * s, lambda z: 2 * math.atanh(z**0.5) / z**0.5, 0, 0.03, degree)


def log_erfc(x: Value) -> Value:
    """log(erfc(a)) for a = |x|, as −a · (a + g). The excess g is smooth in u = 2 / (2 + a) − 0.5."""

    def excess(u: float) -> float:
        a = 2 / (u + 0.5) - 2
        return -math.log(math.erfc(a)) / a - a

    a = abs(x).at_most(10)
    return -a * (a + _fitted(2 / (2 + a) - 0.5, excess, 2 / 12 - 0.5, 0.5, 9))


def sin_cos_near_zero(angle: Value) -> tuple[Value, Value]:
    """Within π / 4 of it."""
    square, limit = angle * angle, (math.pi / 4) ** 2
    sine = angle * _fitted(square, lambda z: math.sin(z**0.5) / z**0.5, 0, limit, 4)
    return sine, _fitted(square, lambda z: math.cos(z**0.5), 0, limit, 4)


def turned(sine: Value, cosine: Value, quadrant: Value) -> tuple[Value, Value]:
    """By so many quarters of a turn."""
    swapped = (quadrant & 1) != 0
    sine, cosine = swapped.select(cosine, sine), swapped.select(sine, cosine)
    return ((quadrant & 2) != 0).select(-sine, sine), (((quadrant + 1) & 2) != 0).select(-cosine, cosine)


def butterflies(values: Sequence[Value]) -> Sequence[Value]:
    """The Walsh-Hadamard transform of a few values, unscaled."""
    if len(values) == 1:
        return values
    half = len(values) // 2
    pairs = list(zip(butterflies(values[:half]), butterflies(values[half:]), strict=True))
    return [a + b for a, b in pairs] + [a - b for a, b in pairs]


@cache
def turns_per_radian() -> Fraction:
    """1 / 2π to some 200 bits, by Machin's formula."""
    quarter = sum(
        Fraction((-1) ** n, 2 * n + 1) * (Fraction(4, 5 ** (2 * n + 1)) - Fraction(1, 239 ** (2 * n + 1)))
        for n in range(45)
    )
    return Fraction(1, 8) / quarter
