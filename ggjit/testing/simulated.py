"""A device with memory, a link and queues of its own, for testing placement and copies with no such hardware."""

from __future__ import annotations

import math
import sys
import time
from collections import deque
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from numbers import Real
from typing import Any

from ggjit.backends.backend import Backend, GraphPlan
from ggjit.backends.blas.library import on_one_thread
from ggjit.backends.device import Device, IsSimulated
from ggjit.backends.event import Event
from ggjit.backends.reference import ReferenceBackend, name_steps
from ggjit.backends.split import Split
from ggjit.backends.timing import Log, Span
from ggjit.buffers.bindings import Bindings, Slot
from ggjit.errors import ArgumentError, DeviceError, as_count, require_type, warn
from ggjit.graph.dims import Sizes, checked_sizes
from ggjit.graph.dtypes import Array
from ggjit.graph.graph import Graph, computed
from ggjit.graph.lookup import OpLike, find_op, ops_named
from ggjit.graph.tensor import Tensor
from ggjit.kernels.registry import YES, Support, no
from ggjit.locks import Lock
from ggjit.testing.simulated_memory import PinnedMemory, SimulatedMemory
from ggjit.testing.simulated_queue import WorkQueue

_REMEMBERED_JOBS = 10_000


@dataclass(frozen=True)
class Activity:
    kind: str
    """"compute", "upload", "download" or "copy"."""
    start: float
    end: float
    """By the clock of `time.perf_counter`."""


class SimulatedDevice(Device, IsSimulated):
    """A device that computes with NumPy, one split at a time. Each job takes at least as long as its estimate.

    `ops` has the names or functions of the ops that it supports, besides views; by default all.
    `memory` is in bytes, `speed` a multiple of the nominal CPU's, `bandwidth` in bytes a second, and `latency`
    the seconds to start a split or a copy. `delay` gives more seconds to wait before each job, which no estimate knows.
    """

    type = "gpu"
    description = "simulated"
    priority = 10
    asynchronous = True
    buffer_type: SimulatedMemory

    def __init__(
        self,
        name: str,
        ops: Collection[OpLike] | None = None,
        memory: int = 1 << 34,
        speed: float = 4,
        bandwidth: float = math.inf,
        latency: float = 0,
        delay: Callable[[], float] | None = None,
    ) -> None:
        require_type("SimulatedDevice", "ops", ops, Iterable | None, "the names of ops")
        require_type("SimulatedDevice", "name", name, str, "a string")
        if not (delay is None or callable(delay)):
            raise ArgumentError(f"SimulatedDevice: delay must be a function that gives seconds, not {delay!r}")
        for argument, value in {"memory": memory, "speed": speed, "bandwidth": bandwidth, "latency": latency}.items():
            require_type("SimulatedDevice", argument, value, Real, "a number")
        if not (memory >= 0 and speed > 0 and bandwidth > 0 and latency >= 0):
            raise ArgumentError(
                f"SimulatedDevice {name!r}: speed={speed} and bandwidth={bandwidth} must be above 0, "
                f"and memory={memory} and latency={latency} at least 0"
            )
        self.name, self.memory, self._delay = name, int(min(memory, sys.maxsize)), delay
        self.speed, self.bandwidth, self.latency = speed, bandwidth, latency
        self.ops = None if ops is None else frozenset(map(self._name_of, [ops] if isinstance(ops, str) else ops))
        self.buffer_type = SimulatedMemory(name, self.memory, self.estimate_copy)
        self.host_buffer_type = PinnedMemory(name)
        self.timeline: deque[Activity] = deque(maxlen=_REMEMBERED_JOBS)
        """The latest jobs, in the order in which they ended."""
        self._jobs_to_failure = -1
        self._counting, self._processor = Lock(), Lock()

    def _name_of(self, op: OpLike) -> str:
        if isinstance(op, str) and not ops_named(str(op)):  # a custom op may yet be defined
            warn(f"SimulatedDevice {self.name!r}: no op is named {op!r}")
            return op
        return find_op("SimulatedDevice", op).name

    @property
    def free_memory(self) -> int:
        return self.memory - self.buffer_type.used

    @property
    def peak_memory(self) -> int:
        """The most bytes that its buffers have held at once."""
        return self.buffer_type.peak

    def fail(self, after: int = 0) -> None:
        """Makes one job fail, once `after` more have begun. A job is a split or a copy."""
        self._jobs_to_failure = as_count("fail", "after", after)

    def supports_op(self, node: Tensor) -> Support:
        if self.ops is None or node.is_leaf or node.is_view:
            return YES
        return YES if node.op in self.ops else no(f"{node.op} is not among its ops")

    def offload_op(self, node: Tensor, sizes: Sizes) -> bool:
        """Nothing is offloaded over a link of infinite bandwidth, through which any weights would fit in any memory."""
        return math.isfinite(self.bandwidth) and super().offload_op(node, sizes)

    def optimize_without_a_backend(self, split: Split, params: Mapping[str, Any]) -> None:
        name_steps(split)

    def init_backend(self, **params: Any) -> Backend:
        return SimulatedBackend(self)

    def run_job(self, kind: str, seconds: float, work: Callable[[], object]) -> tuple[float, float]:
        """Returns its start and end."""
        with self._counting:
            fails = self._jobs_to_failure == 0
            self._jobs_to_failure -= 1
        unit: AbstractContextManager[object] = self._processor if kind == "compute" else nullcontext()
        with unit:
            start = time.perf_counter()
            if delay := self._delay() if self._delay else 0:
                time.sleep(delay)
            if fails:
                raise DeviceError(f"{self.name} failed in a job ({kind}), as it was told to")
            work()
            if (left := start + delay + seconds - time.perf_counter()) > 0:
                time.sleep(left)
            self.timeline.append(Activity(kind, start, end := time.perf_counter()))
        return start, end


