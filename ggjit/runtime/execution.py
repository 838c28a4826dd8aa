"""Binds a schedule's tasks to backends and memory, and runs them."""

from __future__ import annotations

import contextlib
import ctypes
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple, TypeVar

from ggjit.backends.backend import Backend
from ggjit.backends.event import Event
from ggjit.backends.opener import BackendOpener
from ggjit.backends.shortcuts import CallForm, MakesShortcuts, Shortcut, no_shortcut
from ggjit.backends.split import Copy, Split
from ggjit.buffers.bindings import Bindings, Slot, live_bytes
from ggjit.buffers.host import BorrowedBuffer
from ggjit.buffers.mapped import MappedFile
from ggjit.caching import cached_property
from ggjit.errors import DeviceError, Error, OutOfMemoryError
from ggjit.graph.dims import Sizes
from ggjit.graph.dtypes import Array
from ggjit.graph.leaves import Constant
from ggjit.graph.tensor import Tensor
from ggjit.runtime.allocation import LastingMemory, allocate_arenas, arena_slots
from ggjit.runtime.commit import Commit, host_bytes
from ggjit.runtime.counts import CountReader
from ggjit.runtime.signature import CallShapes, InputSignature
from ggjit.scheduler.hazards import StreamId, cells_of, stream_of
from ggjit.scheduler.routing import Computation, MemoryCell, Task, Transfer
from ggjit.scheduler.scheduling import Schedule
from ggjit.scheduler.variant import Variant

Result = TypeVar("Result")


def _failure(backend: Backend, error: Exception) -> Error:
    kind = OutOfMemoryError if isinstance(error, MemoryError) else DeviceError
    return kind(f"{backend.name} failed: {type(error).__name__}: {error}")


class BoundTask:
    """A task, bound to a backend and to memory."""

    work: Split | Copy
    issue: Callable[[], None]
    """Gives the work to the backend."""

    def __init__(self, task: Task, backend: Backend) -> None:
        self.backend = backend
        self._task = task
        self.waits: list[BoundTask] = []
        self.is_awaited = False
        self.event = Event()

    @cached_property
    def states(self) -> list[Tensor]:
        """The states that the task reads or writes."""
        return [cell.tensor for cell in cells_of(self._task)[0] if cell.kind == "state"]

    def resize(self, sizes: Sizes) -> None:
        self.sizes = sizes

    def guarded(self, action: Callable[[], Result]) -> Result:
        """Makes a call to the backend, and turns what that raises into a `gg.Error`."""
        try:
            return action()
        except Error:
            raise
        except Exception as error:
            raise _failure(self.backend, error) from error

    def complete(self) -> None:
        """Issues the task, and waits for it."""
        self.guarded(self.issue)
        self.guarded(self.backend.synchronize)


class BoundSplit(BoundTask):
    work: Split

    def __init__(self, task: Computation, backend: Backend, slots: Mapping[MemoryCell, Slot]) -> None:
        super().__init__(task, backend)
        self.work = task.split
        self.bindings = Bindings({tensor: slots[cell] for tensor, cell in task.cells.items()})
        self.graph_plan = backend.graph_plan_create(task.split, self.bindings)
        self.issue = partial(backend.graph_plan_compute, self.graph_plan)

    def resize(self, sizes: Sizes) -> None:
        self.sizes = sizes
        self.backend.graph_plan_update(self.graph_plan, sizes)


class BoundCopy(BoundTask):
    work: Copy

    def __init__(self, task: Transfer, backend: Backend, slots: Mapping[MemoryCell, Slot]) -> None:
        super().__init__(task, backend)
        self.work = task.copy
        self._source, self._target = slots[task.source], slots[task.target]

    def issue(self) -> None:
        tensor, source, target = self.work.tensor, self._source, self._target
        size = live_bytes(tensor, self.sizes)
        if isinstance(tensor, Constant):
            self.backend.set_tensor_async(tensor, target, tensor.source.memory)
        elif (data := host_bytes(source, size)) is not None:
            self.backend.set_tensor_async(tensor, target, data)
        elif (out := host_bytes(target, size)) is not None:
            self.backend.get_tensor_async(tensor, source, out)
        else:
            self.backend.cpy_tensor_async(tensor, source, target, size)


class StageIssuer(ABC):
    """Takes over the running of tasks, with their order and their waits."""

    @abstractmethod
    def complete(self, tasks: Sequence[BoundTask]) -> None: ...


Around = Callable[[BoundTask], None] | StageIssuer
"""A function is called in place of each task's `issue`, and must issue the task."""


@dataclass(slots=True)
class _Stage:
    """Tasks that can be issued with no return to the host in between."""

    tasks: list[BoundTask] = field(default_factory=list)
    sizes: Sizes | None = None
    """What the tasks were last resized to."""


class _Shared(NamedTuple):
    """What the runners of one execution context have in common."""

    backends: Mapping[StreamId, Backend]
    borrowers: Sequence[BorrowedBuffer]
    """One for each array of a call."""
    to_free: list[BoundSplit]
    mapped_files: Sequence[MappedFile]
    count_reader: CountReader | None
    in_use: ctypes.c_int64
    """1 while a call may be using the arenas. A shortcut takes no lock, and looks at this."""


