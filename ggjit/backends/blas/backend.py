"""The blas backend. It works out each node's arrays and slabs when sizes change, and not in every call."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ggjit.backends.backend import Backend, GraphPlan
from ggjit.backends.blas.batches import in_slabs
from ggjit.backends.blas.products import multiply
from ggjit.backends.blas.routines import ROUTINES
from ggjit.backends.device import Device
from ggjit.backends.split import Split
from ggjit.backends.timing import Log, Span
from ggjit.buffers.bindings import Bindings
from ggjit.buffers.host import HostBuffer
from ggjit.errors import DeviceError
from ggjit.graph.dims import Sizes, checked_sizes, resolve
from ggjit.graph.dtypes import Array
from ggjit.graph.graph import Graph, computed
from ggjit.graph.tensor import Tensor


@dataclass
class _Calls(GraphPlan):
    calls: Sequence[Callable[[], None]] = ()
    """One for each node that is computed, at the live sizes."""


def _array_finder(tensor: Tensor, bindings: Bindings, sizes: Sizes) -> Callable[[], Array]:
    """A function that gives a tensor as an array over its memory, which may be another in each call."""
    slot, dtype = bindings[tensor], tensor.dtype.dtype
    if not isinstance(buffer := slot.buffer, HostBuffer):
        raise DeviceError(f"blas cannot reach {tensor}, which lies in {buffer}")
    shape, strides, offset = resolve(tensor.layout, sizes)
    if 0 in shape:
        return lambda: np.empty(shape, dtype)
    start, steps = slot.offset + offset * dtype.itemsize, [stride * dtype.itemsize for stride in strides]
    return lambda: np.ndarray(shape, dtype, buffer.memory.data, start, steps)


def name_steps(split: Split) -> None:
    for step in split.steps:
        routine = ROUTINES.get(step.nodes[-1].op)
        step.kernel, step.reason = (routine.name, routine.library) if routine else ("gemm", "NumPy's BLAS")


class BlasBackend(Backend):
    def __init__(self, device: Device, threads: int) -> None:
        super().__init__(device)
        self._threads = threads

    def _call(self, node: Tensor, bindings: Bindings, sizes: Sizes) -> Callable[[], None]:
        reads, writes = ([_array_finder(x, bindings, sizes) for x in each] for each in (node.inputs, node.results))
        threads = self._threads
        if routine := ROUTINES.get(node.op):
            compute = in_slabs(routine, node, sizes, threads)
            return lambda: compute([find() for find in reads], [find() for find in writes])
        (a, b), (out,) = reads, writes
        return lambda: multiply(a(), b().T if node.op == "linear" else b(), out(), threads)

    def graph_optimize(self, split: Split) -> None:
        name_steps(split)

    def graph_plan_create(self, graph: Graph | Split, bindings: Bindings) -> _Calls:
        return _Calls(graph, bindings)

    def graph_plan_update(self, plan: _Calls, sizes: Sizes) -> None:
        plan.calls = [self._call(node, plan.bindings, sizes) for node in computed(plan.graph.nodes)]

    def graph_plan_compute(self, plan: _Calls) -> None:
        for call in plan.calls:
            call()

    def graph_plan_compute_timed(self, plan: _Calls, spans: Log) -> None:
        if not isinstance(plan.graph, Split):
            return super().graph_plan_compute_timed(plan, spans)
        for step, call in zip(plan.graph.steps, plan.calls, strict=True):
            start = time.perf_counter_ns()
            call()
            spans.append(Span(step.kernel, start, time.perf_counter_ns(), step))

    def graph_compute(self, graph: Graph | Split, bindings: Bindings, sizes: Sizes | None = None) -> None:
        self.graph_plan_update(plan := _Calls(graph, bindings), checked_sizes(graph.dims, sizes))
        self.graph_plan_compute(plan)
