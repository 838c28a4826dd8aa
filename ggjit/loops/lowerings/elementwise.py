"""Ops whose element depends only on the same element of each operand, or only on its own index."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial

from ggjit.graph import dims
from ggjit.graph.dims import Size, split_constant
from ggjit.graph.dtypes import FLOAT64, INT32, INT64, DType
from ggjit.graph.ops.unary import GELU_TANH_CUBIC, GELU_TANH_SCALE
from ggjit.loops.expressions import Apply, Expression, apply, constant
from ggjit.loops.ir import register_dtype
from ggjit.loops.lowering import Element, Operand, lowering

_FUNCTIONS = (
    *("add", "subtract", "multiply", "divide", "floor_divide", "remainder", "pow", "maximum", "minimum"),
    *("equal", "less", "less_equal", "abs", "floor", "round", "sqrt", "exp", "log", "sin", "cos", "tanh", "erf"),
    *("sigmoid", "silu"),
)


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
    "ceil": lambda x: -apply("floor", -x),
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
