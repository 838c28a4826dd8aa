"""A group of elementwise nodes as plain data, which any kernel can evaluate on vectors."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

from ggjit.graph import dtypes
from ggjit.graph.dims import Expr
from ggjit.graph.dtypes import DType
from ggjit.graph.ops.unary import GELU_TANH_CUBIC, GELU_TANH_SCALE
from ggjit.graph.tensor import Tensor
from ggjit.kernels.cpu import functions
from ggjit.kernels.cpu.kernel import KernelBuilder
from ggjit.kernels.cpu.memory import from_memory, register_type, to_memory
from ggjit.kernels.fusion import Formula
from ggjit.kernels.fusion import overwritable as overwritable
from ggjit.kernels.jit.values import BIT, Type, Value, suffix, vector
from ggjit.kernels.registry import YES, Match, Support, no

LONGEST = 32
"""The most nodes in one expression: enough to hide memory traffic, and still quick to compile."""

ATTRS = ("approximate",)


def maximum(a: Value, b: Value) -> Value:
    return (b.is_nan() | (a < b)).select(b, a) if a.is_float else a.at_least(b)


def minimum(a: Value, b: Value) -> Value:
    return (b.is_nan() | (a > b)).select(b, a) if a.is_float else a.at_most(b)


def _divmod(a: Value, b: Value) -> tuple[Value, Value]:
    return functions.float_divmod(a, b) if a.is_float else functions.integer_divmod(a, b)


def _gelu(x: Value, approximate: str) -> Value:
    if approximate == "tanh":
        return x * functions.sigmoid((x * x).fma(GELU_TANH_CUBIC, 1) * x * (2 * GELU_TANH_SCALE))
    return x * functions.normal_cdf(x)


def _astype(x: Value, dtype: str) -> Value:
    target = dtypes.as_dtype(dtype)
    if x.is_float and target.kind == "int":
        result = vector(register_type(target), x.lanes)
        return x.builder.call(f"llvm.fptosi.sat.{suffix(result)}.{suffix(x.ir.type)}", result, x)
    return x.to(register_type(target))


def _on_floats(function: Callable[[Value], Value]) -> Callable[[Value], Value]:
    return lambda x: function(x) if x.is_float else x


EMITTERS: dict[str, Callable[..., Value]] = {
    "add": lambda a, b: a | b if a.element == BIT else a + b,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "floor_divide": lambda a, b: _divmod(a, b)[0],
    "remainder": lambda a, b: _divmod(a, b)[1],
    "pow": lambda a, b: functions.power(a, b) if a.is_float else functions.integer_power(a, b),
    "maximum": maximum,
    "minimum": minimum,
    "clip": lambda x, low, high: minimum(maximum(x, low), high),
    "equal": operator.eq,
    "not_equal": operator.ne,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    **dict.fromkeys(("logical_and", "bitwise_and"), operator.and_),
    **dict.fromkeys(("logical_or", "bitwise_or"), operator.or_),
    **dict.fromkeys(("logical_xor", "bitwise_xor"), operator.xor),
    **dict.fromkeys(("logical_not", "bitwise_invert"), operator.invert),
    "where": Value.select,
    "negative": operator.neg,
    "abs": abs,
    "floor": _on_floats(functions.floor),
    "ceil": _on_floats(lambda x: -functions.floor(-x)),
    "round": _on_floats(functions.rounded),
    "relu": lambda x: x.at_least(0),
    "sqrt": lambda x: x.intrinsic("sqrt"),
    "rsqrt": lambda x: 1 / x.intrinsic("sqrt"),
    "exp": functions.exp,
    "log": functions.log,
    "sin": lambda x: functions.sin_cos(x)[0],
    "cos": lambda x: functions.sin_cos(x)[1],
    "tanh": functions.tanh,
    "erf": functions.erf,
    "sigmoid": functions.sigmoid,
    "silu": lambda x: x / (1 + functions.quick_exp(-x)),
    "gelu": _gelu,
    "astype": _astype,
    **dict.fromkeys(("copy", "assign"), lambda x: x),
}
OPS = frozenset((*EMITTERS, "full"))


def no_float64(match: Match) -> Support:
    tensors = (tensor for node in match.nodes for tensor in (node, *node.inputs))
    return no("it has no float64 arithmetic") if any(t.dtype is dtypes.FLOAT64 for t in tensors) else YES


def is_fusable(node: Tensor) -> bool:
    dtypes_used = [tensor.dtype for tensor in (node, *node.inputs)]
    return node.op in OPS and not any(dtype.is_quantized or dtype is dtypes.FLOAT64 for dtype in dtypes_used)


class Expression(Formula):
    def evaluate(self, k: KernelBuilder, given: Sequence[Value], lanes: int) -> Value:
        values = list(given)
        for op, operands, dtype, attrs in self.instructions:
            if op == "full":
                value = _number(k, dict(attrs)["value"], register_type(dtype)).splat(lanes)
            else:
                value = EMITTERS[op](*(values[operand] for operand in operands), **dict(attrs))
            values.append(rounded_to(k, value, dtype))
        return values[-1]


def rounded_to(k: KernelBuilder, value: Value, dtype: DType) -> Value:
    """What memory would give back, so that fusing a narrow float does not change a result."""
    narrow = dtype.kind == "float" and dtype.block_bytes == 2
    return from_memory(k, to_memory(k, value, dtype), dtype) if narrow else value


def _number(k: KernelBuilder, value: Any, element: Type) -> Value:
    return k.index(k.size(value)).to(element) if isinstance(value, Expr) else k.constant(element, value)
