"""Models of the time that a CPU takes, on which most devices' estimates rest. This one has the fixed, nominal CPU."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

from ggjit.buffers.bindings import live_bytes
from ggjit.graph.dims import Sizes, evaluate, product
from ggjit.graph.ops.updates import written_shape
from ggjit.graph.tensor import Tensor

# The nominal CPU's rates, which are round figures for a few cores. Users' tests rest on them.
CPU_FLOPS = 300e9
CPU_BYTES_PER_SECOND = 40e9


def traffic(nodes: Sequence[Tensor], stored: Collection[Tensor], sizes: Sizes) -> dict[Tensor, int]:
    """The bytes of each tensor that one kernel reads or writes, if it computes `nodes` and only some are `stored`.

    A broadcast operand is read once, and a table only where it is indexed.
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
                size = moved.get(base, 0) + live_bytes(x, sizes)
                if node.op == "take" and x is operands[0]:
                    size = min(size, moved.get(base, 0) + written)
                moved[base] = min(size, live_bytes(base, sizes)) if base is not x or base in moved else size
        if node in stored:
            moved[node] = written
    return moved


def moved_bytes(node: Tensor, sizes: Sizes) -> int:
    """What a node reads and writes when it is a step of its own."""
    results = node.results
    return sum(traffic(results, results, sizes).values())


class CpuModel:
    """The nominal CPU, which is the same on every machine. The cpu device has a subclass for the real one."""

    def seconds(self, nodes: Sequence[Tensor], stored: Collection[Tensor], sizes: Sizes) -> float:
        """The time of one step. `nodes` has every result of each node, and those that are `stored` reach memory."""
        flops: int = sum([evaluate(node.flops, sizes) for node in nodes if not node.number])
        return flops / CPU_FLOPS + sum(traffic(nodes, stored, sizes).values()) / CPU_BYTES_PER_SECOND

    def moving_seconds(self, size: int) -> float:
        """The time that it takes to write so many bytes and to read them again."""
        return 2 * size / CPU_BYTES_PER_SECOND

    def speedup(self, routine: str, units: int) -> float:
        """How many times faster than one nominal core it runs a routine of NumPy's, on work in so many parts."""
        return 1

    def running(self, nodes: Sequence[Tensor], sizes: Sizes) -> CpuModel:
        """The model for the steps of a whole graph, which share the caches and the threads."""
        return self


NOMINAL_CPU = CpuModel()

plans_cpu: ContextVar[CpuModel | None] = ContextVar("plans_cpu", default=None)
"""The model that prices a plan, while the scheduler asks a device's own `estimate`."""


def this_cpu(params: Mapping[str, Any]) -> CpuModel:
    """The model of this machine, for a backend with these parameters."""
    from ggjit.backends.registry import device

    return device("cpu").cpu_model(params)


def assumed_cpu(node: Tensor, sizes: Sizes) -> CpuModel:
    """The model of the plan that is being scheduled, or else that of this machine with the node alone."""
    return plans_cpu.get() or this_cpu({}).running([*(x.base for x in node.inputs), node], sizes)


def handoff_seconds(tensor: Tensor, sizes: Sizes, cpu: CpuModel = NOMINAL_CPU) -> float:
    """The price of a tensor that passes between two devices which share its memory: no kernel can fuse it away."""
    return 0 if tensor.definition.writes_state else cpu.moving_seconds(live_bytes(tensor, sizes))
