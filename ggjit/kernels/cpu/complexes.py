"""Complex values in registers, as a value of real parts beside one of imaginary parts."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from ggjit.kernels.jit.builder import Variable
from ggjit.kernels.jit.values import Value


class Complex(NamedTuple):
    real: Value
    imag: Value

    def splat(self, lanes: int | None) -> Complex:
        return Complex(self.real.splat(lanes), self.imag.splat(lanes))

    def fold(self, combine: Callable[[Any, Any], Any]) -> Complex:
        value = self
        while value.real.lanes:
            value = combine(*map(Complex, value.real.halves(), value.imag.halves()))
        return value


class _ComplexVariable:
    def __init__(self, initial: Complex) -> None:
        self._parts = [*map(Variable, initial)]

    @property
    def value(self) -> Complex:
        return Complex(*(part.value for part in self._parts))

    @value.setter
    def value(self, value: Complex) -> None:
        for part, new in zip(self._parts, value, strict=True):
            part.value = new


def variable(initial: Value | Complex) -> Any:
    """A `Variable` that can also be complex."""
    return _ComplexVariable(initial) if isinstance(initial, Complex) else Variable(initial)


def select(condition: Value, a: Any, b: Any) -> Any:
    return Complex(*map(condition.select, a, b)) if isinstance(a, Complex) else condition.select(a, b)
