"""Elementwise functions of one operand, and conversion between dtypes."""

from __future__ import annotations

import math
from math import inf, nan

import numpy as np

from ggjit.errors import ArgumentError, DTypeError
from ggjit.graph.arrays import as_array
from ggjit.graph.building import new_tensor
from ggjit.graph.cases import Case, N, bools, floats, ints, weights
from ggjit.graph.dims import Expr
from ggjit.graph.dtypes import FLOAT32, QUANTIZED, Array, DTypeLike, as_dtype, plain_dtype, real_dtype
from ggjit.graph.leaves import constant
from ggjit.graph.op import op, ops, per_element, piecewise_constant
from ggjit.graph.operands import TensorLike, as_tensor
from ggjit.graph.ops.complexes import conj, real
from ggjit.graph.ops.elementwise import apply, numbers, reals, to_float, to_real_float, unary
from ggjit.graph.tensor import Tensor

_ODD = (nan, inf, -inf, 0.0)
_USUAL = [Case(floats(N, 37, low=-6, high=6, special=_ODD)), Case(floats(67, low=-1e-4, high=1e-4))]
_SATURATING = [*_USUAL, Case(floats(67, low=-1e4, high=1e4))]
_POSITIVE = [
    Case(floats(N, 37, low=0.01, high=9, special=(*_ODD, -1))),
    Case(floats(67, low=1e-42, high=1e-39)),
    Case(floats(67, low=0.999, high=1.001)),
]
_NUMBERS = [_USUAL[0], Case(ints(37))]
_ROUNDED = [Case(floats(67, low=-9, high=9, special=(*_ODD, 0.5, -1.5, 2.5, 2**23 + 1, -1e20))), _NUMBERS[1]]
_PERIODIC = [*_USUAL, Case(floats(67, low=-1e5, high=1e5)), Case(floats(67, low=-1e30, high=1e30))]

_erf = np.vectorize(math.erf, otypes=[np.float64])
_erfc = np.vectorize(math.erfc, otypes=[np.float64])


def _sigmoid(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))


def _sign(x: Array) -> Array:
    """NumPy lets an infinite part outweigh a NaN, and the standard does not."""
    return np.where(np.isnan(x), complex(nan, nan), np.sign(x)) if x.dtype.kind == "c" else np.sign(x)


def _sign_gradient(g: Tensor, y: Tensor, x: Tensor) -> Tensor | None:
    """The sign of a complex number turns with it."""
    return (g - conj(y) * real(g * y)) / ops.where(x == 0, inf, abs(x)) if x.dtype.kind == "complex" else None


def _expm1(x: Array) -> Array:
    """NumPy's has none of the special values of a complex `exp`."""
    return (
        np.where(np.abs(x) < 40, np.expm1(x + complex(0, -0.0)), np.exp(x) - 1) if x.dtype.kind == "c" else np.expm1(x)
    )


negative = unary("negative", np.negative, numbers, _NUMBERS, gradient=lambda g, y, x: -g)
abs = unary("abs", np.abs, numbers, _NUMBERS, result=real_dtype, gradient=lambda g, y, x: g * conj(ops.sign(x)))
floor = unary("floor", np.floor, reals, _ROUNDED, gradient=piecewise_constant)
ceil = unary("ceil", np.ceil, reals, _ROUNDED, gradient=piecewise_constant)
round = unary("round", np.round, numbers, _ROUNDED, gradient=piecewise_constant)
relu = unary("relu", lambda x: np.maximum(x, 0), reals, _NUMBERS, gradient=lambda g, y, x: ops.where(y <= 0, 0, g))
sqrt = unary("sqrt", np.sqrt, to_float, _POSITIVE, flops=4, gradient=lambda g, y, x: g / (2 * y))
rsqrt = unary(
    "rsqrt",
    lambda x: 1 / np.sqrt(x),
    to_real_float,
    _POSITIVE,
    8,
    decompose=lambda x: 1 / sqrt(x),
    gradient=lambda g, y, x: g * (-0.5 * y / x),
)
exp = unary(
    "exp",
    np.exp,
    to_float,
    [*_USUAL, Case(floats(67, low=85, high=91)), Case(floats(67, low=-90, high=-85)), Case(ints(7, high=9))],
    flops=14,
    gradient=lambda g, y, x: g * y,
)
log = unary("log", np.log, to_float, _POSITIVE, flops=20, gradient=lambda g, y, x: g / x)
sin = unary(
    "sin",
    np.sin,
    to_float,
    [*_PERIODIC, Case(floats(67, dtype="float64", low=-3e6, high=3e6))],
    flops=30,
    gradient=lambda g, y, x: g * ops.cos(x),
)
cos = unary("cos", np.cos, to_float, _PERIODIC, flops=30, gradient=lambda g, y, x: -g * sin(x))
tanh = unary("tanh", np.tanh, to_float, _SATURATING, flops=20, gradient=lambda g, y, x: g * (1 - y * y))
erf = unary(
    "erf",
    _erf,
    to_real_float,
    _SATURATING,
    flops=35,
    gradient=lambda g, y, x: g * exp(-x * x) * (2 / math.sqrt(math.pi)),
)
sigmoid = unary(
    "sigmoid",
    _sigmoid,
    to_real_float,
    _SATURATING,
    18,
    decompose=lambda x: 1 / (1 + exp(-x)),
    gradient=lambda g, y, x: g * y * (1 - y),
)
silu = unary(
    "silu",
    lambda x: x * _sigmoid(x),
    to_real_float,
    _SATURATING,
    18,
    decompose=lambda x: x * sigmoid(x),
    gradient=lambda g, y, x: g * sigmoid(x) * (1 + x * (1 - sigmoid(x))),
)

