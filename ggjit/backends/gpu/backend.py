"""The part of a GPU's backend that no API shapes: it covers a split with launches, and runs graphs as plans."""

from __future__ import annotations

from collections.abc import Iterable

from ggjit.backends.backend import Backend
from ggjit.backends.gpu.device import GpuDevice, gpu_steps
from ggjit.backends.split import Split, Step
from ggjit.buffers.bindings import Bindings
from ggjit.graph.dims import Sizes, checked_sizes
from ggjit.graph.graph import Graph
from ggjit.kernels.gpu.target import Target


def writes_state(steps: Iterable[Step]) -> bool:
    """Whether any step writes a state. Such a split must wait until earlier indices are known to be in range."""
    return any(node.definition.writes_state for step in steps for node in step.nodes)


class GpuBackend(Backend):
    """A subclass writes the `graph_plan_` methods, the copies and the events."""

    device: GpuDevice

    def __init__(self, device: GpuDevice, target: Target, fuse: bool = True) -> None:
        super().__init__(device)
        self.target, self._fuse = target, fuse

    def graph_optimize(self, split: Split) -> None:
        split.steps = gpu_steps(self.device, split.nodes, split.outputs, self.target, self._fuse, split.viewed)

    def steps(self, graph: Graph | Split) -> list[Step]:
        """The steps to run, each with its launches as `work`.

        If the graph was not optimised, every node reaches memory.
        """
        if isinstance(graph, Split) and all(step.work for step in graph.steps):
            return graph.steps
        return gpu_steps(self.device, graph.nodes, graph.nodes, self.target, self._fuse)

    def graph_compute(self, graph: Graph | Split, bindings: Bindings, sizes: Sizes | None = None) -> None:
        sizes = checked_sizes(graph.dims, sizes)
        plan = self.graph_plan_create(graph, bindings)
        try:
            self.graph_plan_update(plan, sizes)
            self.graph_plan_compute(plan)
        finally:
            self.graph_plan_free(plan)
