"""Runs a variant's tasks on backends. A frame has all that one call in flight needs for itself."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

from ggjit.backends.backend import Backend
from ggjit.backends.device import Device
from ggjit.backends.event import Event
from ggjit.backends.split import Copy, Split
from ggjit.buffers.bindings import Bindings, Slot, live_bytes
from ggjit.buffers.host import BorrowedBuffer
from ggjit.buffers.mapped import MappedFile
from ggjit.errors import DeviceError, Error, OutOfMemoryError
from ggjit.graph.dims import Sizes
from ggjit.graph.dtypes import Array
from ggjit.graph.leaves import Constant
from ggjit.graph.tensor import Tensor
from ggjit.runtime.allocation import Needs, arena_slots
from ggjit.runtime.commit import Commit, host_bytes
from ggjit.runtime.hazards import Stream, cells_of, find_waits, stream_of
from ggjit.runtime.signature import Live
from ggjit.scheduler.routing import Cell, Computation, Task, Transfer
from ggjit.scheduler.variant import Variant

Result = TypeVar("Result")


def _failure(backend: Backend, error: Exception) -> Error:
    kind = OutOfMemoryError if isinstance(error, MemoryError) else DeviceError
    return kind(f"{backend.name} failed: {type(error).__name__}: {error}")


class Stage:
    """A task, bound to a backend and to memory."""

    work: Split | Copy
    issue: Callable[[], None]
    """Gives the work to the backend."""

    def __init__(self, task: Task, backend: Backend) -> None:
        self.backend = backend
        self.states = [cell.tensor for cell in cells_of(task)[0] if cell.kind == "state"]
        self.waits: list[Stage] = []
        self.is_awaited = False
        self.event = Event()

    def resize(self, sizes: Sizes) -> None:
        self.sizes = sizes

    def guarded(self, action: Callable[[], Result]) -> Result:
        """Calls on the backend, and turns what it raises into an error of ours."""
        try:
            return action()
        except Error:
            raise
        except Exception as error:
            raise _failure(self.backend, error) from error

    def complete(self) -> None:
        self.guarded(self.issue)
        self.guarded(self.backend.synchronize)


class SplitStage(Stage):
    work: Split

    def __init__(self, task: Computation, backend: Backend, slots: Mapping[Cell, Slot]) -> None:
        super().__init__(task, backend)
        self.work = task.split
        self.bindings = Bindings({tensor: slots[cell] for tensor, cell in task.cells.items()})
        self.graph_plan = backend.graph_plan_create(task.split, self.bindings)
        self.issue = partial(backend.graph_plan_compute, self.graph_plan)

    def resize(self, sizes: Sizes) -> None:
        self.sizes = sizes
        self.backend.graph_plan_update(self.graph_plan, sizes)


class CopyStage(Stage):
    work: Copy

    def __init__(self, task: Transfer, backend: Backend, slots: Mapping[Cell, Slot]) -> None:
        super().__init__(task, backend)
        self.work = task.copy
        self._source, self._target = slots[task.source], slots[task.target]

    def issue(self) -> None:
        tensor, source, target = self.work.tensor, self._source, self._target
        size = live_bytes(tensor, self.sizes)
        if isinstance(tensor, Constant):
            self.backend.set_tensor_async(tensor, target, tensor._source.memory)
        elif (data := host_bytes(source, size)) is not None:
            self.backend.set_tensor_async(tensor, target, data)
        elif (out := host_bytes(target, size)) is not None:
            self.backend.get_tensor_async(tensor, source, out)
        else:
            self.backend.cpy_tensor_async(tensor, source, target, size)


Around = Callable[[Stage], None]
"""Is called in place of a stage's `issue`, and must issue it."""


class Runner:
    """One variant in one frame."""

    def __init__(
        self,
        variant: Variant,
        slots: Mapping[Cell, Slot],
        backends: Mapping[Stream, Backend],
        borrowers: Sequence[BorrowedBuffer],
        to_free: list[SplitStage],
        mapped_files: Sequence[MappedFile],
    ) -> None:
        tasks = variant._route.tasks
        self.slots, self._borrowers, self._mapped_files = slots, borrowers, mapped_files
        self.stages: list[Stage] = []
        for task, waits in zip(tasks, find_waits(tasks, variant._memory), strict=True):
            stage: Stage
            if isinstance(task, Computation):
                to_free.append(stage := SplitStage(task, backends[stream_of(task)], slots))
            else:
                stage = CopyStage(task, backends[stream_of(task)], slots)
            stage.waits = [self.stages[number] for number in waits]
            for earlier in stage.waits:
                earlier.is_awaited = True
            self.stages.append(stage)
        self._backends = list(dict.fromkeys(stage.backend for stage in self.stages))
        self.commit = Commit([(state.tensor, slots[state], slots[last]) for state, last in variant._route.commits])
        self._live: Live | None = None

    def call(self, arrays: Sequence[Array], live: Live, around: Around | None) -> None:
        """Computes the results, and then assigns the states."""
        self.run(arrays, live, around)
        if self.commit.states:
            self.commit.apply()

    def run(self, arrays: Sequence[Array], live: Live, around: Around | None = None) -> None:
        """Computes the results, which follow the inputs in `arrays`. No work is left running, even on an error."""
        for file in self._mapped_files:
            file.check_unchanged()
        backend = None  # the one to blame
        try:
            if live is not self._live:
                self._live = None
                for stage in self.stages:
                    stage.guarded(partial(stage.resize, live.sizes))
                self._live = live
            for buffer, array in zip(self._borrowers, arrays, strict=True):
                buffer.borrow(array)
            for stage in self.stages:
                backend = stage.backend
                for earlier in stage.waits:
                    backend.event_wait(earlier.event)
                if around:
                    backend = None
                    around(stage)
                    backend = stage.backend
                else:
                    stage.issue()
                if stage.is_awaited:
                    stage.event = backend.event_record()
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


class Frame:
    """Arenas, streams and graph plans for all the variants. `backends` are streams that it may take over."""

    def __init__(
        self,
        variants: Sequence[Variant],
        needs: Needs,
        lasting: Mapping[Cell, Slot],
        callers: Sequence[Tensor | None],
        params: Mapping[str, Any],
        backends: Mapping[Device, Backend],
    ) -> None:
        streams = {Stream(device): backend for device, backend in backends.items()}
        stages: list[SplitStage] = []
        weakref.finalize(self, _free, stages, streams).atexit = False
        for stream in dict.fromkeys(stream_of(task) for each in variants for task in each._route.tasks):
            if stream not in streams:
                streams[stream] = stream.device.init_backend(**params)
        arenas = needs.allocate_arenas()
        borrowers = [BorrowedBuffer() for _ in callers]
        borrowed = {tensor: Slot(buffer) for tensor, buffer in zip(callers, borrowers, strict=True)}
        self.runners: dict[Variant, Runner] = {}
        for variant in variants:
            slots = {**lasting, **arena_slots(variant._memory, arenas)}
            slots |= {cell: borrowed[cell.tensor] for cell in variant._memory.cells if cell.kind == "caller"}
            self.runners[variant] = Runner(variant, slots, streams, borrowers, stages, needs.mapped_files)


def _free(stages: Sequence[SplitStage], streams: Mapping[Stream, Backend]) -> None:
    for stage in stages:
        stage.backend.graph_plan_free(stage.graph_plan)
    for backend in streams.values():
        backend.close()