_WIDE = [Case(floats(67, low=-30, high=30, special=(*_ODD, -0.0, 1e-20, -1e-5, 1, -1, 0.5)))]
_UNIT = [Case(floats(67, low=-1, high=1, special=(*_ODD, -0.0, 1e-20, -1e-5, 1, -1, 2)))]

trunc = unary("trunc", np.trunc, reals, _ROUNDED[:1], gradient=piecewise_constant)
sign = unary("sign", _sign, numbers, _NUMBERS, gradient=_sign_gradient)
square = unary(
    "square", np.square, numbers, _NUMBERS[:1], decompose=lambda x: x * x, gradient=lambda g, y, x: g * 2 * x
)
reciprocal = unary(
    "reciprocal",
    np.reciprocal,
    to_float,
    _WIDE,
    flops=4,
    decompose=lambda x: 1 / x,
    gradient=lambda g, y, x: -g * y * y,
)
expm1 = unary("expm1", _expm1, to_float, _UNIT, flops=20, gradient=lambda g, y, x: g * exp(x))
log1p = unary("log1p", np.log1p, to_float, _UNIT, flops=25, gradient=lambda g, y, x: g / (1 + x))
log2 = unary("log2", np.log2, to_float, _WIDE, flops=20, gradient=lambda g, y, x: g / (x * math.log(2)))
log10 = unary("log10", np.log10, to_float, _WIDE, flops=25, gradient=lambda g, y, x: g / (x * math.log(10)))
tan = unary("tan", np.tan, to_float, _UNIT, flops=35, gradient=lambda g, y, x: g * (1 + y * y))
asin = unary("asin", np.arcsin, to_float, _UNIT, flops=45, gradient=lambda g, y, x: g / sqrt((1 - x) * (1 + x)))
acos = unary("acos", np.arccos, to_float, _UNIT, flops=45, gradient=lambda g, y, x: -g / sqrt((1 - x) * (1 + x)))
atan = unary("atan", np.arctan, to_float, _WIDE, flops=35, gradient=lambda g, y, x: g / (1 + x * x))
sinh = unary("sinh", np.sinh, to_float, _WIDE, flops=30, gradient=lambda g, y, x: g * ops.cosh(x))
cosh = unary("cosh", np.cosh, to_float, _WIDE, flops=25, gradient=lambda g, y, x: g * sinh(x))
asinh = unary("asinh", np.arcsinh, to_float, _WIDE, flops=40, gradient=lambda g, y, x: g / cosh(y))
acosh = unary("acosh", np.arccosh, to_float, _WIDE, flops=40, gradient=lambda g, y, x: g / (sqrt(x - 1) * sqrt(x + 1)))
atanh = unary("atanh", np.arctanh, to_float, _UNIT, flops=35, gradient=lambda g, y, x: g / ((1 - x) * (1 + x)))

GELU_TANH_SCALE, GELU_TANH_CUBIC = math.sqrt(2 / math.pi), 0.044715


def _gelu(x: Array, approximate: str) -> Array:
    if approximate == "tanh":
        return x * _sigmoid(2 * GELU_TANH_SCALE * (x + GELU_TANH_CUBIC * x**3))
    return np.asarray(x * _erfc(-x / math.sqrt(2)) / 2)


def _decompose_gelu(x: Tensor, approximate: str) -> Tensor:
    if approximate == "tanh":
        return x * sigmoid(2 * GELU_TANH_SCALE * (x + GELU_TANH_CUBIC * x * x * x))
    return x * (1 + erf(x * math.sqrt(0.5))) * 0.5


