"""Sines and cosines of angles of any size, and the arctangent."""

from __future__ import annotations

from fractions import Fraction
from functools import cache
from math import nan, pi, tan, tau

from ggjit.graph.dtypes import FLOAT32, FLOAT64, INT64, UINT64
from ggjit.loops import series
from ggjit.loops.bits import Pair, bits, by_width, has_sign, is_finite, is_zero, magnitude, with_sign
from ggjit.loops.expressions import Expression
from ggjit.loops.ir import Lookup
from ggjit.loops.math import Math

_NEAR = 2**20  # up to here, float arithmetic reduces an angle; it is quicker than the tables


def sin_cos_of_turn(turn: Expression) -> Pair:
    """The sine and the cosine of an integer whose whole range is one turn, as floats of its width."""
    quadrant, rest = _quarters(turn)
    width = 8 * turn.dtype.block_bytes
    return _turned(quadrant, rest.to(FLOAT32 if width == 32 else FLOAT64) * (tau / 2**width))


def sin_cos(math: Math, x: Expression) -> Pair:
    is_near = abs(x) <= (_NEAR if math.float64 else pi / 4)
    near, far = _near(math, abs(x)), _far_double(x.to(FLOAT64)) if math.float64 else _far_single(x)
    near, far = ((quadrant.to(bits(x).dtype), angle.to(x.dtype)) for quadrant, angle in (near, far))
    quadrant, angle = (is_near.select(a, is_near.branch(0, b)) for a, b in zip(near, far, strict=True))
    sine, cosine = _turned(quadrant, is_finite(x).select(angle, nan))
    return has_sign(x).select(-sine, sine), cosine


def _near(math: Math, x: Expression) -> Pair:
    """A moderate angle, as the nearest count of quarter turns and the angle that is left."""
    if not math.float64:
        return magnitude(x).like(0), x
    angle = x.to(FLOAT64)
    quarters, count = math.nearest(angle, 2 / pi)
    for part in series.in_parts(1 / (4 * series.turns_per_radian()), *[33] * by_width(x, 1, 3)):
        angle = quarters.fma(-part, angle)
    return count, angle


def _far_single(x: Expression) -> Pair:
    """|x| is m · 2^e, so its fraction of a turn is m times the 64 bits of 1 / 2π that start e places in."""
    per_unit = Lookup.of(_turns_of_last_places(), INT64, magnitude(x) >> 23)
    quadrant, rest = _quarters(per_unit * (magnitude(x) & 2**23 - 1 | 2**23).to(INT64))
    return quadrant, rest.to(FLOAT32) * (tau / 2**64)


def _far_double(x: Expression) -> Pair:
    """The same with 192 bits, since a float64 can lie within 2⁻⁶¹ of a quarter turn."""
    place = ((magnitude(x) >> 52) - (1075 - 64)).at_least(0)
    words = [Lookup.of(_words_of_a_turn(), UINT64, (place >> 6) + number) for number in range(4)]
    shift = (place & 63).to(UINT64)
    first, second, third = (words[n] << shift | words[n + 1] >> 1 >> 63 - shift for n in range(3))
    m = (magnitude(x) & 2**52 - 1 | 2**52).to(UINT64)
    low = m * second + _high_product(m, third)
    high = m * first + _high_product(m, second) + (low < m * second).to(UINT64)
    quadrant, rest = _quarters((high + (low >> 63)).to(INT64))  # with the carry, the low word counts as signed
    return quadrant, low.to(INT64).to(FLOAT64).fma(2.0**-64, rest.to(FLOAT64)) * (tau / 2**64)


def _high_product(a: Expression, b: Expression) -> Expression:
    """The high word of the product of two uint64."""
    (a1, a0), (b1, b0) = ((x >> 32, x & 2**32 - 1) for x in (a, b))
    middle = a1 * b0 + (a0 * b0 >> 32)
    return a1 * b1 + (middle >> 32) + (a0 * b1 + (middle & 2**32 - 1) >> 32)


def _quarters(turn: Expression) -> Pair:
    """An integer whose whole range is one turn, as the nearest count of quarter turns and what is left."""
    width = 8 * turn.dtype.block_bytes
    quadrant = turn + (1 << width - 3) >> width - 2
    return quadrant, turn - (quadrant << width - 2)


def _turned(quadrant: Expression, angle: Expression) -> Pair:
    """The sine and the cosine of so many quarter turns plus a small angle."""
    (sine, cosine), is_swapped = series.sin_cos_near_zero(angle), (quadrant & 1).equals(1)
    sine, cosine = is_swapped.select(cosine, sine), is_swapped.select(sine, cosine)
    return (quadrant & 2).equals(2).select(-sine, sine), (quadrant + 1 & 2).equals(2).select(-cosine, cosine)


@cache
def _turns_of_last_places() -> tuple[int, ...]:
    """For each float32 exponent, the turns that one unit in the last place makes, as a signed 64-bit fraction."""
    turns = (int(Fraction(2) ** (exponent - 150 + 64) * series.turns_per_radian()) for exponent in range(256))
    return tuple((each + 2**63) % 2**64 - 2**63 for each in turns)


@cache
def _words_of_a_turn() -> tuple[int, ...]:
    """1 / 2π in words of 64 bits. The first is its whole part."""
    return tuple(int(series.turns_per_radian() * 2 ** (64 * number)) % 2**64 for number in range(20))


def atan2(y: Expression, x: Expression) -> Expression:
    """The point is mirrored into the first eighth of the plane, and turned back by π / 4 if it is past half of that."""
    is_steep, is_diagonal = magnitude(y) > magnitude(x), magnitude(y).equals(magnitude(x))
    a, b = abs(is_steep.select(x, y)), abs(is_steep.select(y, x))
    scale = (b > 2.0**100).select(b.like(2.0**-50), 1)  # so that their sum is finite
    a, b = is_diagonal.select((~is_zero(a)).to(a.dtype), a * scale), is_diagonal.select(1, b * scale)
    is_turned = a > b * tan(pi / 8)
    angle = series.atan_near_zero(is_turned.select(a - b, a) / is_turned.select(a + b, b))
    angle = is_turned.select(angle + pi / 4, angle)
    angle = is_steep.select(pi / 2 - angle, angle)
    return (x.is_nan() | y.is_nan()).select(nan, with_sign(has_sign(x).select(pi - angle, angle), y))
