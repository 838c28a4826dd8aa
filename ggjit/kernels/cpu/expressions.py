"""A group of elementwise nodes as plain data, which any kernel can evaluate on vectors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ggjit.graph import dtypes
from ggjit.graph.dims import Expr
from ggjit.graph.dtypes import DType
from ggjit.graph.tensor import Tensor
from ggjit.kernels.cpu import functions
from ggjit.kernels.cpu.kernel import KernelBuilder
from ggjit.kernels.cpu.memory import from_memory, register_type, to_memory
from ggjit.kernels.elementwise import ATTRS as ATTRS
from ggjit.kernels.elementwise import LONGEST as LONGEST
from ggjit.kernels.elementwise import emitters
from ggjit.kernels.fusion import Formula
from ggjit.kernels.fusion import overwritable as overwritable
from ggjit.kernels.jit.values import Type, Value
from ggjit.kernels.registry import YES, Match, Support, no

EMITTERS = emitters(functions)
OPS = frozenset((*EMITTERS, "full"))

maximum: Callable[[Value, Value], Value] = EMITTERS["maximum"]
minimum: Callable[[Value, Value], Value] = EMITTERS["minimum"]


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
