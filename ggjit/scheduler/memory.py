"""Plans the arenas: when each cell is live, and which bytes it has then."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ggjit.backends.split import Step
from ggjit.buffers.arena import ArenaBlock, plan_arena
from ggjit.buffers.buffer import BufferType
from ggjit.errors import OutOfMemoryError
from ggjit.graph.tensor import Tensor
from ggjit.scheduler.routing import MemoryCell, Routing, Transfer


@dataclass
class Arena:
    """The intermediate tensors of one buffer type. The tensors of one block overwrite each other in turn."""

    blocks: list[ArenaBlock]
    block_of: dict[Tensor, int]
    offsets: list[int]
    size: int


def piece_size(buffer_type: BufferType) -> int:
    """The most bytes of an arena that one buffer holds. A larger arena continues in another."""
    return buffer_type.max_size // buffer_type.alignment * buffer_type.alignment


class MemoryPlan(NamedTuple):
    cells: list[MemoryCell]
    """All the cells that a call uses, in the order of their first use."""
    arenas: dict[BufferType, Arena]
    block_of: dict[MemoryCell, int]
    """For each cell in an arena, the number of its block there."""

    def offset(self, cell: MemoryCell) -> int:
        """Where a cell starts in its arena."""
        return self.arenas[cell.buffer_type].offsets[self.block_of[cell]]


class _Lifetimes(NamedTuple):
    """Time is counted in steps. A copy has the time of the step that follows it."""

    first: dict[MemoryCell, int]
    last: dict[MemoryCell, int]
    donors: dict[MemoryCell, list[MemoryCell]]
    """For a result, the inputs whose memory it may take over."""


def plan_memory(routing: Routing, reuse: bool = True) -> MemoryPlan:
    lifetimes = _lifetimes(routing, reuse)
    by_type: dict[BufferType, list[MemoryCell]] = defaultdict(list)
    for cell in lifetimes.first:
        if cell.kind == "arena":
            by_type[cell.buffer_type].append(cell)
    arenas, block_of = {}, {}
    for buffer_type, cells in by_type.items():
        blocks, numbers = _blocks(cells, buffer_type, lifetimes)
        by_tensor = {cell.tensor: number for cell, number in numbers.items()}
        offsets, size = plan_arena(blocks, buffer_type.alignment, piece_size(buffer_type))
        arenas[buffer_type] = Arena(blocks, by_tensor, offsets, size)
        block_of.update(numbers)
    return MemoryPlan(list(lifetimes.first), arenas, block_of)


def _lifetimes(routing: Routing, reuse: bool) -> _Lifetimes:
    first, last, donors = lifetimes = _Lifetimes({}, {}, {})

    def use(cells: Iterable[MemoryCell], time: int) -> None:
        for cell in cells:
            first.setdefault(cell, time)
            last[cell] = time

    time = 0
    for task in routing.tasks:
        if isinstance(task, Transfer):
            use((task.source, task.target), time)
            continue
        cells, start = task.cells, time
        for step in task.split.steps:
            use([cells[tensor.home] for tensor in (*step.inputs, *step.outputs)], time)
            if step.overwrites and (result := cells.get(step.nodes[-1])):
                donors[result] = [cells[x] for x in step.overwrites if x in cells]
            time += 1
        if task.split.alloc_deps:
            time_of = {x: at for at, step in enumerate(task.split.steps, start) for x in _computed_by(step)}
            for tensor, until in task.split.alloc_deps:
                if cell := cells.get(tensor.home):
                    use([cell], max(last.get(cell, start), time_of.get(until.base, time - 1)))
                    donors.pop(cells.get(until.base, cell), None)
    use((cell for cells_of_commit in routing.commits for cell in cells_of_commit), time)
    if not reuse:
        use(list(first), time)
    return lifetimes


def _blocks(
    cells: Sequence[MemoryCell], buffer_type: BufferType, lifetimes: _Lifetimes
) -> tuple[list[ArenaBlock], dict[MemoryCell, int]]:
    """The blocks of one arena, and each cell's number among them. A result computed in place extends its input's."""
    blocks: list[ArenaBlock] = []
    block_of: dict[MemoryCell, int] = {}
    most = piece_size(buffer_type)
    for cell in cells:
        first, last, size = lifetimes.first[cell], lifetimes.last[cell], buffer_type.alloc_size(cell.tensor)
        if size > most:
            raise OutOfMemoryError(
                f"{cell.tensor} needs {size:,} bytes, but a {buffer_type.name} buffer holds {most:,}"
            )
        for donor in lifetimes.donors.get(cell, ()):
            if donor in block_of and (block := blocks[block_of[donor]]).last == first and block.size >= size:
                block_of[cell] = block_of[donor]
                blocks[block_of[cell]] = ArenaBlock(block.size, block.first, last)
                break
        else:
            block_of[cell] = len(blocks)
            blocks.append(ArenaBlock(size, first, last))
    return blocks, block_of


def _computed_by(step: Step) -> tuple[Tensor, ...]:
    return (*step.nodes, *step.outputs)
