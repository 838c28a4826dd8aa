"""A group of elementwise nodes as plain data, which any GPU kernel can evaluate on one thread's values."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from ggjit.graph import dtypes
from ggjit.graph.dims import Expr, bounds, split_constant
from ggjit.graph.dtypes import DType
from ggjit.graph.patterns import Pattern, Region, Uses
from ggjit.graph.tensor import Tensor
from ggjit.kernels.elementwise import ATTRS as ATTRS
from ggjit.kernels.elementwise import LONGEST as LONGEST
from ggjit.kernels.elementwise import emitters
from ggjit.kernels.fusion import Formula
from ggjit.kernels.gpu import functions
from ggjit.kernels.gpu.kernel import KernelBuilder
from ggjit.kernels.gpu.values import Value
from ggjit.kernels.gpu.views import from_bits, to_bits
from ggjit.kernels.gpu.wide import Element, Wide, number
from ggjit.kernels.registry import YES, Support, no

EMITTERS = emitters(functions)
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
