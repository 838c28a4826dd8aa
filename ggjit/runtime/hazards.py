"""Finds which tasks on other streams each task must wait for."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from ggjit.backends.device import Device
from ggjit.buffers.buffer import BufferType
from ggjit.scheduler.memory import MemoryPlan
from ggjit.scheduler.routing import Cell, Task, Transfer


class Stream(NamedTuple):
    """An asynchronous device has a second backend for copies, so that they overlap its computing."""

    device: Device
    for_copies: bool = False


def stream_of(task: Task) -> Stream:
    return Stream(task.device, isinstance(task, Transfer) and task.device.asynchronous)


def cells_of(task: Task) -> tuple[list[Cell], list[Cell]]:
    """All the cells that a task uses, and those of them that it writes."""
    if isinstance(task, Transfer):
        return [task.source, task.target], [task.target]
    written = [task.cells[tensor._home] for step in task.split.steps for tensor in step.outputs]
    return list(task.cells.values()), written


def find_waits(tasks: Sequence[Task], memory: MemoryPlan) -> list[list[int]]:
    """For each task, the numbers of the tasks to wait for.

    A read waits for the write, and a write for all earlier uses. A block of an arena may lie over any block
    that has died, so its first write waits for all the uses of those.
    """
    streams = [stream_of(task) for task in tasks]
    if len(set(streams)) == 1:
        return [[] for _ in tasks]

    def bytes_of(cell: Cell) -> Hashable:
        return (cell.buffer_type, memory.block_of[cell]) if cell.kind == "arena" else cell

    accesses = [cells_of(task) for task in tasks]
    last_use = {bytes_of(cell): number for number, (used, _) in enumerate(accesses) for cell in used}
    writer: dict[Hashable, int] = {}
    users: dict[Hashable, dict[Stream, int]] = defaultdict(dict)  # the latest task of each stream
    users_of_dead: dict[BufferType, dict[Stream, int]] = defaultdict(dict)
    awaited: dict[Stream, dict[Stream, int]] = defaultdict(dict)

    def merge(into: dict[Stream, int], numbers: Sequence[int]) -> None:
        for number in numbers:
            into[streams[number]] = max(number, into.get(streams[number], -1))

    waits = []
    for number, (stream, (used, written)) in enumerate(zip(streams, accesses, strict=True)):
        needed: dict[Stream, int] = {}
        merge(needed, [writer[unit] for unit in map(bytes_of, used) if unit in writer])
        for cell in used:
            users[unit := bytes_of(cell)][stream] = number
            if cell.kind == "arena" and last_use[unit] == number:
                merge(users_of_dead[cell.buffer_type], [*users[unit].values()])
        for cell in written:
            merge(needed, [*users[unit := bytes_of(cell)].values()])
            if cell.kind == "arena" and unit not in writer:
                merge(needed, [*users_of_dead[cell.buffer_type].values()])
            writer[unit] = number
        waits.append([n for other, n in needed.items() if other != stream and n > awaited[stream].get(other, -1)])
        merge(awaited[stream], waits[-1])
    return waits
