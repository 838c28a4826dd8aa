"""Does rank 0's tasks on the best device of this machine."""

from __future__ import annotations

import importlib.metadata
import platform
import time
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from ggjit.backends import registry
from ggjit.backends.backend import Backend
from ggjit.backends.cpu.machine import thread_count
from ggjit.backends.device import Device
from ggjit.backends.mpi import graphs, messages
from ggjit.backends.split import Split
from ggjit.backends.timing import Log, Span
from ggjit.buffers.bindings import Bindings, Slot
from ggjit.buffers.buffer import Buffer, BufferType
from ggjit.buffers.packed import PackedWeights
from ggjit.errors import DeviceError
from ggjit.graph.arrays import raw_bytes
from ggjit.graph.dims import Sizes, checked_sizes, upper
from ggjit.graph.leaves import Constant, Source
from ggjit.graph.tensor import Tensor


def release() -> str:
    try:
        return importlib.metadata.version("ggjit")
    except importlib.metadata.PackageNotFoundError:
        return "unknown"


@dataclass
class _ServedGraph:
    tensors: list[Tensor]
    split: Split | None = None
    """Once it is optimised."""

    @property
    def computed(self) -> list[Tensor]:
        return [tensor for tensor in self.tensors if not (tensor.is_leaf or tensor.is_view)]


@dataclass
class _ServedStream:
    backend: Backend


class _ServedPlan:
    def __init__(self, stream: _ServedStream, split: Split, bindings: Bindings) -> None:
        self.stream, self.steps, self.dims = stream, split.steps, split.dims
        self.native = stream.backend.graph_plan_create(split, bindings)
        self.sizes: Sizes | None = None

    def compute(self, sizes: Sizes, timed: bool) -> messages.Timings | None:
        backend = self.stream.backend
        if sizes != self.sizes:
            self.sizes = None
            backend.graph_plan_update(self.native, checked_sizes(self.dims, sizes))
            self.sizes = sizes
        log: Log = []
        start = time.perf_counter_ns()
        try:
            if timed:
                backend.graph_plan_compute_timed(self.native, log)
            else:
                backend.graph_plan_compute(self.native)
        finally:
            backend.synchronize()
        return self._timings(log, start, time.perf_counter_ns()) if timed else None

    def _timings(self, log: Log, start: int, end: int) -> messages.Timings:
        numbers = {None: None} | {step: number for number, step in enumerate(self.steps)}
        spans = (span for entry in log for span in ([entry] if isinstance(entry, Span) else entry))
        rows = [(span.name, span.start - start, span.end - start, numbers[span.step], span.thread) for span in spans]
        return messages.Timings(rows, end - start)


