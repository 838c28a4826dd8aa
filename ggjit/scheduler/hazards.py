"""Finds which tasks on other streams each task must wait for, so that none reads or overwrites memory early."""

from __future__ import annotations

import bisect
from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from ggjit.backends.device import Device
from ggjit.buffers.buffer import BufferType
from ggjit.scheduler.memory import MemoryPlan
from ggjit.scheduler.routing import MemoryCell, Task, Transfer


class StreamId(NamedTuple):
    """Names one of a device's backends. An asynchronous device has a second for copies, to overlap its computing."""

    device: Device
    for_copies: bool = False


def stream_of(task: Task) -> StreamId:
    return StreamId(task.device, isinstance(task, Transfer) and task.device.asynchronous)


def lane_of(task: Task) -> StreamId | None:
    """Tasks on one lane take turns. None is the host's own, which all devices that are not asynchronous share."""
    return stream_of(task) if task.device.asynchronous else None


def cells_of(task: Task) -> tuple[list[MemoryCell], list[MemoryCell]]:
    """All the cells that a task uses, and those of them that it writes."""
    if isinstance(task, Transfer):
        return [task.source, task.target], [task.target]
    written = [task.cells[tensor.home] for step in task.split.steps for tensor in step.outputs]
    return list(task.cells.values()), written


def find_waits(tasks: Sequence[Task], memory: MemoryPlan) -> list[list[int]]:
    """For each task, the numbers of the tasks to wait for.

    A read waits for the write, and a write for all earlier uses. The first write to a block of an arena also waits
    for all the uses of the blocks that had its bytes before.
    """
    streams = [stream_of(task) for task in tasks]
    if len(set(streams)) == 1 or memory.lodged or memory.in_inputs:  # these are only for tasks that run in order
        return [[] for _ in tasks]

    numbers = {stream: number for number, stream in enumerate(dict.fromkeys(streams))}
    units: dict[Hashable, _Hazards] = defaultdict(_Hazards)
    hazards = {
        cell: units[(cell.buffer_type, memory.block_of[cell]) if cell.kind == "arena" else cell]
        for cell in memory.cells
    }
    accesses = [cells_of(task) for task in tasks]
    tenants: dict[BufferType, _Tenants] = defaultdict(_Tenants)
    awaited: dict[int, _Latest] = defaultdict(dict)

    waits = []
    for number, (stream, (used, written)) in enumerate(zip(map(numbers.__getitem__, streams), accesses, strict=True)):
        needed: _Latest = {}
        for cell in used:
            unit = hazards[cell]
            _merge(needed, unit.writer)
            unit.users[stream] = number
        for cell in written:
            unit = hazards[cell]
            _merge(needed, unit.users)
            if not unit.writer and cell.kind == "arena":
                start, arena = memory.offset(cell), memory.arenas[cell.buffer_type]
                stop = start + arena.blocks[memory.block_of[cell]].size
                for former in tenants[cell.buffer_type].replace(start, stop, unit):
                    _merge(needed, former.users)
            unit.writer = {stream: number}
        known = awaited[stream]
        new = {other: task for other, task in needed.items() if other != stream and task > known.get(other, -1)}
        known.update(new)
        waits.append(list(new.values()))
    return waits


_Latest = dict[int, int]
"""By the number of a stream, the number of its latest task of some kind."""


class _Hazards:
    """The tasks so far that have used one block of an arena, or one cell outside the arenas."""

    def __init__(self) -> None:
        self.writer: _Latest = {}
        self.users: _Latest = {}


class _Tenants:
    """The latest block to have had each range of an arena's bytes."""

    def __init__(self) -> None:
        self._starts, self._blocks = [0], [_Hazards()]

    def replace(self, start: int, stop: int, block: _Hazards) -> list[_Hazards]:
        """Gives a range to a block, and returns those that had any of it."""
        if start == stop:
            return []
        first, last = bisect.bisect_right(self._starts, start) - 1, bisect.bisect_left(self._starts, stop)
        former, after = self._blocks[first:last], self._blocks[bisect.bisect_right(self._starts, stop) - 1]
        replaced = slice(bisect.bisect_left(self._starts, start), bisect.bisect_right(self._starts, stop))
        self._starts[replaced], self._blocks[replaced] = [start, stop], [block, after]
        return former


def _merge(into: _Latest, more: _Latest) -> None:
    for stream, task in more.items():
        if task > into.get(stream, -1):
            into[stream] = task
