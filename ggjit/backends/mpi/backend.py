"""A stream of work on another rank: each job follows the one before it, and an event is the latest of them."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ggjit.backends.backend import Backend
from ggjit.backends.event import Event
from ggjit.backends.mpi import graphs, messages
from ggjit.backends.mpi.cluster import RemoteJob
from ggjit.backends.mpi.memory import RemoteBuffer, RemoteTensor, RemoteWeights
from ggjit.backends.split import Split, Step
from ggjit.backends.timing import Log, Span
from ggjit.buffers.bindings import Bindings, Slot
from ggjit.errors import DeviceError, Error
from ggjit.graph.dims import Sizes, checked_sizes
from ggjit.graph.dtypes import Array
from ggjit.graph.graph import Graph
from ggjit.graph.layout import Layout
from ggjit.graph.leaves import Constant, Source
from ggjit.graph.tensor import Tensor
from ggjit.kernels.temporary import temporary

if TYPE_CHECKING:
    from ggjit.backends.mpi.device import RemoteDevice


class SentGraph(NamedTuple):
    job: RemoteJob
    tensors: list[Tensor]
    """By the numbers that the rank knows them by."""


@dataclass
class RemotePlan:
    job: RemoteJob | None
    steps: Sequence[Step]
    bindings: Bindings
    dims: list[str]
    sizes: dict[str, int] = field(default_factory=dict)


class RemoteEvent(Event):
    def __init__(self, jobs: Sequence[RemoteJob] = (), downloads: Sequence[RemoteJob] = ()) -> None:
        self.jobs = jobs
        self.downloads = downloads
        """Jobs that may be over on their rank while their bytes are still on the way here."""

    def synchronize(self) -> None:
        jobs, failures = [*self.downloads, *self.jobs], []
        for job in jobs:
            job.ask()
        for job in jobs:
            try:
                job.wait()
            except Error as error:
                failures.append(error)
        if failures:
            raise failures.pop(0)


class RemoteBackend(Backend):
    """Dropping a plan waits for nothing: the garbage collector does so on any thread."""

    device: RemoteDevice

    def __init__(self, device: RemoteDevice, job: RemoteJob) -> None:
        super().__init__(device)
        self._job, self._cluster = job, device.cluster
        self._latest = RemoteEvent()

    def graph_optimize(self, split: Split) -> None:
        """The rank chooses the kernels. Its steps come back, so that memory is planned here as for any device."""
        for values in (False, True):
            graph, numbers = self.device.load(split.nodes, values=values)
            outputs = tuple(numbers[tensor] for tensor in split.outputs if tensor in numbers)
            job = self.device.run(messages.Optimize(outputs), graph, self._job)
            if not isinstance(job.wait(), messages.ValuesWanted):
                break
        optimized, sent = job.answer(messages.Optimized), SentGraph(graph, list(numbers))

        def named(numbers: Sequence[int]) -> tuple[Tensor, ...]:
            if max(numbers, default=-1) >= len(sent.tensors):
                raise DeviceError(f"{self.device.label} named a tensor that the split does not have")
            return tuple(sent.tensors[number] for number in numbers)

        for added in optimized.added:
            form = graphs.read_form(added.form)
            if (packing := added.packing) is None:
                sent.tensors.append(temporary(*form))
                continue
            [plain] = [None] if packing.source is None else named([packing.source])
            source = plain.source if isinstance(plain, Constant) else Source(np.empty(0, np.uint8))
            layout = Layout(form.shape, packing.strides, packing.offset)
            remote = RemoteTensor(graph, len(sent.tensors), packing.size)
            sent.tensors.append(RemoteWeights(source, form, layout, self.device.memory_for(packing), remote))
            sent.tensors[-1].name = getattr(plain, "name", None)
        split.steps = [
            Step(
                named(step.nodes),
                self.device,
                step.kernel,
                step.reason,
                named(step.inputs),
                named(step.outputs),
                named(step.overwrites),
                work=(sent, number),
            )
            for number, step in enumerate(optimized.steps)
        ]
        for pair in optimized.kept_until:
            split.add_alloc_dep(*named(pair))

    def graph_plan_create(self, graph: Graph | Split, bindings: Bindings) -> RemotePlan:
        steps = graph.steps if isinstance(graph, Split) else []
        if steps and all(step.work for step in steps):
            sent, chosen = steps[0].work[0], tuple(step.work[1] for step in steps)
        else:
            loaded, numbers = self.device.load(graph.nodes)
            sent, chosen = SentGraph(loaded, list(numbers)), None
        buffers: dict[RemoteBuffer, int] = {}
        slots = []
        for number, tensor in enumerate(sent.tensors):
            if not tensor.is_view and tensor in bindings:
                buffer = self._own(tensor, bindings[tensor])
                slots.append((number, buffers.setdefault(buffer, len(buffers)), bindings[tensor].offset))
        job = self.device.run(messages.Prepare(chosen, slots), sent.job, self._job, *(each.job for each in buffers))
        job.wait()
        return RemotePlan(job, steps, bindings, [dim.name for dim in graph.dims])

    def graph_plan_update(self, plan: RemotePlan, sizes: Sizes) -> None:
        plan.sizes = {name: sizes[name] for name in plan.dims}

    def graph_plan_compute(self, plan: RemotePlan) -> None:
        self._compute(plan, timed=False)

    def graph_plan_compute_timed(self, plan: RemotePlan, spans: Log) -> None:
        """The rank's clock is another, so its spans are put in the middle of the round trip."""
        self.synchronize()
        before, job = time.perf_counter_ns(), self._compute(plan, timed=True)
        self.synchronize()
        timings = job.answer(messages.Timings)
        origin = (before + time.perf_counter_ns() - timings.nanoseconds) // 2
        for name, start, end, step, thread in timings.spans:
            spans.append(Span(name, origin + start, origin + end, None if step is None else plan.steps[step], thread))

    def _compute(self, plan: RemotePlan, timed: bool) -> RemoteJob:
        if plan.job is None:
            raise DeviceError(f"{self.name} cannot compute a plan that has been freed")
        return self._queued(self.device.run(messages.Compute(plan.sizes, timed), plan.job, after=self._latest.jobs))

    def graph_plan_free(self, plan: RemotePlan) -> None:
        plan.job = None

    def graph_compute(self, graph: Graph | Split, bindings: Bindings, sizes: Sizes | None = None) -> None:
        plan = self.graph_plan_create(graph, bindings)
        self.graph_plan_update(plan, checked_sizes(graph.dims, sizes))
        self.graph_plan_compute(plan)

    def set_tensor_async(self, tensor: Tensor, slot: Slot, data: Array) -> None:
        self._await_downloads(self._latest)  # they may be what fills `data`
        self._queued(self._own(tensor, slot).set_tensor_job(tensor, data, slot.offset, self._latest.jobs))

    def get_tensor_async(self, tensor: Tensor, slot: Slot, out: Array) -> None:
        job = self._own(tensor, slot).get_tensor_job(tensor, out.size, slot.offset, self._latest.jobs)
        job.ask(into=out)
        self._queued(job, is_download=True)

    def cpy_tensor_async(self, tensor: Tensor, source: Slot, target: Slot, size: int) -> None:
        if not isinstance(source.buffer, RemoteBuffer):
            return super().cpy_tensor_async(tensor, source, target, size)
        buffer = self._own(tensor, target)
        self._queued(buffer.copy_job(source.buffer, size, source.offset, target.offset, self._latest.jobs))

    def event_record(self) -> Event:
        return self._latest

    def event_wait(self, event: Event) -> None:
        if not isinstance(event, RemoteEvent):
            return event.synchronize()
        self._await_downloads(event)
        self._follow([*dict.fromkeys([*self._latest.jobs, *event.jobs])], self._latest.downloads)

    def synchronize(self) -> None:
        if self._latest.jobs:
            self._cluster.ask_all()
            try:
                self._latest.synchronize()
            except Error:
                self._latest = RemoteEvent()
                raise
            self._latest = RemoteEvent()

    def close(self) -> None:
        """The collector may call this on the thread that takes the answers, which must not wait for one."""
        if not self._cluster.is_current_thread():
            self.synchronize()

    def _queued(self, job: RemoteJob, is_download: bool = False) -> RemoteJob:
        self._follow([job], [*self._latest.downloads, *[job] * is_download])
        return job

    def _follow(self, jobs: Sequence[RemoteJob], downloads: Sequence[RemoteJob]) -> None:
        self._latest = RemoteEvent(jobs, downloads)
        self._cluster.unasked[id(self)] = jobs

    @staticmethod
    def _await_downloads(event: RemoteEvent) -> None:
        RemoteEvent(event.downloads).synchronize()

    def _own(self, tensor: Tensor, slot: Slot) -> RemoteBuffer:
        if not isinstance(slot.buffer, RemoteBuffer) or slot.buffer.type.device is not self.device:
            raise DeviceError(f"{self.name} cannot reach {tensor}, which lies in {slot.buffer}")
        return slot.buffer
