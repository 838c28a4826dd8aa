"""Allocates the memory that a schedule asks for: weights and states once, and arenas for each call in flight."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from ggjit.buffers import weights
from ggjit.buffers.bindings import Slot
from ggjit.buffers.buffer import Buffer, BufferType
from ggjit.buffers.mapped import MappedFile, buffer_over, files_of
from ggjit.graph.leaves import Constant
from ggjit.graph.state import State
from ggjit.scheduler.memory import MemoryPlan, piece_size
from ggjit.scheduler.routing import MemoryCell
from ggjit.scheduler.scheduling import Schedule


class LastingMemory(NamedTuple):
    """The memory that all of a plan's calls share."""

    slots: dict[MemoryCell, Slot]
    """For the cells of constants and states."""
    files: list[MappedFile]
    """The files that calls read in place."""


def allocate_lasting(schedule: Schedule) -> LastingMemory:
    cells = [cell for variant in schedule.variants for cell in variant.memory_plan.cells if cell.kind != "arena"]
    slots, files = _constant_slots(cells)
    for cell in cells:
        if isinstance(state := cell.tensor, State) and cell.kind == "state":
            with state.lock:
                state.lock.delays_fork = True
                if state.storage is None:
                    state.attach(cell.buffer_type.alloc_buffer(cell.buffer_type.alloc_size(state)))
            assert isinstance(state.storage, Buffer)
            slots[cell] = Slot(state.storage)
    return LastingMemory(slots, files)


def allocate_arenas(sizes: Mapping[BufferType, int]) -> dict[BufferType, list[Buffer]]:
    """The buffers of each arena. It has several if it is larger than its buffer type allows for one."""
    return {
        buffer_type: [
            buffer_type.alloc_buffer(min(piece_size(buffer_type), size - start))
            for start in range(0, max(1, size), piece_size(buffer_type))
        ]
        for buffer_type, size in sizes.items()
    }


def _constant_slots(cells: Iterable[MemoryCell]) -> tuple[dict[MemoryCell, Slot], list[MappedFile]]:
    """Where each constant lies, and the files of those that are not copied."""
    sources = {}
    slots: dict[MemoryCell, Slot] = {}
    copied: dict[MemoryCell, tuple[weights.Key, Constant]] = {}
    for cell in cells:
        if not isinstance(constant := cell.tensor, Constant):
            continue
        source = sources[cell] = constant.source
        if cell.device is None:
            slots[cell] = Slot(buffer_over(source))
        elif cell.buffer_type == cell.device.buffer_type and (wrapped := cell.device.buffer_from_host(source.memory)):
            slots[cell] = Slot(wrapped)
        else:
            copied[cell] = weights.key(constant, cell.buffer_type), constant
    held = weights.hold(dict(copied.values()))
    return slots | {cell: held[key] for cell, (key, _) in copied.items()}, files_of(sources[cell] for cell in slots)


def arena_slots(plan: MemoryPlan, buffers: Mapping[BufferType, Sequence[Buffer]]) -> dict[MemoryCell, Slot]:
    """A slot for each cell that lies in an arena."""

    @cache
    def slot(buffer_type: BufferType, offset: int) -> Slot:
        pieces, size = buffers[buffer_type], piece_size(buffer_type)
        number = min(offset // size, len(pieces) - 1)  # an empty tensor may lie at the end
        return Slot(pieces[number], offset - number * size)

    return {cell: slot(cell.buffer_type, plan.offset(cell)) for cell in plan.block_of}
