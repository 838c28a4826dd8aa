"""A backend: a stream of work on a device. It allocates no tensors and answers no question of capability."""

from __future__ import annotations

import time
import uuid
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, Self

from ggjit.backends.device import Device
from ggjit.backends.event import Event
from ggjit.backends.split import Split
from ggjit.backends.timing import Log, Span
from ggjit.buffers.bindings import Bindings, Slot
from ggjit.graph.arrays import raw_bytes
from ggjit.graph.dims import Sizes
from ggjit.graph.dtypes import Array
from ggjit.graph.graph import Graph
from ggjit.graph.tensor import Tensor


@dataclass
class GraphPlan:
    graph: Graph | Split
    bindings: Bindings
    sizes: Sizes = field(default_factory=dict)


class Backend(ABC):
    """Only `graph_compute` must be written. The rest have defaults, to override where a device can do better.

    Work is done in the order given. It may be done after the method has returned, and an error may then
    surface as late as `synchronize`, after which the backend takes new work.
    """

    def __init__(self, device: Device) -> None:
        self.device = device

    @property
    def name(self) -> str:
        return self.device.name

    @property
    def guid(self) -> uuid.UUID:
        """Tells which implementation this is, whatever its device is called, in any process and any release.

        A backend can know its peers by it, and tuning or code that it keeps on disk can be filed under it.
        """
        package = type(self).__module__.partition(".")[0]  # its modules may move
        return uuid.uuid5(uuid.NAMESPACE_OID, f"{package}.{type(self).__qualname__}")

    @abstractmethod
    def graph_compute(self, graph: Graph | Split, bindings: Bindings, sizes: Sizes | None = None) -> None:
        """Computes `graph.nodes` in order. `sizes` maps the names of Dims to their live values."""

    def graph_optimize(self, split: Split) -> None:  # noqa: B027
        """May replace `split.steps`, to fuse nodes, add tensors or change layouts, before memory is planned.

        The split may then be given to any backend that the device made with the same parameters.
        """

    def graph_plan_create(self, graph: Graph | Split, bindings: Bindings) -> Any:
        """Prepares to compute a graph many times."""
        return GraphPlan(graph, bindings)

    def graph_plan_update(self, plan: Any, sizes: Sizes) -> None:
        """Sets the live sizes. It is called before the first compute, and again whenever they change."""
        plan.sizes = sizes

    def graph_plan_compute(self, plan: Any) -> None:
        self.graph_compute(plan.graph, plan.bindings, plan.sizes)

    def graph_plan_compute_timed(self, plan: Any, spans: Log) -> None:
        """Computes as `graph_plan_compute` does, and appends what it timed by the next `synchronize`."""
        start = time.perf_counter_ns()
        self.graph_plan_compute(plan)
        self.synchronize()
        spans.append(Span(self.name, start, time.perf_counter_ns()))

    def graph_plan_free(self, plan: Any) -> None:  # noqa: B027
        """Releases what the garbage collector would not."""

    def set_tensor_async(self, tensor: Tensor, slot: Slot, data: Array) -> None:
        """Stores a tensor from its plain bytes, which must not change until that is done."""
        self.synchronize()
        slot.buffer.set_tensor(tensor, data, slot.offset)

    def get_tensor_async(self, tensor: Tensor, slot: Slot, out: Array) -> None:
        """Fills `out` with the plain bytes of a tensor that is not quantised."""
        self.synchronize()
        out[:] = raw_bytes(slot.buffer.get_tensor(tensor, out.size, slot.offset))

    def cpy_tensor_async(self, tensor: Tensor, source: Slot, target: Slot, size: int) -> None:
        """Brings the first `size` bytes of a tensor from any device's buffer into one of this device's."""
        self.synchronize()
        target.buffer.copy(source.buffer, size, source.offset, target.offset)

    def event_record(self) -> Event:
        """An event that happens when all the work given so far is done."""
        self.synchronize()
        return Event()

    def event_wait(self, event: Event) -> None:
        """Holds back later work until an event, which may be any device's, has happened."""
        event.synchronize()

    def synchronize(self) -> None:  # noqa: B027
        """Waits for all the work given so far."""

    def close(self) -> None:
        self.synchronize()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
