"""The base of backends that compute one node at a time from Python, on NumPy arrays over host buffers."""

from __future__ import annotations

import time
from collections.abc import Sequence

from ggjit.backends.backend import Backend, GraphPlan
from ggjit.backends.split import Split
from ggjit.backends.timing import Log, Span
from ggjit.buffers.bindings import Bindings
from ggjit.graph.dims import Sizes, checked_sizes
from ggjit.graph.dtypes import Array
from ggjit.graph.evaluation import evaluate_results
from ggjit.graph.graph import Graph, computed
from ggjit.graph.tensor import Tensor


class ArrayBackend(Backend):
    def operands(self, node: Tensor, bindings: Bindings, sizes: Sizes) -> list[Array]:
        return [bindings.array(operand, sizes) for operand in node.inputs]

    def compute(self, node: Tensor, inputs: Sequence[Array], outputs: Sequence[Array], sizes: Sizes) -> None:
        for out, values in zip(outputs, evaluate_results(node, inputs, sizes), strict=True):
            out[...] = values

    def _compute_all(self, nodes: Sequence[Tensor], bindings: Bindings, sizes: Sizes) -> None:
        for node in computed(nodes):
            outputs = [bindings.array(result, sizes) for result in node.results]
            self.compute(node, self.operands(node, bindings, sizes), outputs, sizes)

    def graph_compute(self, graph: Graph | Split, bindings: Bindings, sizes: Sizes | None = None) -> None:
        self._compute_all(graph.nodes, bindings, checked_sizes(graph.dims, sizes))

    def graph_plan_compute_timed(self, plan: GraphPlan, spans: Log) -> None:
        if not isinstance(plan.graph, Split):
            return super().graph_plan_compute_timed(plan, spans)
        for step in plan.graph.steps:
            start = time.perf_counter_ns()
            self._compute_all(step.nodes, plan.bindings, plan.sizes)
            spans.append(Span(step.kernel, start, time.perf_counter_ns(), step))
