"""A split as the native loop sees it: a table of kernel addresses and argument blocks."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator, Sequence

import numpy as np

from ggjit.backends.cpu import loop, pool, shortcut
from ggjit.backends.cpu.records import Job, Stamp, TableRow
from ggjit.backends.shortcuts import CallForm, Shortcut, no_shortcut
from ggjit.backends.split import Step
from ggjit.backends.timing import Span
from ggjit.buffers.bindings import Bindings, Slot
from ggjit.buffers.host import HOST, BorrowedBuffer, HostBuffer, address_of
from ggjit.errors import DeviceError, Error
from ggjit.graph.dims import Sizes
from ggjit.graph.dtypes import Array
from ggjit.graph.tensor import Tensor
from ggjit.kernels.cpu.isa import Isa
from ggjit.kernels.cpu.launch import Launch
from ggjit.kernels.jit.llvm import Library


class Program:
    def __init__(self, steps: Sequence[Step], bindings: Bindings, isa: Isa, threads: int) -> None:
        self._threads, self._bindings = threads, bindings
        self._work_memory: dict[Tensor, Slot] = {}
        self._slot_numbers: dict[HostBuffer | str, int] = {}  # of buffers, and of Dims by name
        self._libraries: dict[str, Library] = {}
        self._launches: list[tuple[Step, Launch]] = []  # one for each row
        rows: list[tuple[int, int, int, int]] = []
        arguments: list[tuple[int, int]] = []
        for step in steps:
            for launch in step.work:
                if launch.is_needed:
                    code = self._code(launch, isa)
                    rows.append((code["kernel"], code["measure"], 16 * len(arguments), launch.jump))
                    arguments.extend(self._arguments(launch))
                    self._launches.append((step, launch))

        self._argument_blocks = np.array(arguments, np.int64)
        self._table = np.zeros((len(rows), len(TableRow)), np.int64)
        self._table[:, : TableRow.UNITS] = np.reshape(rows, (-1, TableRow.UNITS))
        self._table[:, TableRow.ARGUMENTS] += address_of(self._argument_blocks)
        addresses = (0 if isinstance(owner, str) else owner.address for owner in self._slot_numbers)
        self._slots = (ctypes.c_int64 * len(self._slot_numbers))(*addresses)
        self._dims = [(n, owner) for owner, n in self._slot_numbers.items() if isinstance(owner, str)]
        self._borrowed = [(n, owner) for owner, n in self._slot_numbers.items() if isinstance(owner, BorrowedBuffer)]
        self._job = np.zeros(len(Job), np.int64)
        self._job[: Job.LOG] = address_of(self._table), len(rows), ctypes.addressof(self._slots)
        self._job_address = address_of(self._job)
        self._loop = loop.load()
        self._picoseconds = 0
        self._for_loops = pool.TINY_PICOSECONDS * any(jump < 0 for *_, jump in rows)  # a loop may run for any time

    def _code(self, launch: Launch, isa: Isa) -> dict[str, int]:
        key = launch.key(isa)
        if key not in self._libraries:
            self._libraries[key] = launch.load(isa)
        return self._libraries[key].addresses

    def _arguments(self, launch: Launch) -> list[tuple[int, int]]:
        owners: list[tuple[HostBuffer | str, int]] = []
        for tensor, offset in zip(launch.tensors, launch.offsets, strict=True):
            slot = self._slot(tensor.home)
            if not isinstance(slot.buffer, HostBuffer):
                raise DeviceError(f"cpu cannot reach {tensor}, which lies in {slot.buffer}")
            owners.append((slot.buffer, slot.offset + offset))
        owners.extend((dim.name, 0) for dim in launch.dims)
        return [(self._slot_numbers.setdefault(owner, len(self._slot_numbers)), at) for owner, at in owners]

    def _slot(self, tensor: Tensor) -> Slot:
        if tensor.op != "temporary" or tensor in self._bindings:
            return self._bindings[tensor]
        if tensor not in self._work_memory:  # the graph was not optimised, so nobody planned for it
            self._work_memory[tensor] = Slot(HOST.alloc_buffer(tensor.max_bytes))
        return self._work_memory[tensor]

    def resize(self, sizes: Sizes) -> None:
        for number, name in self._dims:
            self._slots[number] = sizes[name]
        self._picoseconds = self._loop.measure(self._job_address) + self._for_loops

    def run(self) -> None:
        for number, buffer in self._borrowed:
            self._slots[number] = buffer.address
        if failure := pool.run(self._job_address, self._threads, self._picoseconds):
            raise self._error(*failure)

    def _error(self, row: int, *details: int) -> Error:
        step, launch = self._launches[row]
        indexing = (node for node in reversed(step.nodes) if node.definition.indices or node.definition.function)
        return launch.error(next(indexing, step.nodes[-1]).op, *details)

    def shortcut(self, form: CallForm, buffers: Sequence[BorrowedBuffer], in_use: ctypes.c_int64) -> Shortcut:
        """It has a table and slots of its own, so other calls may resize the program."""
        table, slots = self._table.copy(), np.array([*self._slots, 0], np.int64)  # the last is for unread inputs
        for number, name in self._dims:
            slots[number] = form.sizes[name]
        job = np.array([address_of(table), len(table), address_of(slots)], np.int64)
        if self._loop.measure(address_of(job)) >= pool.TINY_PICOSECONDS or table[:, TableRow.JUMP].any():
            return no_shortcut
        numbers = [self._slot_numbers.get(buffer, len(slots) - 1) for buffer in buffers]
        return shortcut.make(self._loop.shortcut, form, table, slots, numbers, in_use, self._error)

    def profile(self) -> Iterator[Span]:
        """Runs at once. The result gives each thread's share of each launch."""
        log = np.full((self._threads, len(self._launches), len(Stamp)), 0, np.int64)  # written, so paged in
        try:
            self._job[Job.LOG], self._job[Job.LOGGED_THREADS] = address_of(log), len(log)
            self.run()
        finally:
            self._job[Job.LOGGED_THREADS] = 0
        return self._spans(log)

    def _spans(self, log: Array) -> Iterator[Span]:
        by_thread = log.tolist()
        for row, (step, launch) in enumerate(self._launches):
            for thread, entries in enumerate(by_thread):
                start, end = entries[row]
                if end:
                    yield Span(launch.generator.__name__, start, end, step, thread)