class Runner:
    """Runs one variant's tasks in one execution context."""

    def __init__(self, variant: Variant, slots: Mapping[MemoryCell, Slot], shared: _Shared) -> None:
        graph, tasks = variant.graph, variant.routing.tasks
        self.slots, self._shared = slots, shared
        self.bound_tasks: list[BoundTask] = []
        self._stages = [_Stage() for _ in range(graph.stage_count)]
        for task, waits in zip(tasks, variant.waits, strict=True):
            bound: BoundTask
            if isinstance(task, Computation):
                shared.to_free.append(bound := BoundSplit(task, shared.backends[stream_of(task)], slots))
            else:
                bound = BoundCopy(task, shared.backends[stream_of(task)], slots)
            bound.waits = [self.bound_tasks[number] for number in waits]
            for earlier in bound.waits:
                earlier.is_awaited = True
            self.bound_tasks.append(bound)
            self._stages[task.stage].tasks.append(bound)
        self._backends = list(dict.fromkeys(bound.backend for bound in self.bound_tasks))
        self.commit = Commit([(state.tensor, slots[state], slots[last]) for state, last in variant.routing.commits])

    @property
    def latest_sizes(self) -> Sizes:
        """The sizes at the end of the latest call, with those that depend on data."""
        return self._stages[-1].sizes or {}

    def call(self, arrays: list[Array], live: CallShapes, around: Around | None) -> None:
        """Computes the results, and then assigns the states."""
        self.run(arrays, live, around)
        if self.commit.states:
            self.commit.apply()

    def run(self, arrays: list[Array], live: CallShapes, around: Around | None = None) -> None:
        """Computes the results, which follow the inputs in `arrays`. No work is left running, even on an error.

        A result whose size depends on data replaces its entry.
        """
        _, borrowers, _, mapped_files, count_reader, in_use = self._shared
        for file in mapped_files:
            file.check_unchanged()
        try:
            in_use.value = 1
            for buffer, array in zip(borrowers, arrays, strict=True):
                buffer.borrow(array)
            if count_reader is None:
                self._run_stage(self._stages[0], live.sizes, around)
            else:
                for stage, sizes in zip(self._stages, count_reader.sizes(live.sizes, arrays, borrowers), strict=True):
                    self._run_stage(stage, sizes, around)
        finally:
            in_use.value = 0
            for buffer in borrowers:
                buffer.give_back()

    def _run_stage(self, stage: _Stage, sizes: Sizes, around: Around | None) -> None:
        backend = None  # the one to blame
        try:
            if sizes != stage.sizes:
                stage.sizes = None
                for bound in stage.tasks:
                    bound.guarded(partial(bound.resize, sizes))
                stage.sizes = sizes
            if isinstance(around, StageIssuer):
                return around.complete(stage.tasks)
            for bound in stage.tasks:
                backend = bound.backend
                for earlier in bound.waits:
                    backend.event_wait(earlier.event)
                if around:
                    backend = None
                    around(bound)
                    backend = bound.backend
                else:
                    bound.issue()
                if bound.is_awaited:
                    bound.event = backend.event_record()
            for backend in self._backends:
                backend.synchronize()
        except BaseException as error:
            _drain(self._backends)
            if backend is None or not isinstance(error, Exception) or isinstance(error, Error):
                raise
            raise _failure(backend, error) from error

    def shortcut(self, form: CallForm) -> Shortcut:
        """A quicker way to make calls of one form, if they are one split and need nothing else of the runtime."""
        match self.bound_tasks:
            case [BoundSplit(backend=MakesShortcuts() as backend, states=[]) as bound] if not (
                self.commit.states or self._shared.mapped_files or self._shared.count_reader
            ):
                return backend.shortcut(bound.graph_plan, form, self._shared.borrowers, self._shared.in_use)
        return no_shortcut


def _drain(backends: Iterable[Backend]) -> None:
    for backend in backends:
        with contextlib.suppress(Exception):  # it follows from the error that is being raised
            backend.synchronize()


class ExecutionContext:
    """All that one call in flight needs for itself: arenas, streams, and graph plans for every variant."""

    def __init__(
        self, schedule: Schedule, lasting: LastingMemory, signature: InputSignature, backends: BackendOpener
    ) -> None:
        streams: dict[StreamId, Backend] = {}
        bound_tasks: list[BoundSplit] = []
        weakref.finalize(self, _free, bound_tasks, streams).atexit = False
        for stream in dict.fromkeys(stream_of(task) for each in schedule.variants for task in each.routing.tasks):
            streams[stream] = backends.take(stream.device)
        arenas = allocate_arenas(schedule.needs.arena_sizes)
        inputs = {node.attrs["name"]: node for node in schedule.graph.nodes if node.op == "input"}
        callers = [*map(inputs.get, signature.names), *(result.base for result in schedule.graph.handed_over)]
        borrowers = [BorrowedBuffer() for _ in callers]
        borrowed = {tensor: Slot(buffer) for tensor, buffer in zip(callers, borrowers, strict=True)}
        count_reader = CountReader(schedule.graph, signature) if schedule.graph.data_dims else None
        shared = _Shared(streams, borrowers, bound_tasks, lasting.files, count_reader, ctypes.c_int64())
        self.runners: dict[Variant, Runner] = {}
        for variant in schedule.variants:
            slots = {**lasting.slots, **arena_slots(variant.memory_plan, arenas)}
            slots |= {cell: borrowed[cell.tensor] for cell in variant.memory_plan.cells if cell.kind == "caller"}
            slots |= {cell: borrowed[output] for cell, output in variant.memory_plan.lodged.items()}
            self.runners[variant] = Runner(variant, slots, shared)


def _free(bound_tasks: Sequence[BoundSplit], streams: Mapping[StreamId, Backend]) -> None:
    for bound in bound_tasks:
        bound.backend.graph_plan_free(bound.graph_plan)
    for backend in streams.values():
        backend.close()
