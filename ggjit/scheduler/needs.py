"""Adds up the memory that some variants need together."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

from ggjit.buffers import weights
from ggjit.buffers.bindings import aligned
from ggjit.buffers.buffer import BufferType
from ggjit.buffers.host import HOST
from ggjit.buffers.mapped import MAPPED, type_over
from ggjit.graph.leaves import Constant
from ggjit.graph.state import State
from ggjit.scheduler.devices import pool
from ggjit.scheduler.memory import MemoryPlan
from ggjit.scheduler.routing import MemoryCell


class Allocation(NamedTuple):
    """One arena, output, state or constant."""

    role: str
    buffer_type: BufferType
    pool: BufferType
    size: int
    is_new: bool = True
    """Whether it would add to what the pool's device reports as taken."""


def _pool(cell: MemoryCell) -> BufferType:
    return pool(cell.device) if cell.device and not cell.buffer_type.is_host else HOST


class MemoryNeeds:
    """Variants share one arena of each buffer type, and each call that is in flight has its own arenas."""

    def __init__(self, plans: Sequence[MemoryPlan]) -> None:
        self._lasting: dict[Hashable, Allocation] = {}
        self._per_call: dict[Hashable, Allocation] = {}
        self.arena_sizes: dict[BufferType, int] = {}
        for plan in plans:
            for buffer_type, arena in plan.arenas.items():
                self.arena_sizes[buffer_type] = max(arena.size, self.arena_sizes.get(buffer_type, 0))
        for plan in plans:
            for cell in plan.cells:
                is_counted = cell.kind == "arena" and (cell.buffer_type in self._per_call or cell in plan.lodged)
                if not is_counted and cell.tensor not in plan.in_inputs:
                    self._count(cell)

    def _count(self, cell: MemoryCell) -> None:
        tensor, buffer_type = cell.tensor, cell.buffer_type
        if cell.kind == "arena":
            self._per_call[buffer_type] = Allocation("arena", buffer_type, _pool(cell), self.arena_sizes[buffer_type])
        elif isinstance(tensor, State):
            is_new = tensor.storage is None or buffer_type.is_host
            self._lasting[cell.tensor] = Allocation(
                "states", buffer_type, _pool(cell), buffer_type.alloc_size(tensor), is_new
            )
        elif isinstance(tensor, Constant) and cell.kind == "weights":
            key, size = weights.key(tensor, buffer_type), buffer_type.alloc_size(tensor)
            is_new = _pool(cell) is HOST or not weights.is_held(key)
            self._lasting[key] = Allocation(
                "weights", buffer_type, _pool(cell), aligned(size, buffer_type.alignment), is_new
            )
        elif isinstance(tensor, Constant):
            held_in = type_over(tensor.source)
            self._lasting[tensor.source] = Allocation("weights", held_in, HOST, tensor.max_bytes, held_in is not MAPPED)
        elif tensor.op != "input":
            self._per_call[tensor] = Allocation("outputs", HOST, HOST, tensor.max_bytes)

    def allocations(self, in_flight: int) -> list[Allocation]:
        return [*self._per_call.values()] * in_flight + [*self._lasting.values()]

    def by_name(self, in_flight: int) -> dict[str, int]:
        """The bytes by the name of the buffer type: arenas, outputs at the bounds, state and weights."""
        total = Counter({HOST.name: 0})
        for item in self.allocations(in_flight):
            total[item.buffer_type.name] += item.size
        return dict(total)

    def by_pool(self, in_flight: int) -> Counter[BufferType]:
        """The bytes that a plan would newly take from each memory pool."""
        total: Counter[BufferType] = Counter()
        for item in self.allocations(in_flight):
            total[item.pool] += item.size * item.is_new
        return total

    def excess(self, room: Mapping[BufferType, int], in_flight: int) -> dict[BufferType, int]:
        """The pools that are too small, and by how many bytes."""
        return {memory: size - room[memory] for memory, size in self.by_pool(in_flight).items() if size > room[memory]}
