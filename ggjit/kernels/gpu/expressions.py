"""A group of elementwise nodes as plain data, which any GPU kernel can evaluate on one thread's values."""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

from ggjit.graph import dtypes
from ggjit.graph.dims import Expr, bounds, split_constant
from ggjit.graph.dtypes import DType
from ggjit.graph.ops.unary import GELU_TANH_CUBIC, GELU_TANH_SCALE
from ggjit.graph.patterns import Pattern, Region, Uses
from ggjit.graph.tensor import Tensor
from ggjit.kernels.fusion import Formula
from ggjit.kernels.gpu import functions
from ggjit.kernels.gpu.ir import BOOL, I32
from ggjit.kernels.gpu.kernel import KernelBuilder
from ggjit.kernels.gpu.values import Value
from ggjit.kernels.gpu.views import from_bits, to_bits
from ggjit.kernels.gpu.wide import Element, Wide, converted, number, select
from ggjit.kernels.registry import YES, Support, no

LONGEST = 32
"""The most nodes in one expression: enough to hide memory traffic, and still quick to compile."""

ATTRS = ("approximate",)


def _is_bool(x: Element) -> bool:
    return isinstance(x, Value) and x.type is BOOL


def _comparison(compare: Callable[[Any, Any], Value]) -> Callable[[Any, Any], Value]:
    """False beside a NaN, even if the shader's compiler assumes that there are none."""

    def emit(a: Any, b: Any) -> Value:
        holds = compare(a.to(I32), b.to(I32)) if _is_bool(a) else compare(a, b)
        ordered: Value = holds & ~(a.is_nan() | b.is_nan()) if a.is_float else holds
        return ordered

    return emit


equal, less, less_equal = map(_comparison, (operator.eq, operator.lt, operator.le))


def _extreme(a: Any, b: Any, takes_b: Value) -> Any:
    return select(takes_b | b.is_nan() if a.is_float else takes_b, b, a)


def maximum(a: Any, b: Any) -> Any:
    return _extreme(a, b, less(a, b))


def minimum(a: Any, b: Any) -> Any:
    return _extreme(a, b, less(b, a))


def _relu(x: Any) -> Any:
    return maximum(x, x - x if isinstance(x, Wide) else x.builder.constant(x.type, 0))


def _divmod(a: Value, b: Value) -> tuple[Value, Value]:
    return functions.float_divmod(a, b) if a.is_float else functions.integer_divmod(a, b)


def _gelu(x: Value, approximate: str) -> Value:
    if approximate == "tanh":
        return x * functions.sigmoid((x * x).fma(GELU_TANH_CUBIC, 1) * x * (2 * GELU_TANH_SCALE))
    return x * functions.normal_cdf(x)


def _on_floats(op: str) -> Callable[[Value], Value]:
    return lambda x: x.apply(op) if x.is_float else x


