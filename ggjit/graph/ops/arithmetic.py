"""Elementwise arithmetic on two operands."""

from __future__ import annotations

from math import inf, nan

import numpy as np

from ggjit.graph.cases import Case, N, bools, floats, ints
from ggjit.graph.dtypes import Array, as_dtype
from ggjit.graph.op import op, ops, per_element, piecewise_constant
from ggjit.graph.operands import TensorLike, unify
from ggjit.graph.ops.elementwise import any_dtype, apply, binary, numbers, ordered, reals, to_float, to_real_float
from ggjit.graph.ops.views import copy
from ggjit.graph.tensor import Tensor

_FLOATS = Case(floats(N, 37, special=(nan, inf, 0)), floats(37, special=(-inf,)))
_INTS = Case(ints(5, 19), ints(5, 1, dtype="int64"))
_BOOLS = Case(bools(67), bools(67))
_COMPLEX = Case(floats(N, 37, dtype="complex64"), floats(37, dtype="complex64"))
_DIVISIONS = [
    Case(floats(7, 37, special=(1e30, inf, 0)), floats(37, special=(0, -inf, 1e-3))),
    Case(ints(67, special=(-(2**31),)), ints(67, low=-3, high=4)),
    Case(ints(67, dtype="uint8", low=0, high=256), ints(67, dtype="uint8", low=0, high=256, special=(0, 255))),
]


def _shared(g: Tensor, first_loses: Tensor, second_loses: Tensor) -> tuple[Tensor, Tensor]:
    """The gradients of a `maximum` or a `minimum`. Operands that tie get half each."""
    pairs = (first_loses, second_loses), (second_loses, first_loses)
    first, second = (ops.where(theirs, g, ops.where(own, 0, g * 0.5)) for own, theirs in pairs)
    return first, second


