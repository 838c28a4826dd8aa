"""Models of the time that a CPU takes, on which most devices' estimates rest. This one is of a fixed, nominal CPU."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, Protocol, runtime_checkable

from ggjit.buffers.bindings import live_bytes
from ggjit.graph.dims import Sizes, evaluate, product
from ggjit.graph.ops.updates import written_shape
from ggjit.graph.tensor import Tensor

# The nominal CPU's rates, which are round figures for a few cores. Users' tests rest on them.
CPU_FLOPS = 300e9
CPU_BYTES_PER_SECOND = 40e9


def traffic(nodes: Sequence[Tensor], stored: Collection[Tensor], sizes: Sizes) -> dict[Tensor, int]:
    """The bytes of each tensor that one kernel reads or writes, if it computes `nodes` and only some are `stored`.

    A broadcast operand is read once, and a table or a stack of experts only where it is indexed.
    """
    inside, stored, moved = set(nodes), set(stored), dict[Tensor, int]()
    for node in nodes:
        definition, operands = node.definition, node.inputs
        if definition.writes_state:
            operands, written = operands[1:], sum([live_bytes(x, sizes) for x in operands[1:]])
        elif definition.updates:  # in place, as a rule
            operands, written = operands[1:], node.dtype.nbytes(evaluate(product(written_shape(node)), sizes))
        else:
            written = live_bytes(node, sizes)
        for x in operands:
            if (base := x.base) not in inside:
                size = live_bytes(x, sizes)
                if node.op == "take" and x is operands[0]:
                    size = min(size, written)
                elif node.op == "expert_linear" and x is operands[1]:
                    chosen, count = evaluate(product(operands[2].shape), sizes), evaluate(x.shape[0], sizes)
                    size = size * min(chosen, count) // max(1, count)
                is_part = base is not x or base in moved
                moved[base] = min(size + moved.get(base, 0), live_bytes(base, sizes)) if is_part else size
        if node in stored:
            moved[node] = written
    return moved


def moved_bytes(node: Tensor, sizes: Sizes) -> int:
    """What a node reads and writes when it is a step of its own."""
    results = node.results
    return sum(traffic(results, results, sizes).values())


class CostModel:
    """The nominal CPU. It prices each node alone, so its figures are the same whatever a machine would fuse."""

    task_seconds = 0.0
    """What it takes to hand a split or a copy to an asynchronous device, besides that device's latency."""

    def seconds(self, nodes: Sequence[Tensor], stored: Collection[Tensor], sizes: Sizes) -> float:
        """The time of one step. `nodes` has every result of each node, and those that are `stored` reach memory."""
        firsts = [node for node in nodes if not node.number]
        return sum(
            [evaluate(x.flops, sizes) / CPU_FLOPS + moved_bytes(x, sizes) / CPU_BYTES_PER_SECOND for x in firsts]
        )

    def limits(self, nodes: Sequence[Tensor], stored: Collection[Tensor], sizes: Sizes) -> tuple[float, float]:
        """The most flops and the most bytes a second that a step of this kind could reach."""
        return CPU_FLOPS, CPU_BYTES_PER_SECOND

    def library_seconds(self, seconds: float, parts: int) -> float:
        """The time of a routine of NumPy's that takes `seconds` on a nominal core, for work in so many parts."""
        return seconds

    def for_graph(self, nodes: Sequence[Tensor]) -> CostModel:
        """The model for the steps of one graph, whose weights compete for the caches."""
        return self


NOMINAL = CostModel()


@runtime_checkable
class ModelsThisMachine(Protocol):
    """The cpu device."""

    def model_of_this_machine(self, params: Mapping[str, Any]) -> CostModel:
        """The model for a backend with these parameters."""


plans_model: ContextVar[CostModel | None] = ContextVar("plans_model", default=None)
"""The model that prices a plan, while the scheduler calls a device's own `estimate`."""


def handoff_seconds(tensor: Tensor, sizes: Sizes) -> float:
    """The price of a tensor that passes between two devices which share its memory: no kernel can fuse it away."""
    return 0 if tensor.definition.writes_state else 2 * live_bytes(tensor, sizes) / CPU_BYTES_PER_SECOND