EMITTERS: dict[str, Callable[..., Any]] = {
    "add": lambda a, b: a | b if _is_bool(a) else a + b,
    "subtract": operator.sub,
    "multiply": lambda a, b: a & b if _is_bool(a) else a * b,
    "divide": operator.truediv,
    "floor_divide": lambda a, b: _divmod(a, b)[0],
    "remainder": lambda a, b: _divmod(a, b)[1],
    "pow": lambda a, b: functions.power(a, b) if a.is_float else functions.integer_power(a, b),
    "maximum": maximum,
    "minimum": minimum,
    "clip": lambda x, low, high: minimum(maximum(x, low), high),
    "equal": equal,
    "not_equal": lambda a, b: ~equal(a, b),
    "less": less,
    "less_equal": less_equal,
    "greater": lambda a, b: less(b, a),
    "greater_equal": lambda a, b: less_equal(b, a),
    **dict.fromkeys(("logical_and", "bitwise_and"), operator.and_),
    **dict.fromkeys(("logical_or", "bitwise_or"), operator.or_),
    **dict.fromkeys(("logical_xor", "bitwise_xor"), operator.xor),
    **dict.fromkeys(("logical_not", "bitwise_invert"), operator.invert),
    "where": select,
    "negative": operator.neg,
    "abs": abs,
    **{op: _on_floats(op) for op in ("floor", "ceil", "round")},
    "relu": _relu,
    "sqrt": functions.sqrt,
    "rsqrt": lambda x: 1 / functions.sqrt(x),
    "exp": functions.exp,
    "log": functions.log,
    "sin": lambda x: functions.sin_cos(x)[0],
    "cos": lambda x: functions.sin_cos(x)[1],
    "tanh": functions.tanh,
    "erf": functions.erf,
    "sigmoid": functions.sigmoid,
    "silu": lambda x: x * functions.sigmoid(x),
    "gelu": _gelu,
    "astype": lambda x, dtype: converted(x, dtypes.as_dtype(dtype)),
    **dict.fromkeys(("copy", "assign"), lambda x: x),
}
OPS = frozenset((*EMITTERS, "full"))
_NARROW_ONLY = ("floor_divide", "remainder", "pow")


def fits_registers(node: Tensor) -> Support:
    """Whether a kernel that loads whole elements has all that it needs of the node's operands and sizes."""
    if any(operand.dtype.is_quantized for operand in node.inputs):
        return no("it does not decode blocks")
    if node.dtype is dtypes.INT64 and node.op in _NARROW_ONLY:
        return no(f"it has no {node.op} of int64")
    sizes = (split_constant(value)[1] for value in node.attrs.values() if isinstance(value, Expr))
    return no("a size is too large for 32 bits") if any(max(map(abs, bounds(s))) >> 31 for s in sizes) else YES


def _uses(node: Tensor, dtype: DType) -> bool:
    return any(tensor.dtype is dtype for tensor in (node, *node.inputs))


def is_elementwise(node: Tensor) -> bool:
    return node.op in OPS and bool(fits_registers(node)) and not _uses(node, dtypes.FLOAT64)


def is_fusable(node: Tensor) -> bool:
    """Into a kernel that holds each element in one register."""
    return is_elementwise(node) and not _uses(node, dtypes.INT64)


@dataclass(frozen=True)
class _Cut:
    """The last nodes of a region that has more."""

    roots: Collection[str]
    limit: int

    def match(self, root: Tensor, uses: Uses) -> tuple[Tensor, ...] | None:
        nodes = Region(self.roots, is_elementwise, self.limit + 1).match(root, uses)
        return nodes[1:] if len(nodes) > self.limit else None


def regions(roots: Collection[str]) -> list[Pattern]:
    """A root with the elementwise nodes that feed it; then with fewer, in case those need too many bindings."""
    return [Region(roots, is_elementwise, LONGEST), *(_Cut(roots, limit) for limit in (16, 4, 1))]


class Expression(Formula):
    def evaluate(self, k: KernelBuilder, given: Sequence[Value]) -> Value:
        """Of nodes that are `is_fusable`."""
        value = self.evaluate_wide(k, given)
        assert isinstance(value, Value)
        return value

    def evaluate_wide(self, k: KernelBuilder, given: Sequence[Element]) -> Element:
        values = list(given)
        for op, operands, dtype, attrs in self.instructions:
            if op == "full":
                value = number(k, dict(attrs)["value"], dtype)
            else:
                value = EMITTERS[op](*(values[operand] for operand in operands), **dict(attrs))
            values.append(value if isinstance(value, Wide) else rounded_to(value, dtype))
        return values[-1]


def rounded_to(value: Value, dtype: DType) -> Value:
    """What memory would give back, so that fusing a narrow float does not change a result."""
    narrow = dtype.kind == "float" and dtype.block_bytes == 2
    return from_bits(to_bits(value, dtype), dtype) if narrow else value
