"""ONNX's arithmetic, logic, casts and activations."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce
from typing import Any, Literal

import ml_dtypes

from ggjit.errors import FormatError
from ggjit.formats.onnx.converters import Known, converts, single
from ggjit.graph.dtypes import BOOL, FLOAT64, DType
from ggjit.graph.op import OPS
from ggjit.graph.ops import arithmetic, unary
from ggjit.graph.ops.creation import full
from ggjit.graph.ops.logarithms import widened
from ggjit.graph.ops.logic import bitwise_left_shift, bitwise_right_shift, where
from ggjit.graph.ops.unary import log1p
from ggjit.graph.rewrites import constant_values
from ggjit.graph.tensor import Tensor

_SAME = {
    **{name: name.lower() for name in ("Abs", "Ceil", "Cos", "Exp", "Floor", "Log", "Relu", "Round", "Sigmoid")},
    **{name: name.lower() for name in ("Sin", "Sqrt", "Tanh", "Add", "Equal", "Greater", "Less", "Where")},
    **{name: name.lower() for name in ("Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Asinh", "Acosh", "Atanh")},
    **{name: name.lower() for name in ("Log1p", "Expm1", "Sign")},
    "Neg": "negative",
    "Sub": "subtract",
    "Mul": "multiply",
    "GreaterOrEqual": "greater_equal",
    "LessOrEqual": "less_equal",
    "And": "logical_and",
    "Or": "logical_or",
    "Xor": "logical_xor",
    "Not": "logical_not",
    "BitwiseAnd": "bitwise_and",
    "BitwiseOr": "bitwise_or",
    "BitwiseXor": "bitwise_xor",
    "BitwiseNot": "bitwise_invert",
}
_COMPOSED: dict[str, Any] = {
    "Identity": lambda x: x,
    "Erf": lambda x: unary.erf(x).astype(x.dtype),
    "Reciprocal": lambda x: 1 / x,
    "IsNaN": lambda x: x != x,
    "Max": lambda *xs: reduce(arithmetic.maximum, xs),
    "Min": lambda *xs: reduce(arithmetic.minimum, xs),
    "Sum": lambda *xs: reduce(arithmetic.add, xs),
    "Mean": lambda *xs: reduce(arithmetic.add, xs) / len(xs),
    "PRelu": lambda x, slope: where(x < 0, x * slope, x),
}
for theirs, ours in _SAME.items():
    converts(theirs)(OPS[ours].build)
for theirs, function in _COMPOSED.items():
    converts(theirs)(function)


@converts("Div")
def divide(a: Tensor, b: Tensor) -> Tensor:
    """Integers are truncated toward zero, in a spelling that cannot overflow, and is plain `//` for sizes."""
    if a.dtype.kind == "float":
        return a / b
    return (a + where((a < 0) == (b < 0), 0, where(b < 0, b + 1, b - 1))) // b


@converts("Mod")
def modulo(a: Tensor, b: Tensor, *, fmod: Literal[0, 1] = 0) -> Tensor:
    if not fmod:
        return a % b
    if a.dtype.kind == "int":
        return a - divide(a, b) * b
    return where(a < 0, -(-a % abs(b)), a % abs(b))


@converts("Pow")
def power(base: Tensor, exponent: Tensor) -> Tensor:
    if base.dtype.kind == "int" and exponent.dtype.kind == "float":  # float32 could fall short of a whole result
        return (base.astype(FLOAT64) ** exponent).astype(base.dtype)
    if base.dtype.kind == "float" and exponent.dtype.kind == "int" and not _holds_exactly(base.dtype, exponent):
        wide = widened(base)  # as a float, a large exponent is even whatever it was
        magnitude, is_negative = abs(wide) ** exponent, (wide < 0) | (1 / wide < 0)
        return where(is_negative & (exponent % 2 != 0), -magnitude, magnitude).astype(base.dtype)
    return (base**exponent).astype(base.dtype)


def _holds_exactly(dtype: DType, integers: Tensor) -> bool:
    most = 2 ** (ml_dtypes.finfo(dtype.dtype).nmant + 1)  # type: ignore[no-untyped-call]
    values = constant_values(integers)
    return values is not None and bool(((-most <= values) & (values <= most)).all())


@converts("BitShift")
def shift(x: Tensor, count: Tensor, *, direction: Literal["LEFT", "RIGHT"]) -> Tensor:
    return (bitwise_left_shift if direction == "LEFT" else bitwise_right_shift)(x, count)


@converts("Clip")
def clip(x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    return arithmetic.clip(x, *(None if end is None else end.reshape(()) for end in (low, high)))


@converts("IsInf")
def is_infinite(x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    return ((x == -math.inf) & bool(detect_negative)) | ((x == math.inf) & bool(detect_positive))


# `saturate` and `round_mode` concern only 8-bit floats, which are refused.
@converts("Cast")
def cast(x: Tensor, *, to: DType, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return x.astype(to)


@converts("CastLike")
def cast_like(x: Tensor, like: Tensor, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return x.astype(like.dtype)


@converts("BitCast")
def bit_cast(x: Tensor, *, to: DType) -> Tensor:
    if x.dtype.kind not in ("bool", "int") or to.kind != "int" or x.dtype.block_bytes != to.block_bytes:
        raise FormatError(f"it is supported between integers of one width, not from {x.dtype} to {to}")
    return x.astype(to)


@converts("Dropout")
def dropout(
    x: Tensor, rate: Tensor | None = None, training_mode: Known = False, *, ratio: float = 0.5, seed: int = 0
) -> tuple[Tensor, Tensor]:
    if single(training_mode) and (rate is None or constant_values(rate) != 0):
        raise FormatError("training mode is not supported")
    return x, full(x.shape, True, dtype=BOOL)


@converts("Gelu")
def gelu(x: Tensor, *, approximate: Literal["none", "tanh"] = "none") -> Tensor:
    return unary.gelu(x, approximate)


@converts("HardSigmoid")
def hard_sigmoid(x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return arithmetic.clip(x * alpha + beta, 0, 1)


@converts("HardSwish")
def hard_swish(x: Tensor) -> Tensor:
    return x * hard_sigmoid(x, alpha=1 / 6)


@converts("LeakyRelu")
def leaky_relu(x: Tensor, *, alpha: float = 0.01) -> Tensor:
    return where(x < 0, x * alpha, x)


@converts("Softplus")
def softplus(x: Tensor) -> Tensor:
    """The standard's own spelling overflows."""
    return (unary.relu(widened(x)) + log1p(unary.exp(-abs(widened(x))))).astype(x.dtype)


ACTIVATIONS: dict[str, Callable[..., Tensor]] = {
    "Relu": unary.relu,
    "Tanh": unary.tanh,
    "Sigmoid": unary.sigmoid,
    "Softplus": softplus,
    "Softsign": lambda x: x / (1 + abs(x)),
    "Clip": lambda x, alpha, beta: arithmetic.clip(x, alpha, beta),
    "LeakyRelu": lambda x, alpha=0.01: leaky_relu(x, alpha=alpha),
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: hard_sigmoid(x, alpha=alpha, beta=beta),
    "Elu": lambda x, alpha=1.0: where(x < 0, alpha * unary.expm1(x), x),
    "ThresholdedRelu": lambda x, alpha=1.0: where(x > alpha, x, 0),
    "Affine": lambda x, alpha, beta: alpha * x + beta,
    "ScaledTanh": lambda x, alpha, beta: alpha * unary.tanh(beta * x),
}
"""Those that a recurrent layer or a fused op can name in an attribute."""


def activation_named(name: str) -> Callable[..., Tensor]:
    for known, function in ACTIVATIONS.items():
        if known.lower() == name.lower():
            return function
    raise FormatError(f"the activation {name!r} is not supported")
