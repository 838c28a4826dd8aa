"""Complex arithmetic as formulas in the real and imaginary parts. Branch cuts follow the sign of a zero, as in C99."""

from __future__ import annotations

from collections.abc import Callable
from math import inf, log, nan, pi
from typing import NamedTuple

from ggjit.graph.dtypes import BOOL, FLOAT64, real_dtype
from ggjit.loops.bits import by_width, is_finite, is_infinite, with_sign
from ggjit.loops.expressions import Apply, Expression, Number, apply, from_parts
from ggjit.loops.series import LN2


class Parts(NamedTuple):
    x: Expression
    y: Expression

    @classmethod
    def of(cls, z: Expression) -> Parts:
        if isinstance(z, Apply) and z.op == "complex":
            return cls(*z.operands)
        return cls(*(Apply(real_dtype(z.dtype), [z], part) for part in ("real", "imag")))

    @property
    def is_zero(self) -> Expression:
        return self.x.equals(0) & self.y.equals(0)

    @property
    def is_infinite(self) -> Expression:
        return is_infinite(self.x) | is_infinite(self.y)

    @property
    def size(self) -> Expression:
        return apply("hypot", *self)

    def scaled(self, factor: Number) -> Parts:
        return Parts(self.x * factor, self.y * factor)

    def unless(self, condition: Expression, x: Number, y: Number) -> Parts:
        return Parts(condition.select(x, self.x), condition.select(y, self.y))


def multiply(a: Parts, b: Parts) -> Parts:
    return Parts(a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x)


def divide(a: Parts, b: Parts) -> Parts:
    """Smith's method, which squares nothing. If the divisor's larger part is the imaginary one, both are turned."""
    is_steep = abs(b.y) > abs(b.x)
    a, b = (z.unless(is_steep, z.y, -z.x) for z in (a, b))
    ratio = b.is_zero.select(0, b.y / b.x)
    length = b.is_zero.select(0, b.y.fma(ratio, b.x))
    x, y = (b.is_zero.select(own, other.fma(ratio, own)) for own, other in ((a.x, a.y), (a.y, -a.x)))
    return Parts(x / length, y / length)


def _largest(z: Parts) -> float:
    """So far below the largest float that a few such numbers can be added."""
    return by_width(z.x, 2.0**124, 2.0**1020)


def _tamed(z: Parts) -> tuple[Parts, Expression]:
    """z times 2²ⁿ, so that its size is a normal number with room above it; and that n, as a float."""
    larger = abs(z.x).at_least(abs(z.y))
    is_huge, is_tiny = larger > _largest(z), larger < 1 / _largest(z)
    factor = is_huge.select(2.0**-4, is_tiny.select(larger.like(2.0**60), 1))
    return z.scaled(factor), is_huge.select(-2, is_tiny.select(larger.like(30), 0))


def sqrt(z: Parts) -> Parts:
    tame, count = _tamed(z)
    root = apply("sqrt", (abs(tame.x) + tame.size) * 0.5)
    large = root * (count < 0).select(4, (count > 0).select(root.like(2.0**-30), 1))
    small = z.is_zero.select(0, abs(z.y) / (2 * large))
    result = Parts(large, small).unless(z.x < 0, small, large).unless(is_infinite(z.y), inf, inf)
    return Parts(result.x, with_sign(result.y, z.y))


def _times(factor: Expression, other: Expression) -> Expression:
    """A product in which an exact zero outweighs an infinity or a NaN."""
    product = factor * other
    return product.is_nan().select(factor.equals(0).select(factor, other.equals(0).select(other, product)), product)


def _has_no_angle(z: Parts) -> Expression:
    return is_finite(z.x) & ~z.x.equals(0) & ~is_finite(z.y)


def _spun(z: Parts, real: Expression, imag: Expression, rest: Expression) -> Parts:
    """rest · (real · cos(y) + i · imag · sin(y)). An infinity at no known angle stays infinite."""
    x, y = (_times(_times(size, apply(op, z.y)), rest) for size, op in ((real, "cos"), (imag, "sin")))
    x = (is_infinite(real) & is_infinite(z.x) & ~is_finite(z.y)).select(inf, x)
    return Parts(x, y).unless(_has_no_angle(z), nan, nan)


