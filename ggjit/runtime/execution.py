"""Binds a schedule's tasks to backends and memory, and runs them."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import TypeVar

from ggjit.backends.backend import Backend
from ggjit.backends.event import Event
from ggjit.backends.opener import BackendOpener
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
from ggjit.runtime.hazards import StreamId, cells_of, find_waits, stream_of
from ggjit.runtime.signature import CallShapes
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


Around = Callable[[BoundTask], None]
"""A hook that is called in place of each task's `issue`, and must issue the task."""


class Runner:
    """Runs one variant's tasks in one execution context."""

    def __init__(
        self,
        variant: Variant,
        slots: Mapping[MemoryCell, Slot],
        backends: Mapping[StreamId, Backend],
        borrowers: Sequence[BorrowedBuffer],
        to_free: list[BoundSplit],
        mapped_files: Sequence[MappedFile],
    ) -> None:
        tasks = variant.routing.tasks
        self.slots, self._borrowers, self._mapped_files = slots, borrowers, mapped_files
        self.bound_tasks: list[BoundTask] = []
        for task, waits in zip(tasks, find_waits(tasks, variant.memory_plan), strict=True):
            bound: BoundTask
            if isinstance(task, Computation):
                to_free.append(bound := BoundSplit(task, backends[stream_of(task)], slots))
            else:
                bound = BoundCopy(task, backends[stream_of(task)], slots)
            bound.waits = [self.bound_tasks[number] for number in waits]
            for earlier in bound.waits:
                earlier.is_awaited = True
            self.bound_tasks.append(bound)
        self._backends = list(dict.fromkeys(bound.backend for bound in self.bound_tasks))
        self.commit = Commit([(state.tensor, slots[state], slots[last]) for state, last in variant.routing.commits])
        self._live: CallShapes | None = None

    def call(self, arrays: Sequence[Array], live: CallShapes, around: Around | None) -> None:
        """Computes the results, and then assigns the states."""
        self.run(arrays, live, around)
        if self.commit.states:
            self.commit.apply()

    def run(self, arrays: Sequence[Array], live: CallShapes, around: Around | None = None) -> None:
        """Computes the results, which follow the inputs in `arrays`. No work is left running, even on an error."""
        for file in self._mapped_files:
            file.check_unchanged()
        backend = None  # the one to blame
        try:
            if live is not self._live:
                self._live = None
                for bound in self.bound_tasks:
                    bound.guarded(partial(bound.resize, live.sizes))
                self._live = live
            for buffer, array in zip(self._borrowers, arrays, strict=True):
                buffer.borrow(array)
            for bound in self.bound_tasks:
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
        finally:
            for buffer in self._borrowers:
                buffer.give_back()


def _drain(backends: Iterable[Backend]) -> None:
    for backend in backends:
        with contextlib.suppress(Exception):  # it follows from the error that is being raised
            backend.synchronize()


class ExecutionContext:
    """All that one call in flight needs for itself: arenas, streams, and graph plans for every variant."""

    def __init__(
        self, schedule: Schedule, lasting: LastingMemory, input_names: Sequence[str], backends: BackendOpener
    ) -> None:
        streams: dict[StreamId, Backend] = {}
        bound_tasks: list[BoundSplit] = []
        weakref.finalize(self, _free, bound_tasks, streams).atexit = False
        for stream in dict.fromkeys(stream_of(task) for each in schedule.variants for task in each.routing.tasks):
            streams[stream] = backends.take(stream.device)
        arenas = allocate_arenas(schedule.needs.arena_sizes)
        inputs = {node.attrs["name"]: node for node in schedule.graph.nodes if node.op == "input"}
        callers = [*map(inputs.get, input_names), *(result.base for result in schedule.graph.results)]
        borrowers = [BorrowedBuffer() for _ in callers]
        borrowed = {tensor: Slot(buffer) for tensor, buffer in zip(callers, borrowers, strict=True)}
        self.runners: dict[Variant, Runner] = {}
        for variant in schedule.variants:
            slots = {**lasting.slots, **arena_slots(variant.memory_plan, arenas)}
            slots |= {cell: borrowed[cell.tensor] for cell in variant.memory_plan.cells if cell.kind == "caller"}
            self.runners[variant] = Runner(variant, slots, streams, borrowers, bound_tasks, lasting.files)


def _free(bound_tasks: Sequence[BoundSplit], streams: Mapping[StreamId, Backend]) -> None:
    for bound in bound_tasks:
        bound.backend.graph_plan_free(bound.graph_plan)
    for backend in streams.values():
        backend.close()