class Service:
    """`later` queues a call for the thread that does all tasks but transfers."""

    def __init__(self, later: Callable[[Callable[[], object]], None]) -> None:
        self._later = later

    @cached_property
    def _device(self) -> Device:
        return next(device for device in registry.automatic_devices() if device.type != "accelerator")

    @cached_property
    def _memories(self) -> list[BufferType]:
        return [self._device.buffer_type]

    def perform(self, task: messages.RemoteTask, used: Sequence[object]) -> object:
        """Carries out a task, and returns the object that it makes or its answer."""
        match task, *used:
            case [messages.Describe()]:
                return self._description()
            case [messages.Ping()]:
                return None
            case [messages.LoadGraph() as message]:
                return _ServedGraph(graphs.read(message))
            case messages.Supports(), _ServedGraph(tensors):
                return _unless_values_are_needed(partial(self._verdict, tensors[-1]))
            case messages.Measure(), _ServedGraph(tensors):
                return self._device.buffer_type.alloc_size(tensors[-1])
            case [messages.Open(params)]:
                return self._open(params)
            case messages.Optimize(outputs), _ServedGraph() as graph, _ServedStream(backend):
                return _unless_values_are_needed(partial(self._optimize, graph, outputs, backend))
            case messages.ShowCode(step, language), _ServedGraph(_, Split() as split):
                return split.steps[step].code(language)
            case messages.Prepare() as order, _ServedGraph() as graph, _ServedStream() as stream, *buffers:
                return self._prepare(order, graph, stream, buffers)
            case messages.Compute(sizes, timed), _ServedPlan() as plan:
                return plan.compute(sizes, timed)
            case [messages.Allocate(memory, size)]:
                return self._memories[memory].alloc_buffer(size)
            case _, Buffer() as buffer, *others:
                return _transfer(task, buffer, others)
        raise _misfit(task)

    def _description(self) -> messages.DeviceDescription:
        device, memory = self._device, self._device.buffer_type
        return messages.DeviceDescription(
            release=release(),
            machine=graphs.as_text(platform.node()),
            name=device.name,
            type=device.type,
            description=device.description,
            memory=device.memory,
            free_memory=device.free_memory,
            is_host=memory.is_host,
            threads=thread_count(None),
            speed=device.speed,
            alignment=memory.alignment,
            max_size=memory.max_size,
        )

    def _verdict(self, node: Tensor) -> messages.Verdict:
        verdict = self._device.supports_op(node)
        return messages.Verdict(None if verdict else getattr(verdict, "reason", "no reason given"))

    def _open(self, params: str) -> _ServedStream:
        backend = self._device.init_backend(**graphs.read_params(params))
        weakref.finalize(stream := _ServedStream(backend), self._later, backend.close)
        return stream

    def _optimize(self, graph: _ServedGraph, outputs: Sequence[int], backend: Backend) -> messages.Optimized:
        tensors = graph.tensors
        graph.split = split = Split(self._device, graph.computed, [tensors[number] for number in outputs])
        backend.graph_optimize(split)
        numbers = {tensor: number for number, tensor in enumerate(tensors)}
        sources = {tensor.source: number for tensor, number in numbers.items() if isinstance(tensor, Constant)}
        added = []

        def numbered(some: Iterable[Tensor]) -> tuple[int, ...]:
            """Numbers some tensors. A view or a write that the backend added gets the number of its memory."""
            known = [x if x in numbers else x.base if x.base in numbers else x.home for x in some]
            for tensor in known:
                if numbers.setdefault(tensor, len(tensors)) == len(tensors):
                    tensors.append(tensor)
                    packing = self._packing(tensor, sources) if isinstance(tensor, Constant) else None
                    added.append(messages.Added(graphs.write_form(tensor), packing))
            return tuple(numbers[tensor] for tensor in known)

        steps = [
            messages.Step(
                numbered(step.nodes),
                step.kernel,
                step.reason,
                numbered(step.inputs),
                numbered(step.outputs),
                numbered(x for x in step.overwrites if not x.is_view),
            )
            for step in split.steps
        ]
        kept_until = [(tensor, until) for tensor, until in map(numbered, split.alloc_deps)]
        return messages.Optimized(added, steps, kept_until)

    def _packing(self, weights: Constant, sources: Mapping[Source, int]) -> messages.Packing:
        memory, layout = self._device.buffer_type, weights.layout
        if isinstance(weights, PackedWeights):
            memory, layout = weights.buffer_type, weights.origin.layout
        if memory not in self._memories:
            self._memories.append(memory)
        place = sources.get(weights.source), tuple(map(upper, layout.strides)), upper(layout.offset)
        return messages.Packing(*place, self._memories.index(memory), memory.name, memory.alloc_size(weights))

    def _prepare(
        self, order: messages.Prepare, graph: _ServedGraph, stream: _ServedStream, buffers: Sequence[object]
    ) -> _ServedPlan:
        slots = {}
        for number, position, offset in order.slots:
            tensor, buffer = graph.tensors[number], buffers[position]
            if not isinstance(buffer, Buffer):
                raise _misfit(order)
            buffer.span(offset, buffer.type.alloc_size(tensor))
            slots[tensor.home] = Slot(buffer, offset)
        if order.steps is None or graph.split is None:
            split = Split(self._device, graph.computed, graph.computed)
        elif order.steps == tuple(range(len(graph.split.steps))):
            split = graph.split
        else:
            steps = [graph.split.steps[number] for number in order.steps]
            nodes = [node for step in steps for node in step.nodes]
            split = Split(self._device, nodes, [tensor for step in steps for tensor in step.outputs])
            split.steps = steps
        plan = _ServedPlan(stream, split, Bindings(slots))
        weakref.finalize(plan, self._later, partial(stream.backend.graph_plan_free, plan.native))
        return plan


def _transfer(task: messages.RemoteTask, buffer: Buffer, others: Sequence[object]) -> messages.Bytes | None:
    match task, *others:
        case [messages.ClearBuffer(value)]:
            buffer.clear(value)
        case [messages.WriteBuffer(offset, data, None)] | [messages.StoreBytes(offset), messages.Bytes(data)]:
            buffer.set(data.array, offset)
        case messages.WriteBuffer(offset, data, int(number)), _ServedGraph(tensors):
            tensor, plain = tensors[number], data.array
            if isinstance(tensor, Constant) and not plain.size and tensor.max_bytes:  # the backend made it here
                plain = tensor.source.memory
            elif isinstance(tensor, PackedWeights) and plain.size != tensor.origin.base.max_bytes:
                raise DeviceError(f"{tensor} cannot be packed from {plain.size:,} bytes")
            buffer.set_tensor(tensor, plain, offset)
        case messages.CopyBuffer(offset, source_offset, size), Buffer() as source:
            buffer.copy(source, size, source_offset, offset)
        case [messages.ReadBuffer(offset, size, None)]:
            return messages.Bytes(messages.Payload.of(buffer.get(offset, size)))
        case messages.ReadBuffer(offset, size, int(number)), _ServedGraph(tensors):
            values = buffer.get_tensor(tensors[number], size, offset)
            return messages.Bytes(messages.Payload.of(raw_bytes(np.require(values, tensors[number].dtype.dtype, "C"))))
        case _:
            raise _misfit(task)
    return None


def _unless_values_are_needed(answer: Callable[[], object]) -> object:
    try:
        return answer()
    except graphs.ValuesNeeded:
        return messages.ValuesWanted()


def _misfit(task: messages.RemoteTask) -> DeviceError:
    return DeviceError(f"the task {type(task).__name__} was not given what it needs")
