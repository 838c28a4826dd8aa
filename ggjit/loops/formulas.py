"""Functions of real floats that are a formula in other functions, and so are the same on every target."""

from __future__ import annotations

from collections.abc import Callable
from math import inf, nan

from ggjit.loops.bits import by_width, is_infinite, with_sign
from ggjit.loops.expressions import Expression, apply
from ggjit.loops.series import LN2

_HUGE = 2.0**60  # from here on, a 1 beside it is lost in either width; and its square is a float32
_STEEP = (
    40  # from here on, exp(−x) is lost beside exp(x), which is taken in two halves so that it cannot overflow early
)


def _other_leg(x: Expression) -> Expression:
    return apply("sqrt", (1 - x) * (1 + x))


def sinh(x: Expression) -> Expression:
    is_steep = abs(x) > _STEEP
    grown = apply("expm1", abs(x) * is_steep.select(x.like(0.5), 1))
    return with_sign(is_steep.select(0.5 * (grown + 1) * (grown + 1), 0.5 * (grown + grown / (grown + 1))), x)


def cosh(x: Expression) -> Expression:
    is_steep = abs(x) > _STEEP
    grown = apply("exp", abs(x) * is_steep.select(x.like(0.5), 1))
    return is_steep.select(0.5 * grown * grown, grown.fma(0.5, 0.5 / grown))


def _area(size: Expression, excess: Expression) -> Expression:
    """log(1 + excess), where that is log(2 · size) for a huge size."""
    is_huge = size > _HUGE
    return apply("log1p", is_huge.select(size, excess)) + is_huge.select(size.like(LN2), 0)


def asinh(x: Expression) -> Expression:
    return with_sign(_area(abs(x), abs(x) + x * x / (1 + apply("sqrt", x.fma(x, 1)))), x)


def acosh(x: Expression) -> Expression:
    return (x < 1).select(nan, _area(x, (x - 1) + apply("sqrt", (x - 1) * (x + 1))))


def atanh(x: Expression) -> Expression:
    size = 0.5 * apply("log1p", 2 * abs(x) / (1 - abs(x)))
    return with_sign(abs(x).equals(1).select(inf, size), x)


def hypot(a: Expression, b: Expression) -> Expression:
    """Extreme operands are scaled by a power of two, so that their squares are normal numbers."""
    larger, (limit, step) = abs(a).at_least(abs(b)), by_width(a, (2.0**50, 2.0**90), (2.0**500, 2.0**600))
    down, up = ((larger > limit).select(1 / by, (larger < 1 / limit).select(by, a.like(1))) for by in (step, 1 / step))
    x, y = a * down, b * down
    return (is_infinite(a) | is_infinite(b)).select(inf, apply("sqrt", x.fma(x, y * y)) * up)


def logaddexp(a: Expression, b: Expression) -> Expression:
    gap = a.equals(b).select(0, abs(a - b))  # for two infinities too
    return apply("maximum", a, b) + apply("log1p", apply("exp", -gap))


FORMULAS: dict[str, Callable[..., Expression]] = {
    "tan": lambda x: apply("sin", x) / apply("cos", x),
    "asin": lambda x: apply("atan2", x, _other_leg(x)),
    "acos": lambda x: apply("atan2", _other_leg(x), x),
    "atan": lambda x: apply("atan2", x, 1),
    **{function.__name__: function for function in (sinh, cosh, asinh, acosh, atanh)},
    "hypot": hypot,
    "logaddexp": logaddexp,
}
