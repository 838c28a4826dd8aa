"""What every target's fusion shares: elementwise nodes as plain data, and the rule for computing in place."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

from ggjit.graph.dims import key, product, same, upper
from ggjit.graph.dtypes import DType
from ggjit.graph.tensor import Tensor


class Instruction(NamedTuple):
    op: str
    operands: tuple[int, ...]
    dtype: DType
    attrs: tuple[tuple[str, Any], ...]


class Formula(NamedTuple):
    """Instructions name their operands by position: first the given values, then each instruction's result."""

    instructions: tuple[Instruction, ...] = ()
    flops: int = 1

    @classmethod
    def of(cls, nodes: Sequence[Tensor], given: Sequence[Tensor] = ()) -> tuple[Self, list[Tensor]]:
        """The formula, and the tensors that it reads. A kernel supplies `given`, then those tensors."""
        inside = {*nodes, *given}
        leaves = list(dict.fromkeys(x for node in nodes for x in _operands(node) if x not in inside))
        position = {tensor: index for index, tensor in enumerate((*given, *leaves, *nodes))}
        instructions = tuple(
            Instruction(node.op, tuple(position[x] for x in _operands(node)), node.dtype, _attrs(node))
            for node in nodes
        )
        return cls(instructions, 1 + sum(_flops_per_element(node) for node in nodes)), leaves


def _operands(node: Tensor) -> Sequence[Tensor]:
    return node.inputs[1:] if node.op == "assign" else node.inputs  # the old version is not read


def _attrs(node: Tensor) -> tuple[tuple[str, Any], ...]:
    return tuple((name, value) for name, value in node.attrs.items() if name != "shape")


def _flops_per_element(node: Tensor) -> int:
    return upper(node._definition.flops(node)) // max(1, upper(product(node.shape)))


def overwritable(out: Tensor, same_index: Sequence[Tensor], others: Sequence[Tensor] = ()) -> list[Tensor]:
    """Of the tensors that a kernel reads at the index that it writes, those whose memory `out` could take."""

    def matches(tensor: Tensor) -> bool:
        layout = tensor.layout
        in_step = key((*layout._runs(),)) == key((*out.layout._runs(),)) and same(layout.offset, 0)
        lines_up = same(tensor.shape, out.shape) and in_step
        return lines_up and tensor.dtype.block_bytes == out.dtype.block_bytes

    barred = {tensor._home for tensor in (*others, *(t for t in same_index if not matches(t)))}
    return [tensor._home for tensor in same_index if tensor._home not in barred]