def _gelu_gradient(g: Tensor, y: Tensor, x: Tensor, approximate: str) -> Tensor:
    x = x.astype(g.dtype)
    if approximate == "tanh":
        gate = sigmoid(2 * GELU_TANH_SCALE * x * (1 + GELU_TANH_CUBIC * x * x))
        bend = gate * (1 - gate) * x * (2 * GELU_TANH_SCALE)  # it is zero long before x * x overflows
        return g * (gate + bend + bend * x * x * (3 * GELU_TANH_CUBIC))
    return g * (0.5 + 0.5 * erf(x * math.sqrt(0.5)) + x * exp(-0.5 * x * x) * (1 / math.sqrt(2 * math.pi)))


@op(
    evaluate=_gelu,
    decompose=_decompose_gelu,
    gradient=_gelu_gradient,
    defaults={"approximate": "none"},
    cases=[*_SATURATING, Case(floats(7, 37, low=-6, high=6), approximate="tanh")],
    flops=per_element(35),
    elementwise=True,
)
def gelu(x: TensorLike, /, approximate: str = "none") -> Tensor:
    """x · Φ(x), exactly or with `approximate="tanh"`."""
    if approximate not in ("none", "tanh"):
        raise ArgumentError(f"gelu: approximate must be 'none' or 'tanh', not {approximate!r}")
    return apply("gelu", x, rule=to_real_float, approximate=approximate)


def _astype(x: Array, dtype: str) -> Array:
    target = as_dtype(dtype)
    if target.kind != "int" or x.dtype.kind != "f":
        return x.astype(target.dtype)
    limits = np.iinfo(target.dtype)
    inside = np.where((x > limits.min) & (x < limits.max), x, 0).astype(target.dtype)
    return np.where(x >= limits.max, limits.max, np.where(x <= limits.min, limits.min, inside))


_HALF_EDGES = (*_ODD, 65504, 65520, 1e-7, 6e-5, 1e-9, 2049, 2051)


@op(
    evaluate=_astype,
    gradient=lambda g, y, x, dtype: g,
    cases=[
        *(Case(floats(N, 37, special=_HALF_EDGES), to) for to in ("float16", "bfloat16", "bool")),
        *(Case(floats(67, dtype=of, special=_HALF_EDGES), "float32") for of in ("float16", "bfloat16")),
        *(Case(floats(67, low=-99, high=99, special=(*_ODD, 3e9, -1e19)), to) for to in ("int32", "int64")),
        *(Case(ints(37, dtype="int64", special=(2**40 + 1,)), to) for to in ("float32", "int32", "bool")),
        *(Case(weights(5, 2 * of.block_size, dtype=of.name), "float32") for of in QUANTIZED),
        Case(floats(67, low=-9, high=300, special=_ODD), "uint8"),
        Case(ints(37, dtype="uint64", low=0, special=(2**62,)), "float64"),
        Case(ints(37, dtype="int8"), "uint32"),
        Case(ints(37), "float16"),
        Case(bools(37), "float32"),
        Case(bools(37), "int32"),
    ],
    elementwise=True,
)
def astype(x: TensorLike, dtype: DTypeLike, /) -> Tensor:
    """Converts to another dtype. Floats become integers by truncation, saturating, and NaN becomes 0."""
    if not isinstance(x, Tensor | Expr):  # it is rounded once, to the dtype that is asked for
        target = plain_dtype("astype", dtype)
        x = constant(as_array("astype", x), target if target.kind in ("float", "complex") else None)
    x = as_tensor(x)
    if x.dtype == dtype:
        return x  # type: ignore[no-any-return]
    target = plain_dtype("astype", dtype)
    if x.dtype.kind == "complex" and target.kind not in ("complex", "bool"):
        raise DTypeError(f"astype: {x.dtype} values do not fit in {target}; take their real part or their abs")
    if x.dtype.is_quantized and target is not FLOAT32:
        return astype(astype(x, FLOAT32), target)
    if x.dtype.is_quantized and not x.layout.has_whole_blocks(x.dtype.block_size):
        # Blocks decode only whole: dequantise what the view looks at, then take the view of that.
        return _view_like(x, astype(x.base, target))
    return new_tensor("astype", [x], x.shape, target, dtype=target.name)


def _view_like(view: Tensor, base: Tensor) -> Tensor:
    if not view.is_view:
        return base
    return new_tensor(view.op, [_view_like(view.inputs[0], base)], view.shape, base.dtype, **view.attrs)
