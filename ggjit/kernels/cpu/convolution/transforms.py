"""Winograd's ways to get m outputs of a filter of r taps from fewer than m · r products:

outputs = output(input(values) * filter(taps))
"""

from __future__ import annotations

from abc import ABC, abstractmethod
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
class Transforms(ABC):
    inputs: int
    """Along one axis of a patch. There are as many products."""
    outputs: int
    stride: int

    @property
    def taps(self) -> int:
        return self.inputs - (self.outputs - 1) * self.stride

    @abstractmethod
    def input(self, values: Values) -> Values: ...

    @abstractmethod
    def filter(self, taps: Values) -> Values: ...

    @abstractmethod
    def output(self, products: Values) -> Values: ...


@dataclass(frozen=True)
class AtPoints(Transforms):
    """F(m, r): polynomials are evaluated at pairs of points ±p, which share their terms, and at infinity.

    If the number of inputs is even, they are first evaluated at 0.
    """

    pairs: tuple[float, ...]

    @property
    def _has_zero(self) -> bool:
        return self.inputs % 2 == 0

    @property
    def _points(self) -> list[float]:
        return [*[0] * self._has_zero, *(sign * point for point in self.pairs for sign in (1, -1))]

    def input(self, values: Values) -> Values:
        results = [_combination(_vanishing_at(self._points[1:]), values)] if self._has_zero else []
        for point in self.pairs:
            others = [other for other in self._points if abs(other) != point]
            odd, even = (_combination(_vanishing_at(others), values[shift:]) for shift in (0, 1))
            results += [odd.fma(point, even), odd.fma(-point, even)]
        return [*results, _combination(_vanishing_at(self._points), values)]

    def filter(self, taps: Values) -> Values:
        scales = [prod(point - other for other in self._points if other != point) for point in self._points]
        rows = ([p**power / scale for power in range(self.taps)] for p, scale in zip(self._points, scales, strict=True))
        return [*(_combination(row, taps) for row in rows), taps[-1]]

    def output(self, products: Values) -> Values:
        paired = products[self._has_zero : -1]
        pairs = list(zip(paired[::2], paired[1::2], strict=True))
        parts = [a + b for a, b in pairs], [a - b for a, b in pairs]
        results = [_combination((p**power for p in self.pairs), parts[power % 2]) for power in range(self.outputs)]
        return [results[0] + products[0] if self._has_zero else results[0], *results[1:-1], results[-1] + products[-1]]


@dataclass(frozen=True)
class ByPhases(Transforms):
    """For a stride of 2: F(2, 2) on the even inputs, while the odd ones meet only the middle tap."""

    def input(self, values: Values) -> Values:
        a, b, c, d, e = values
        return [a - c, b, c, d, e - c]

    def filter(self, taps: Values) -> Values:
        first, middle, last = taps
        return [first, middle, first + last, middle, last]

    def output(self, products: Values) -> Values:
        a, b, c, d, e = products
        return [a + b + c, c + d + e]


TRANSFORMS = AtPoints(4, 2, 1, (1,)), AtPoints(6, 4, 1, (0.625, 1.5)), ByPhases(5, 2, 2)
"""For 3 × 3 filters."""

LINE_TRANSFORMS = (
    AtPoints(5, 4, 1, (0.375, 1.25)),
    AtPoints(6, 4, 1, (0.625, 1.5)),
    AtPoints(7, 4, 1, (0.25, 0.875, 1.75)),
    AtPoints(8, 4, 1, (0.5, 1, 2)),
)
"""For filters of one row, with 2 to 5 taps. Of all eighths, these points magnify rounding errors least."""


def on_both_axes(transform: Callable[[Values], Values], square: Values) -> list[Value]:
    """Transforms the columns and then the rows of a square, which is listed row by row."""
    side = isqrt(len(square))
    columns = [transform(square[column::side]) for column in range(side)]
    return [value for row in zip(*columns, strict=True) for value in transform(row)]