def exp(z: Parts) -> Parts:
    is_steep = z.x > 40  # then it is taken in two halves, so that it cannot overflow before the result does
    first = apply("exp", is_steep.select(z.x * 0.5, z.x))
    return _spun(z, first, first, is_steep.select(first, 1))


def expm1(z: Parts) -> Parts:
    whole, half = exp(z), apply("sin", z.y * 0.5)
    near = apply("expm1", z.x + 0) * apply("cos", z.y) - 2 * half * half
    return Parts((abs(z.x) < 1).select(near, whole.x - 1), whole.y)


def _log(z: Parts, excess: Expression) -> Parts:
    """`excess` is |z|² − 1, which keeps its digits near the unit circle."""
    tame, count = _tamed(z)
    far = count.fma(-2 * LN2, apply("log", tame.size))
    return Parts((abs(excess) < 0.5).select(0.5 * apply("log1p", excess), far), apply("atan2", z.y, z.x))


def logarithm(z: Parts) -> Parts:
    a, b = z.unless(abs(z.y) > abs(z.x), z.y, z.x)
    return _log(z, (a - 1).fma(a + 1, b * b))


def log1p(z: Parts) -> Parts:
    return _log(Parts(z.x + 1, z.y), z.x.fma(z.x + 2, z.y * z.y))


def power(base: Parts, exponent: Parts) -> Parts:
    base, wide = (Parts(z.x.to(FLOAT64), z.y.to(FLOAT64)) for z in (base, exponent))
    of_zero = (wide.x > 0).select(wide.x.like(0), nan)
    result = exp(multiply(wide, logarithm(base))).unless(base.is_zero, of_zero, of_zero).unless(wide.is_zero, 1, 0)
    return Parts(*(part.to(exponent.x.dtype) for part in result))


def _hyperbolic(real: str, imaginary: str, z: Parts) -> Parts:
    """The real function of x times cos(y), and the imaginary one times sin(y)."""
    is_steep = abs(z.x) > 40  # then both are half of exp |x|, of which a part is kept for the end
    x = is_steep.select(z.x * 0.5, z.x)
    return _spun(z, apply(real, x), apply(imaginary, x), is_steep.select(2 * apply("cosh", x), 1))


def sinh(z: Parts) -> Parts:
    return _hyperbolic("sinh", "cosh", z)


def cosh(z: Parts) -> Parts:
    return _hyperbolic("cosh", "sinh", z)


def tanh(z: Parts) -> Parts:
    s, sine, cosine = apply("sinh", z.x), apply("sin", z.y), apply("cos", z.y)
    length = s.fma(s, cosine * cosine)
    result = Parts(_times(s * apply("cosh", z.x), 1 / length), _times(sine * cosine, 1 / length))
    fading = is_infinite(z.x).select(with_sign(s.like(0), z.y), 4 * sine * cosine * apply("exp", -2 * abs(z.x)))
    return result.unless(abs(z.x) > 20, with_sign(s.like(1), z.x), fading).unless(_has_no_angle(z), nan, nan)


def _roots(z: Parts) -> tuple[Parts, Parts, Parts]:
    """z with its huge parts scaled or cut down, and the roots of 1 − z and 1 + z. Kahan's formulas use them."""
    limit = _largest(z)
    z = z.scaled((abs(z.x).at_least(abs(z.y)) > limit).select(z.x.like(2.0**-4), 1))
    z = Parts(*(part.at_most(limit).at_least(-limit) for part in z))
    return z, sqrt(Parts(1 - z.x, -z.y)), sqrt(Parts(1 + z.x, z.y))


def _height(z: Parts) -> Expression:
    """The imaginary part of asin(z)."""
    _, a, b = _roots(z)
    size = abs(apply("asinh", a.x * b.y - a.y * b.x))
    size += (abs(z.x).at_least(abs(z.y)) > _largest(z)).select(size.like(4 * LN2), 0)
    return with_sign(z.is_infinite.select(inf, size), z.y)


