"""The CUDA backend: a stream, with its copies and events."""

from __future__ import annotations

import itertools
import time
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from ggjit.backends.cuda.context import Context, Resource
from ggjit.backends.cuda.cublas import Cublas
from ggjit.backends.cuda.memory import DeviceBuffer
from ggjit.backends.cuda.modules import LoadedKernel
from ggjit.backends.cuda.plan import CudaPlan
from ggjit.backends.event import Event
from ggjit.backends.gpu.backend import GpuBackend
from ggjit.backends.split import Split
from ggjit.backends.timing import Log, Span
from ggjit.buffers.bindings import Bindings, Slot
from ggjit.buffers.host import address_of
from ggjit.errors import Error
from ggjit.graph.dims import Sizes
from ggjit.graph.dtypes import Array
from ggjit.graph.graph import Graph
from ggjit.graph.tensor import Tensor
from ggjit.kernels.cuda.library import Gemm
from ggjit.kernels.gpu.kernel import STATUS_WORDS, failure
from ggjit.kernels.gpu.launch import Launch
from ggjit.kernels.gpu.target import Target

if TYPE_CHECKING:
    from ggjit.backends.cuda.device import CudaDevice


class Status:
    """Where kernels report a bad index, and the host's copy of that."""

    def __init__(self, device: CudaDevice) -> None:
        self._theirs = DeviceBuffer(device.buffer_type, 4 * STATUS_WORDS, device.gpu.context)
        self._ours = device.gpu.pinned.alloc_buffer(4 * STATUS_WORDS)
        self.address, self._words = self._theirs.address, self._ours.memory.view(np.int32)

    def fetch(self, stream: Resource) -> None:
        self._theirs.context.call("cuMemcpyDtoHAsync", self._ours.address, self.address, self._ours.size, stream.handle)

    def error(self) -> Error | None:
        return failure(self._words.tolist())

    def clear(self) -> None:
        self._theirs.clear()
        self._ours.clear()


class CudaEvent(Event):
    def __init__(self, context: Context, stream: Resource, checks: frozenset[Status]) -> None:
        self._context, self.checks = context, checks
        with context:
            self.event = context.record(stream)

    def synchronize(self) -> None:
        with self._context:
            self._context.call("cuEventSynchronize", self.event.handle)
        for status in self.checks:
            if error := status.error():
                raise error


class CudaBackend(GpuBackend):
    device: CudaDevice

    def __init__(self, device: CudaDevice, target: Target, fuse: bool) -> None:
        super().__init__(device, target, fuse)
        self.context = device.gpu.context
        with self.context:
            self.stream = self.context.new_stream()
        self.status = Status(device)
        self._checks: frozenset[Status] = frozenset()  # of every stream whose checks of indices come before our work
        self._in_use: dict[int, object] = {}

    @cached_property
    def cublas(self) -> Cublas:
        return Cublas(self.context, self.stream, self.device.buffer_type)

    def prepare(self, launch: Launch) -> LoadedKernel | None:
        """Loads a launch's kernel, or starts cuBLAS for it."""
        if isinstance(launch, Gemm):
            _ = self.cublas
            return None
        return self.device.gpu.modules.function(launch, self.target)

    def keep(self, *things: object) -> None:
        """Keeps alive what queued work reads or writes, until that is done."""
        self._in_use.update((id(thing), thing) for thing in things)

    def graph_plan_create(self, graph: Graph | Split, bindings: Bindings) -> CudaPlan:
        return CudaPlan(self, self.steps(graph), bindings)

    def graph_plan_update(self, plan: CudaPlan, sizes: Sizes) -> None:
        plan.resize(sizes)

    def graph_plan_compute(self, plan: CudaPlan) -> None:
        if plan.writes_state and self._checks - {self.status}:  # its kernels see the failures of our own stream only
            self.event_record().synchronize()
        if plan.checks_indices:
            self._checks |= {self.status}
        with self.context:
            plan.run()

    def graph_plan_compute_timed(self, plan: CudaPlan, spans: Log) -> None:
        """Launches step by step, with an event between each two."""
        self.synchronize()
        with self.context:
            blocks, steps = plan.begin(), []
            origin, marks = time.perf_counter_ns(), [self.context.record(self.stream, timed=True)]
            for step, calls in itertools.groupby(plan.calls, lambda call: call.step):
                plan.issue(calls, blocks)
                steps.append(step)
                marks.append(self.context.record(self.stream, timed=True))
            self.synchronize()
            milliseconds = [self.context.call("cuEventElapsedTime", marks[0].handle, mark.handle) for mark in marks]
        intervals = itertools.pairwise(origin + round(1e6 * each) for each in milliseconds)
        spans.extend(Span(step.kernel, *interval, step) for step, interval in zip(steps, intervals, strict=True))

    def _enqueue(self, function: str, *arguments: object) -> None:
        with self.context:
            self.context.call(function, *arguments, self.stream.handle)

    def upload(self, data: Array, address: int) -> None:
        self.keep(data)
        self._enqueue("cuMemcpyHtoDAsync", address, address_of(data), data.nbytes)

    def _is_ours(self, slot: Slot) -> bool:
        return isinstance(slot.buffer, DeviceBuffer) and slot.buffer.context is self.context

    def set_tensor_async(self, tensor: Tensor, slot: Slot, data: Array) -> None:
        if isinstance(slot.buffer, DeviceBuffer) and self._is_ours(slot) and data.size:
            self.keep(slot.buffer)
            self.upload(np.ascontiguousarray(data), slot.buffer.at(slot.offset, data.nbytes))
        elif data.size:
            super().set_tensor_async(tensor, slot, data)

    def get_tensor_async(self, tensor: Tensor, slot: Slot, out: Array) -> None:
        if isinstance(slot.buffer, DeviceBuffer) and self._is_ours(slot) and out.size and out.flags.carray:
            self.keep(slot.buffer, out)
            self._enqueue("cuMemcpyDtoHAsync", address_of(out), slot.buffer.at(slot.offset, out.nbytes), out.nbytes)
        elif out.size:
            super().get_tensor_async(tensor, slot, out)

    def cpy_tensor_async(self, tensor: Tensor, source: Slot, target: Slot, size: int) -> None:
        if isinstance(source.buffer, DeviceBuffer) and isinstance(target.buffer, DeviceBuffer) and size:
            self.keep(source.buffer, target.buffer)
            function, arguments = target.buffer.transfer(source.buffer, size, source.offset, target.offset)
            self._enqueue(function, *arguments)
        elif size:
            super().cpy_tensor_async(tensor, source, target, size)

    def event_record(self) -> CudaEvent:
        return CudaEvent(self.context, self.stream, self._checks)

    def event_wait(self, event: Event) -> None:
        """Our later events take over the event's checks of indices, so that no other device goes on from a failure."""
        if not isinstance(event, CudaEvent):
            return event.synchronize()
        self._checks |= event.checks
        with self.context:
            self.context.call("cuStreamWaitEvent", self.stream.handle, event.event.handle, 0)

    def synchronize(self) -> None:
        try:
            self._enqueue("cuStreamSynchronize")
        finally:
            self._in_use.clear()
            self._checks = frozenset()
        if error := self.status.error():
            self.status.clear()
            raise error

    def close(self) -> None:
        if self._in_use and not self.context.is_inherited:
            self.synchronize()
