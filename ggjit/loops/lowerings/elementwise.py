"""Ops whose element depends only on the same element of each operand, or only on its own index."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from math import nan

from ggjit.graph import dims
from ggjit.graph.dims import Size, split_constant
from ggjit.graph.dtypes import BFLOAT16, BOOL, FLOAT16, FLOAT32, FLOAT64, INT32, INT64, DType
from ggjit.graph.ops.unary import GELU_TANH_CUBIC, GELU_TANH_SCALE
from ggjit.loops import bits, complexes
from ggjit.loops.complexes import Parts
from ggjit.loops.expressions import Apply, Expression, apply, constant, from_parts
from ggjit.loops.ir import register_dtype
from ggjit.loops.lowering import LITERALS, Element, Operand, lowering

_FUNCTIONS = (
    *("add", "subtract", "multiply", "divide", "floor_divide", "remainder", "maximum", "minimum"),
    *("equal", "less", "less_equal", "abs", "floor", "round", "sqrt", "exp", "log", "sin", "cos", "tanh", "erf"),
    *("sigmoid", "silu", "expm1", "log1p", "log2", "log10", "tan", "asin", "acos", "atan", "atan2", "sinh", "cosh"),
    *("asinh", "acosh", "atanh", "hypot", "logaddexp"),
)


def _whole(formula: Callable[[Expression], Expression]) -> Callable[[Expression], Expression]:
    """A rounding, which leaves integers as they are."""
    return lambda x: formula(x) if x.dtype.kind == "float" else x


def _any_part(test: Callable[[Expression], Expression], x: Expression) -> Expression:
    """Whether a float passes a test, or either part of a complex number. No integer does."""
    if x.dtype.kind == "complex":
        real, imag = Parts.of(x)
        return test(real) | test(imag)
    return test(x) if x.dtype.kind == "float" else constant(False, BOOL)


def _sign(x: Expression) -> Expression:
    if x.dtype.kind == "complex":
        return from_parts(*complexes.sign(Parts.of(x)))
    return (x > 0).select(1, (x < 0).select(-1, x.equals(0).select(0, x)))


def _is_small_exponent(number: complex) -> bool:
    """Whether a power is a few products, which lose a few ulps at most. A real one may have a root among them."""
    if isinstance(number, float) and number % 1 == 0.5:
        return -3 < number < 8
    return not number.imag and not number.real % 1 and (0 if isinstance(number, int) else -8) <= number.real <= 16


def _repeated_product(x: Expression, count: int) -> Expression:
    if count <= 1:
        return x if count else x.like(1)
    half = _repeated_product(x, count // 2)
    return half * half * x if count % 2 else half * half


@lowering("pow")
def power(out: Element, base: Operand, exponent: Operand) -> Expression:
    x = base(*out.index)
    if exponent.number is None:
        return apply("pow", x, exponent(*out.index))
    count, has_root = divmod(abs(exponent.number.real), 1)
    x = x.to(FLOAT64) if count > 4 and x.dtype.kind == "float" else x
    if not has_root:
        return _repeated_product(1 / x if exponent.number.real < 0 else x, int(count))
    root = apply("sqrt", (bits.is_infinite(x) | bits.is_zero(x)).select(abs(x), x))  # as pow gives these no sign
    if exponent.number > 0:
        return _repeated_product(abs(x), int(count)) * root
    return _repeated_product(1 / root, 2 * int(count) + 1)


LITERALS["pow"] = _is_small_exponent
LITERALS["floor_divide"] = LITERALS["remainder"] = lambda number: isinstance(number, int) and number > 1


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
    "ceil": _whole(lambda x: -apply("floor", -x)),
    "trunc": _whole(lambda x: bits.with_sign(apply("floor", abs(x)), x)),
    "sign": _sign,
    "square": lambda x: x * x,
    "reciprocal": lambda x: 1 / x,
    "copysign": bits.with_sign,
    "signbit": bits.has_sign,
    "isnan": partial(_any_part, Expression.is_nan),
    "isinf": partial(_any_part, bits.is_infinite),
    "isfinite": lambda x: ~_any_part(lambda part: ~bits.is_finite(part), x),
    "complex": from_parts,
    "real": lambda z: Parts.of(z).x,
    "imag": lambda z: Parts.of(z).y,
    "bitwise_left_shift": partial(_shift, operator.lshift),
    "bitwise_right_shift": partial(_shift, operator.rshift),
    "relu": lambda x: apply("maximum", x, 0),
    "rsqrt": lambda x: 1 / apply("sqrt", x),
    "gelu": _gelu,
    **dict.fromkeys(("copy", "identity", "stop_gradient"), lambda x: x),
}


def _elementwise(formula: Callable[..., Expression], out: Element, *operands: Operand, **attrs: object) -> Expression:
    return formula(*(x(*out.index) for x in operands), **attrs)


for _op, _formula in _FORMULAS.items():
    lowering(_op)(partial(_elementwise, _formula))


def _rounded_to_odd(x: Expression) -> Expression:
    """x as a float32 whose last bit tells whether anything was lost, so that rounding it again rounds as if once."""
    near = x.to(FLOAT32)
    truncated = bits.bits(near) - (abs(near.to(FLOAT64)) > abs(x)).to(INT32)
    return (truncated | (~near.to(FLOAT64).equals(x)).to(INT32)).bitcast(FLOAT32)


@lowering("astype")
def astype(out: Element, x: Operand, dtype: str) -> Expression:
    value = x(*out.index)
    if value.dtype is FLOAT64 and out.dtype is FLOAT16:
        return _rounded_to_odd(value)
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
