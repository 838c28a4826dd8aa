"""Ops whose element depends only on the same element of each operand, or only on its own index."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from math import nan

from ggjit.graph import dims
from ggjit.graph.dims import Size, split_constant
from ggjit.graph.dtypes import BFLOAT16, BOOL, FLOAT16, FLOAT64, INT32, INT64, DType
from ggjit.graph.ops.unary import GELU_TANH_CUBIC, GELU_TANH_SCALE
from ggjit.loops import bits
from ggjit.loops.expressions import Apply, Expression, apply, constant
from ggjit.loops.ir import register_dtype
from ggjit.loops.lowering import Element, Operand, lowering

_FUNCTIONS = (
    *("add", "subtract", "multiply", "divide", "floor_divide", "remainder", "pow", "maximum", "minimum"),
    *("equal", "less", "less_equal", "abs", "floor", "round", "sqrt", "exp", "log", "sin", "cos", "tanh", "erf"),
    *("sigmoid", "silu", "expm1", "log1p", "log2", "log10", "tan", "asin", "acos", "atan", "atan2", "sinh", "cosh"),
    *("asinh", "acosh", "atanh", "hypot", "logaddexp"),
)


def _on_floats(formula: Callable[[Expression], Expression], otherwise: bool | None = None) -> Callable[..., Expression]:
    """A formula that gives integers and booleans a fixed answer, or else leaves them as they are."""
    return lambda x: formula(x) if x.dtype.kind == "float" else x if otherwise is None else constant(otherwise, BOOL)


def _sign(x: Expression) -> Expression:
    return (x > 0).select(1, (x < 0).select(-1, x.equals(0).select(0, x)))


def _shift(shifted: Callable[[Expression, Expression], Expression], x: Expression, count: Expression) -> Expression:
    """As in NumPy, a count that is negative or past the width shifts every bit out."""
    last = 8 * x.dtype.block_bytes - 1
    return (count & ~last).equals(0).select(shifted(x, count & last), shifted(shifted(x, x.like(last)), x.like(1)))


def _gelu(x: Expression, approximate: str) -> Expression:
    if approximate == "tanh":
        return x * apply("sigmoid", (x * x).fma(GELU_TANH_CUBIC, 1) * x * (2 * GELU_TANH_SCALE))
    return x * apply("normal_cdf", x)


_FORMULAS: dict[str, Callable[..., Expression]] = {
    **{op: partial(apply, op) for op in _FUNCTIONS},
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "not_equal": lambda a, b: ~a.equals(b),
    **dict.fromkeys(("logical_and", "bitwise_and"), operator.and_),
    **dict.fromkeys(("logical_or", "bitwise_or"), operator.or_),
    **dict.fromkeys(("logical_xor", "bitwise_xor"), operator.xor),
    **dict.fromkeys(("logical_not", "bitwise_invert"), operator.invert),
    "where": Expression.select,
    "clip": lambda x, low, high: apply("minimum", apply("maximum", x, low), high),
    "negative": operator.neg,
    "ceil": _on_floats(lambda x: -apply("floor", -x)),
    "trunc": _on_floats(lambda x: bits.with_sign(apply("floor", abs(x)), x)),
    "sign": _sign,
    "square": lambda x: x * x,
    "reciprocal": lambda x: 1 / x,
    "copysign": bits.with_sign,
    "signbit": bits.has_sign,
    "isnan": _on_floats(Expression.is_nan, otherwise=False),
    "isinf": _on_floats(bits.is_infinite, otherwise=False),
    "isfinite": _on_floats(bits.is_finite, otherwise=True),
    "bitwise_left_shift": partial(_shift, operator.lshift),
    "bitwise_right_shift": partial(_shift, operator.rshift),
    "relu": lambda x: apply("maximum", x, 0),
    "rsqrt": lambda x: 1 / apply("sqrt", x),
    "gelu": _gelu,
    "copy": lambda x: x,
}


def _elementwise(formula: Callable[..., Expression], out: Element, *operands: Operand, **attrs: object) -> Expression:
    return formula(*(x(*out.index) for x in operands), **attrs)


for _op, _formula in _FORMULAS.items():
    lowering(_op)(partial(_elementwise, _formula))


@lowering("astype")
def astype(out: Element, x: Operand, dtype: str) -> Expression:
    value = x(*out.index)
    return Apply(out.dtype, [value], "saturate") if (value.dtype.kind, out.dtype.kind) == ("float", "int") else value


@lowering("nextafter")
def nextafter(out: Element, start: Operand, goal: Operand, dtype: str) -> Expression:
    x, toward = start(*out.index), goal(*out.index)
    step = {FLOAT16: 1 << 13, BFLOAT16: 1 << 16}.get(out.dtype, 1)  # in the bits of the register's float
    own, other = bits.magnitude(x), bits.magnitude(toward)
    grows = own.equals(0) | (other > own) & bits.has_sign(x).equals(bits.has_sign(toward))
    size = grows.select(own + step, own - step).bitcast(x.dtype)
    if out.dtype is FLOAT16:  # whose subnormal numbers and infinity are not those of float32
        size = (abs(x) <= 2.0**-14).select(abs(x) + grows.select(2.0**-24, -(2.0**-24)), size)
        size = bits.is_infinite(x).select(65504, size)
    is_there = bits.bits(x).equals(bits.bits(toward)) | (own | other).equals(0)
    moved = is_there.select(toward, bits.with_sign(size, own.equals(0).select(toward, x)))
    return (x.is_nan() | toward.is_nan()).select(nan, moved)


@lowering("assign")
def assign(out: Element, state: Operand, value: Operand) -> Expression:
    return value(*out.index)


def _number(value: Size | float, dtype: DType) -> Expression:
    """Only the part of a size that changes is an index, as an index may have just 32 bits."""
    if not isinstance(value, dims.Expr):
        return constant(value, dtype)
    fixed, changing = split_constant(value)
    return constant(value, dtype) if abs(fixed) < 2**30 else (constant(changing, INT64) + fixed).to(dtype)


@lowering("full")
def full(out: Element, shape: object, value: Size | float) -> Expression:
    return _number(value, register_dtype(out.dtype))


@lowering("arange")
def arange(out: Element, start: Size | float, step: float, count: Size) -> Expression:
    dtype = FLOAT64 if isinstance(start, float) else INT32 if out.dtype is INT32 else INT64
    distance = out.index[0].to(dtype) if step == 1 else out.index[0].to(dtype) * step
    return distance if isinstance(start, int) and not start else distance + _number(start, dtype)
