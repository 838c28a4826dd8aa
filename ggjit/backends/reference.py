"""The reference device: plain NumPy, from each op's own definition. It is slow, and supports everything."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from typing import Any

from ggjit.backends.backend import Backend, GraphPlan
from ggjit.backends.device import Device
from ggjit.backends.registry import register_backend
from ggjit.backends.split import Split
from ggjit.backends.timing import Log, Span
from ggjit.buffers.bindings import Bindings
from ggjit.cgroups import total_memory
from ggjit.graph.dims import Sizes, checked_sizes
from ggjit.graph.dtypes import Array
from ggjit.graph.evaluation import evaluate_results
from ggjit.graph.graph import Graph, computed
from ggjit.graph.tensor import Tensor
from ggjit.kernels.registry import YES, Support


def name_steps(split: Split) -> None:
    for step in split.steps:
        step.kernel, step.reason = "numpy", "the op's own definition"


class ReferenceBackend(Backend):
    """Computes one node at a time, on arrays over host buffers."""

    def operands(self, node: Tensor, bindings: Bindings, sizes: Sizes) -> list[Array]:
        return [bindings.array(operand, sizes) for operand in node.inputs]

    def compute(self, node: Tensor, inputs: Sequence[Array], outputs: Sequence[Array], sizes: Sizes) -> None:
        for out, values in zip(outputs, evaluate_results(node, inputs, sizes), strict=True):
            out[...] = values

    def _compute_all(self, nodes: Sequence[Tensor], bindings: Bindings, sizes: Sizes) -> None:
        for node in computed(nodes):
            outputs = [bindings.array(result, sizes) for result in node.results]
            self.compute(node, self.operands(node, bindings, sizes), outputs, sizes)

    def graph_optimize(self, split: Split) -> None:
        name_steps(split)

    def graph_compute(self, graph: Graph | Split, bindings: Bindings, sizes: Sizes | None = None) -> None:
        self._compute_all(graph.nodes, bindings, checked_sizes(graph.dims, sizes))

    def graph_plan_compute_timed(self, plan: GraphPlan, spans: Log) -> None:
        if not isinstance(plan.graph, Split):
            return super().graph_plan_compute_timed(plan, spans)
        for step in plan.graph.steps:
            start = time.perf_counter_ns()
            self._compute_all(step.nodes, plan.bindings, plan.sizes)
            spans.append(Span(step.kernel, start, time.perf_counter_ns(), step))


class ReferenceDevice(Device):
    name = "reference"
    type = "cpu"
    description = "NumPy in float64"
    priority = -100
    speed = 0.01

    def __init__(self) -> None:
        self.memory = total_memory()

    def supports_op(self, node: Tensor) -> Support:
        return YES

    def optimize_without_a_backend(self, split: Split, params: Mapping[str, Any]) -> None:
        name_steps(split)

    def init_backend(self, **params: Any) -> Backend:
        return ReferenceBackend(self)


_DEVICES = [ReferenceDevice()]
register_backend("reference", lambda: _DEVICES)
