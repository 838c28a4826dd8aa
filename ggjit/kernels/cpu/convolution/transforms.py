"""The transforms of Winograd's F(m, 3), which gives m outputs of a 3-tap filter from m + 2 products.

They evaluate polynomials at 0, at some pairs of points ±p, and at infinity. The two points of a pair share their even
and odd terms.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from math import isqrt, prod

import numpy as np

from ggjit.kernels.jit.values import Value

Values = Sequence[Value]


def _combination(factors: Iterable[float], values: Values) -> Value:
    terms = [(float(factor), value) for factor, value in zip(factors, values, strict=False) if factor]
    (first, total), *rest = sorted(terms, key=lambda term: term[0] != 1)
    total = total * first
    for factor, value in rest:
        total = value.fma(factor, total)
    return total


def _vanishing_at(roots: Iterable[float]) -> Iterable[float]:
    """The coefficients of that polynomial, lowest first."""
    return np.atleast_1d(np.poly(list(roots)))[::-1]


@dataclass(frozen=True)
class Transforms:
    pairs: tuple[float, ...]

    @property
    def outputs(self) -> int:
        """Along one axis of a patch."""
        return 2 * len(self.pairs)

    @property
    def inputs(self) -> int:
        return self.outputs + 2

    @property
    def _points(self) -> list[float]:
        return [0, *(sign * point for point in self.pairs for sign in (1, -1))]

    def input(self, values: Values) -> Values:
        results = [_combination(_vanishing_at(self._points[1:]), values)]
        for point in self.pairs:
            others = [other for other in self._points if abs(other) != point]
            odd, even = (_combination(_vanishing_at(others), values[shift:]) for shift in (0, 1))
            results += [odd.fma(point, even), odd.fma(-point, even)]
        return [*results, _combination(_vanishing_at(self._points), values)]

    def filter(self, taps: Values) -> Values:
        scales = [prod(point - other for other in self._points if other != point) for point in self._points]
        rows = ([point**power / scale for power in range(3)] for point, scale in zip(self._points, scales, strict=True))
        return [*(_combination(row, taps) for row in rows), taps[2]]

    def output(self, products: Values) -> Values:
        pairs = list(zip(products[1:-1:2], products[2:-1:2], strict=True))
        parts = [a + b for a, b in pairs], [a - b for a, b in pairs]
        results = [_combination((p**power for p in self.pairs), parts[power % 2]) for power in range(self.outputs)]
        return [results[0] + products[0], *results[1:-1], results[-1] + products[-1]]


SMALL, LARGE = Transforms((1,)), Transforms((0.625, 1.5))
"""F(2, 3) and F(4, 3)."""


def on_both_axes(transform: Callable[[Values], Values], square: Values) -> list[Value]:
    """Transforms the columns and then the rows of a square, which is listed row by row."""
    side = isqrt(len(square))
    columns = [transform(square[column::side]) for column in range(side)]
    return [value for row in zip(*columns, strict=True) for value in transform(row)]