def asin(z: Parts) -> Parts:
    cut, a, b = _roots(z)
    is_upright = z.x.equals(0) | is_finite(z.x) & is_infinite(z.y)
    return Parts(is_upright.select(z.x * 0, apply("atan2", cut.x, a.x * b.x - a.y * b.y)), _height(z))


def acos(z: Parts) -> Parts:
    _, a, b = _roots(z)
    angle = (z.x.equals(inf) & is_finite(z.y)).select(0, 2 * apply("atan2", a.x, b.x))
    return Parts(z.x.equals(0).select(pi / 2, angle), -_height(z))


def acosh(z: Parts) -> Parts:
    angle, height = acos(z)
    return Parts(abs(height), with_sign(angle, z.y))


def atanh(z: Parts) -> Parts:
    a, gap = abs(z.x), apply("hypot", 1 - abs(z.x), z.y)
    near_pole = 0.5 * (apply("log", apply("hypot", 1 + a, z.y)) - apply("log", gap))
    size = (gap < 0.5).select(near_pole, 0.25 * apply("log1p", a / gap / gap * 4))
    angle = 0.5 * apply("atan2", 2 * z.y, (1 - a).fma(1 + a, -z.y * z.y))
    angle = ((gap > 2.0**60) & ~z.y.is_nan()).select(with_sign(a.like(pi / 2), z.y), angle)
    return Parts(with_sign((z.is_infinite | a.equals(0)).select(0, size), z.x), angle)


def sign(z: Parts) -> Parts:
    """As in NumPy, one infinite part points along its axis."""
    tame = _tamed(z)[0]
    x, y = (is_infinite(a) & is_finite(b) for a, b in (z, z[::-1]))
    unit = Parts(
        x.select(with_sign(z.x.like(1), z.x), tame.x / tame.size),
        y.select(with_sign(z.y.like(1), z.y), tame.y / tame.size),
    )
    return unit.unless(z.is_zero, 0, 0)


def _turned(function: Callable[[Parts], Parts]) -> Callable[[Parts], Parts]:
    """−i · function(i · z)."""

    def turned(z: Parts) -> Parts:
        x, y = function(Parts(-z.y, z.x))
        return Parts(y, -x)

    return turned


_FORMULAS: dict[str, Callable[..., Parts | Expression]] = {
    "real": lambda z: z.x,
    "imag": lambda z: z.y,
    "add": lambda a, b: Parts(a.x + b.x, a.y + b.y),
    "subtract": lambda a, b: Parts(a.x - b.x, a.y - b.y),
    "negative": lambda z: Parts(-z.x, -z.y),
    "equal": lambda a, b: a.x.equals(b.x) & a.y.equals(b.y),
    "abs": lambda z: z.size,
    "round": lambda z: Parts(*(apply("round", part) for part in z)),
    "select": lambda condition, a, b: b.unless(condition, *a),
    "pow": power,
    "log": logarithm,
    "log2": lambda z: logarithm(z).scaled(1 / LN2),
    "log10": lambda z: logarithm(z).scaled(1 / log(10)),
    "sin": _turned(sinh),
    "cos": lambda z: cosh(Parts(-z.y, z.x)),
    "tan": _turned(tanh),
    "asinh": _turned(asin),
    "atan": _turned(atanh),
    **{each.__name__: each for each in (sqrt, exp, expm1, log1p, sinh, cosh, tanh, asin, acos, acosh, atanh)},
    "multiply": multiply,
    "divide": divide,
}


def decomposed(node: Apply) -> Expression:
    """An op that takes or gives complex values, in real ops between `real`, `imag` and `complex`."""
    source = node.operands[0]
    if node.op == "convert":
        z = Parts.of(source) if source.dtype.kind == "complex" else Parts(source, source.like(0))
        return ~z.is_zero if node.dtype is BOOL else from_parts(*(part.to(real_dtype(node.dtype)) for part in z))
    if node.op not in _FORMULAS:
        return node
    result = _FORMULAS[node.op](*(Parts.of(x) if x.dtype.kind == "complex" else x for x in node.operands))
    return from_parts(*result) if isinstance(result, Parts) else result
