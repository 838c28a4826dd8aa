"""ATen's pointwise ops."""

from __future__ import annotations

import ggjit as gg
from ggjit.frontends.pytorch.ops.table import converts, require
from ggjit.graph.dtypes import DType
from ggjit.graph.forms import number_in
from ggjit.graph.tensor import Tensor

ALL, TWO = slice(None), slice(2)

_SAME_NAMES = """
abs acos acosh asin asinh atan atan2 atanh bitwise_and bitwise_or bitwise_xor ceil copysign cos cosh erf exp expm1 floor
hypot isinf isnan log log10 log1p log2 logaddexp maximum minimum nextafter reciprocal relu remainder sigmoid
signbit silu sin sinh rsqrt sqrt tan tanh trunc
"""
_OTHER_NAMES = {
    "bitwise_not": "bitwise_invert",
    "neg": "negative",
    "round.default": "round",
    "mul": "multiply",
    "max.other": "maximum",
    "min.other": "minimum",
    "clamp_min": "maximum",
    "clamp_max": "minimum",
    "eq": "equal",
    "ne": "not_equal",
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
}
for theirs, ours in ({name: name for name in _SAME_NAMES.split()} | _OTHER_NAMES).items():
    converts(theirs, operands=ALL)(getattr(gg, ours))
for name in ("logical_and", "logical_or", "logical_xor", "logical_not"):
    converts(name)(lambda *xs, name=name: getattr(gg, name)(*(x.astype("bool") for x in xs)))

converts("where.self", operands=slice(1, None))(gg.where)
converts("gelu", operands=slice(1))(gg.gelu)
converts("exp2", operands=ALL)(lambda x: 2**x)


@converts("_to_copy convert_element_type", takes_dtype=True)
def cast(x: Tensor, *_: object, dtype: DType) -> Tensor:
    is_wrapped = x.dtype.kind == "float" and dtype.kind == "int" and dtype.block_bytes < 4  # where ours saturates
    return x.astype("int32") if is_wrapped else x


@converts("add", operands=TWO)
def add(a: Tensor, b: Tensor, alpha: float = 1) -> Tensor:
    return a + (b if alpha == 1 else b * alpha)


@converts("sub", operands=TWO)
def subtract(a: Tensor, b: Tensor, alpha: float = 1) -> Tensor:
    return a - (b if alpha == 1 else b * alpha)


@converts("fmod", operands=TWO)
def truncated_remainder(a: Tensor, b: Tensor) -> Tensor:
    if a.dtype.kind == "float":
        return gg.copysign(abs(a) % abs(b), a)
    return gg.where((a % b != 0) & ((a < 0) != (b < 0)), a % b - b, a % b)


@converts("div true_divide", operands=TWO)
def divide(a: Tensor, b: Tensor, rounding_mode: str | None = None) -> Tensor:
    if rounding_mode == "trunc":
        return gg.trunc(a / b) if a.dtype.kind == "float" else (a - truncated_remainder(a, b)) // b
    return a // b if rounding_mode else a / b


@converts("pow", operands=TWO)
def power(x: Tensor, exponent: Tensor) -> Tensor:
    """PyTorch has these shortcuts too, so the results for infinities and −0 are the same."""
    if (number := None if exponent.ndim else number_in(exponent)) in (0.5, -0.5):
        return gg.sqrt(x) if number == 0.5 else gg.rsqrt(x)
    return x * x * x if number == 3 else x**exponent


@converts("sign", operands=ALL)
def sign(x: Tensor) -> Tensor:
    """That of NaN is 0."""
    require(x.dtype.kind != "bool")
    return (x > 0).astype(x.dtype) - (x < 0).astype(x.dtype)


@converts("clamp", operands=ALL)
def clamp(x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    x = x if low is None else gg.maximum(x, low)
    return x if high is None else gg.minimum(x, high)
