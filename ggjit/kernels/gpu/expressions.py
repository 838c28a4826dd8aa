"""A group of elementwise nodes as plain data, which any GPU kernel can evaluate on one thread's values."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

from ggjit.graph import dtypes
from ggjit.graph.dims import Expr
from ggjit.graph.dtypes import DType
from ggjit.graph.tensor import Tensor
from ggjit.kernels.fusion import Formula
from ggjit.kernels.gpu.ir import BOOL, Type
from ggjit.kernels.gpu.kernel import KernelBuilder
from ggjit.kernels.gpu.values import Value
from ggjit.kernels.gpu.views import from_bits, register_type, to_bits

LONGEST = 32
"""The most nodes in one expression: enough to hide memory traffic, and still quick to compile."""

ATTRS: tuple[str, ...] = ()

EMITTERS: dict[str, Callable[..., Value]] = {
    "add": lambda a, b: a | b if a.type is BOOL else a + b,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "negative": operator.neg,
    "where": Value.select,
    "astype": lambda x, dtype: x.to(register_type(dtypes.as_dtype(dtype))),
    **dict.fromkeys(("copy", "assign"), lambda x: x),
}
OPS = frozenset((*EMITTERS, "full"))


def is_fusable(node: Tensor) -> bool:
    dtypes_used = [tensor.dtype for tensor in (node, *node.inputs)]
    lacking = any(dtype.is_quantized or dtype in (dtypes.FLOAT64, dtypes.INT64) for dtype in dtypes_used)
    return node.op in OPS and not lacking


class Expression(Formula):
    def evaluate(self, k: KernelBuilder, given: Sequence[Value]) -> Value:
        values = list(given)
        for op, operands, dtype, attrs in self.instructions:
            if op == "full":
                value = _number(k, dict(attrs)["value"], register_type(dtype))
            else:
                value = EMITTERS[op](*(values[operand] for operand in operands), **dict(attrs))
            values.append(rounded_to(value, dtype))
        return values[-1]


def rounded_to(value: Value, dtype: DType) -> Value:
    """What memory would give back, so that fusing a narrow float does not change a result."""
    narrow = dtype.kind == "float" and dtype.block_bytes == 2
    return from_bits(to_bits(value, dtype), dtype) if narrow else value


def _number(k: KernelBuilder, value: Any, type: Type) -> Value:
    return k.index(k.size(value)).to(type) if isinstance(value, Expr) else k.constant(type, value)