def _atan2_gradient(g: Tensor, y: Tensor, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    radius = hypot(a, b)
    return g * (b / radius) / radius, -g * (a / radius) / radius


def _hypot_gradient(g: Tensor, y: Tensor, a: Tensor, b: Tensor) -> list[Tensor]:
    return [g * (x / ops.where(y == 0, 1, y)) for x in (a, b)]


def _logaddexp_gradient(g: Tensor, y: Tensor, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    lead = ops.where(ops.isinf(a) & (a == b), 0, a - b)
    return g * ops.sigmoid(lead), g * ops.sigmoid(-lead)


add = binary(
    "add",
    np.add,
    any_dtype,
    [
        _FLOATS,
        _INTS,
        _BOOLS,
        Case(floats(), floats()),
        Case(floats(3, 0, 2), floats(2)),
        Case(floats(2, 1, 3, 1, 2, 5), floats(3, 1, 2, 1, 1)),
        Case(floats(61, 1031), floats(61, 1)),
        Case(floats(3, 37, dtype="float16"), floats(37, dtype="float16")),
        Case(floats(3, 37, dtype="bfloat16"), 2.5),
        Case(floats(7, dtype="float64"), ints(7)),
    ],
    gradient=lambda g, y, a, b: (g, g),
)
subtract = binary("subtract", np.subtract, numbers, [_FLOATS, _INTS], gradient=lambda g, y, a, b: (g, -g))
multiply = binary(
    "multiply",
    np.multiply,
    any_dtype,
    [_FLOATS, _INTS, _BOOLS, Case(floats(N, 3), N)],
    gradient=lambda g, y, a, b: (g * b, g * a),
)
divide = binary(
    "divide",
    np.divide,
    to_float,
    [_FLOATS, _INTS, _COMPLEX],
    flops=4,
    gradient=lambda g, y, a, b: (g / b, -(g / b) * y),
)
floor_divide = binary("floor_divide", np.floor_divide, reals, _DIVISIONS, flops=20, gradient=piecewise_constant)
remainder = binary(
    "remainder", np.remainder, reals, _DIVISIONS, flops=20, gradient=lambda g, y, a, b: (g, -g * (a // b))
)
maximum = binary(
    "maximum", np.maximum, ordered, [_FLOATS, _INTS, _BOOLS], gradient=lambda g, y, a, b: _shared(g, a < b, a > b)
)
minimum = binary(
    "minimum", np.minimum, ordered, [_FLOATS, _INTS, _BOOLS], gradient=lambda g, y, a, b: _shared(g, a > b, a < b)
)
_PLANE = [Case(floats(5, 37, special=(nan, inf, -inf, 0, -0.0, 1e30)), floats(37, special=(0, -0.0, inf, 1e30)))]

atan2 = binary("atan2", np.arctan2, to_real_float, _PLANE, flops=40, gradient=_atan2_gradient)
copysign = binary(
    "copysign", np.copysign, to_real_float, _PLANE, gradient=lambda g, y, a, b: (g * ops.sign(a) * ops.sign(y), None)
)
hypot = binary("hypot", np.hypot, to_real_float, _PLANE, flops=20, gradient=_hypot_gradient)
logaddexp = binary("logaddexp", np.logaddexp, to_real_float, _PLANE, flops=50, gradient=_logaddexp_gradient)


@op(
    evaluate=lambda a, b, dtype: np.nextafter(*(x.astype(as_dtype(dtype).dtype) for x in (a, b))),
    gradient=lambda g, y, a, b, dtype: (g, None),
    cases=_PLANE,
    flops=per_element(8),
    elementwise=True,
)
def nextafter(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """The number of their dtype that comes next after `x1`, in the direction of `x2`."""
    x1, x2 = unify(x1, x2, rule=lambda dtype: to_real_float("nextafter", dtype))
    return apply("nextafter", x1, x2, rule=any_dtype, dtype=x1.dtype.name)


def _power(base: Array, exponent: Array) -> Array:
    if base.dtype.kind in "fc":
        return np.asarray(np.power(base, exponent))
    # A negative power of an integer is truncated toward zero, where NumPy would raise.
    whole = np.power(base, np.where(exponent < 0, exponent & 1, exponent))
    return np.where((exponent < 0) & (np.abs(base) != 1), 0, whole)


def _power_gradient(g: Tensor, y: Tensor, base: Tensor, exponent: Tensor) -> tuple[Tensor, Tensor]:
    """It avoids 0 · ∞ at a base of 0. A constant exponent stays constant, so a small power stays a few products."""
    is_flat = exponent == 0 if exponent.base.op == "constant" else (exponent == 0) & (base == 0)
    slope = exponent * base ** ops.where(is_flat, 0, exponent - 1)
    return g * slope, g * y * ops.log(ops.where(base == 0, 1, base))


pow = binary(
    "pow",
    _power,
    numbers,
    [
        Case(floats(7, 37, low=0.1, special=(0, 1, inf, nan)), floats(37, special=(0, inf, -inf))),
        Case(floats(7, 37, special=(0, -1, -inf)), ints(37, low=-3, high=5)),
        Case(floats(37), 0.5),
        Case(floats(37, dtype="float64", low=0.1), floats(37, dtype="float64")),
        Case(ints(67, low=-4, high=5), ints(67, low=-2, high=9)),
    ],
    flops=60,
    gradient=_power_gradient,
)


@op(
    evaluate=lambda x, low, high: np.minimum(np.maximum(x, low), high),
    decompose=lambda x, low, high: minimum(maximum(x, low), high),
    cases=[Case(floats(N, 37, special=(nan,)), -1, floats(37)), Case(ints(19), -5, 5)],
    flops=per_element(2),
    elementwise=True,
)
def clip(x: TensorLike, /, min: TensorLike = None, max: TensorLike = None) -> Tensor:
    """Limits `x` to the range from `min` to `max`. Either may be left out."""
    if min is None:
        return copy(x) if max is None else minimum(x, max)
    return maximum(x, min) if max is None else apply("clip", x, min, max, rule=reals)