class SimulatedBackend(Backend):
    device: SimulatedDevice

    def __init__(self, device: SimulatedDevice) -> None:
        super().__init__(device)
        self._queue, self._kernels = WorkQueue(device.name), ReferenceBackend(device)
        self._memory = device.buffer_type

    def graph_optimize(self, split: Split) -> None:
        name_steps(split)

    def graph_plan_create(self, graph: Graph | Split, bindings: Bindings) -> GraphPlan:
        for node in graph.nodes:
            if not (verdict := self.device.supports_op(node)):
                raise DeviceError(f"{self.name} cannot compute {node}: {verdict.reason}")
        tensors = [tensor for node in graph.nodes for tensor in (*node.inputs, node)]
        return GraphPlan(graph, self._memory.revealed_all(tensors, bindings))

    def graph_compute(self, graph: Graph | Split, bindings: Bindings, sizes: Sizes | None = None) -> None:
        plan = self.graph_plan_create(graph, bindings)
        self.graph_plan_update(plan, checked_sizes(graph.dims, sizes))
        self.graph_plan_compute(plan)

    def graph_plan_compute(self, plan: GraphPlan) -> None:
        self.graph_plan_compute_timed(plan, [])

    def graph_plan_compute_timed(self, plan: GraphPlan, spans: Log) -> None:
        device, now = self.device, GraphPlan(plan.graph, plan.bindings, plan.sizes)
        seconds = device.latency + sum(device.estimate(node, now.sizes) for node in computed(now.graph.nodes))

        def compute() -> None:
            with on_one_thread():  # devices that compute at once would wait for each other in the library's pool
                self._kernels.graph_plan_compute_timed(now, [])

        def note(start: float, end: float) -> None:
            spans.append(Span(self.name, round((start + device.latency) * 1e9), round(end * 1e9)))

        self._queue.put(lambda: note(*device.run_job("compute", seconds, compute)))

    def set_tensor_async(self, tensor: Tensor, slot: Slot, data: Array) -> None:
        own = self._memory.revealed(tensor, slot)
        self._put("upload", self.device.estimate_copy(data.size), lambda: own.buffer.set(data, own.offset))

    def get_tensor_async(self, tensor: Tensor, slot: Slot, out: Array) -> None:
        own = self._memory.revealed(tensor, slot)
        seconds = self.device.estimate_copy(out.size)
        self._put("download", seconds, lambda: self._kernels.get_tensor_async(tensor, own, out))

    def cpy_tensor_async(self, tensor: Tensor, source: Slot, target: Slot, size: int) -> None:
        own = self._memory.revealed(tensor, target)
        sender = getattr(source.buffer.type, "link_seconds", None)
        seconds = self.device.estimate_copy(size) + (sender(size) if sender else 0)
        self._put("copy", seconds, lambda: self._kernels.cpy_tensor_async(tensor, source, own, size))

    def event_record(self) -> Event:
        return self._queue.record()

    def event_wait(self, event: Event) -> None:
        self._queue.put(event.synchronize)

    def synchronize(self) -> None:
        self._queue.drain()

    def _put(self, kind: str, seconds: float, work: Callable[[], object]) -> None:
        self._queue.put(lambda: self.device.run_job(kind, seconds, work))
