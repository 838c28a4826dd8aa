"""Adds up the memory that some variants of a plan need together, and then gets it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

from ggjit.buffers import weights
from ggjit.buffers.bindings import Slot, aligned
from ggjit.buffers.buffer import Buffer, BufferType
from ggjit.buffers.host import HOST
from ggjit.buffers.mapped import MAPPED, MappedFile, buffer_over, files_of
from ggjit.graph.leaves import Constant
from ggjit.graph.state import State
from ggjit.scheduler.devices import pool
from ggjit.scheduler.memory import MemoryPlan, piece_size
from ggjit.scheduler.routing import Cell


class _Item(NamedTuple):
    buffer_type: BufferType
    pool: BufferType
    size: int
    is_new: bool = True
    """Whether it would add to what the pool's device reports as taken."""


def _pool(cell: Cell) -> BufferType:
    return pool(cell.device) if cell.device and not cell.buffer_type.is_host else HOST


class Needs:
    """Variants take turns in one arena of each type. Each call that is in flight has its own."""

    def __init__(self, plans: Sequence[MemoryPlan]) -> None:
        self._plans = plans
        self._lasting: dict[Hashable, _Item] = {}
        self._per_call: dict[Hashable, _Item] = {}
        self.arena_sizes: dict[BufferType, int] = {}
        self.mapped_files: list[MappedFile] = []
        """The files that calls read in place, which `allocate_lasting` finds out."""
        for plan in plans:
            for buffer_type, arena in plan.arenas.items():
                self.arena_sizes[buffer_type] = max(arena.size, self.arena_sizes.get(buffer_type, 0))
        for plan in plans:
            for cell in plan.cells:
                self._count(cell)

    def _count(self, cell: Cell) -> None:
        tensor, buffer_type = cell.tensor, cell.buffer_type
        if cell.kind == "arena":
            if buffer_type not in self._per_call:
                self._per_call[buffer_type] = _Item(buffer_type, _pool(cell), self.arena_sizes[buffer_type])
        elif isinstance(tensor, State):
            is_new = tensor._storage is None or buffer_type.is_host
            self._lasting[cell.tensor] = _Item(buffer_type, _pool(cell), buffer_type.alloc_size(tensor), is_new)
        elif isinstance(tensor, Constant) and cell.kind == "weights":
            key, size = weights.key(tensor, buffer_type), buffer_type.alloc_size(tensor)
            is_new = _pool(cell) is HOST or not weights.is_held(key)
            self._lasting[key] = _Item(buffer_type, _pool(cell), aligned(size, buffer_type.alignment), is_new)
        elif isinstance(tensor, Constant):
            held_in = buffer_over(tensor._source).type
            self._lasting[tensor._source] = _Item(held_in, HOST, tensor._source.memory.size, held_in is not MAPPED)
        elif tensor.op != "input":
            self._per_call[tensor] = _Item(HOST, HOST, tensor.max_bytes)

    def _items(self, in_flight: int) -> list[_Item]:
        return [*self._per_call.values()] * in_flight + [*self._lasting.values()]

    def by_name(self, in_flight: int) -> dict[str, int]:
        """The bytes by the name of the buffer type: arenas, outputs at the bounds, state and weights."""
        total = Counter({HOST.name: 0})
        for item in self._items(in_flight):
            total[item.buffer_type.name] += item.size
        return dict(total)

    def by_pool(self, in_flight: int) -> Counter[BufferType]:
        total: Counter[BufferType] = Counter()
        for item in self._items(in_flight):
            total[item.pool] += item.size * item.is_new
        return total

    def excess(self, room: Mapping[BufferType, int], in_flight: int) -> dict[BufferType, int]:
        """The pools that are too small, and by how many bytes."""
        return {memory: size - room[memory] for memory, size in self.by_pool(in_flight).items() if size > room[memory]}

    def allocate_lasting(self) -> dict[Cell, Slot]:
        cells = [cell for plan in self._plans for cell in plan.cells]
        slots, self.mapped_files = _constant_slots(cells)
        for cell in cells:
            if isinstance(state := cell.tensor, State) and cell.kind == "state":
                with state._lock:
                    state._lock.delays_fork = True
                    if state._storage is None:
                        state._attach(cell.buffer_type.alloc_buffer(cell.buffer_type.alloc_size(state)))
                assert isinstance(state._storage, Buffer)
                slots[cell] = Slot(state._storage)
        return slots

    def allocate_arenas(self) -> dict[BufferType, list[Buffer]]:
        return {
            buffer_type: [
                buffer_type.alloc_buffer(min(piece_size(buffer_type), size - start))
                for start in range(0, max(1, size), piece_size(buffer_type))
            ]
            for buffer_type, size in self.arena_sizes.items()
        }


def _constant_slots(cells: Iterable[Cell]) -> tuple[dict[Cell, Slot], list[MappedFile]]:
    """Where each constant lies, and the files of those that are not copied."""
    sources = {}
    slots: dict[Cell, Slot] = {}
    copied: dict[Cell, tuple[weights.Key, Constant]] = {}
    for cell in cells:
        if not isinstance(constant := cell.tensor, Constant) or cell.kind == "arena":
            continue
        source = sources[cell] = constant._source
        if cell.device is None:
            slots[cell] = Slot(buffer_over(source))
        elif cell.buffer_type == cell.device.buffer_type and (wrapped := cell.device.buffer_from_host(source.memory)):
            slots[cell] = Slot(wrapped)
        else:
            copied[cell] = weights.key(constant, cell.buffer_type), constant
    held = weights.hold(dict(copied.values()))
    return slots | {cell: held[key] for cell, (key, _) in copied.items()}, files_of(sources[cell] for cell in slots)


def arena_slots(plan: MemoryPlan, buffers: Mapping[BufferType, Sequence[Buffer]]) -> dict[Cell, Slot]:
    slots = {}
    for cell, block in plan.block_of.items():
        pieces, offset = buffers[cell.buffer_type], plan.arenas[cell.buffer_type].offsets[block]
        number = min(offset // piece_size(cell.buffer_type), len(pieces) - 1)  # an empty tensor may lie at the end
        slots[cell] = Slot(pieces[number], offset - number * piece_size(cell.buffer_type))
    return slots
