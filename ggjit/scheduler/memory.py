"""Plans the arenas: when each cell is live, and which bytes it has then."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from ggjit.backends.split import Step
from ggjit.buffers.arena import Block, plan_arena
from ggjit.buffers.buffer import BufferType
from ggjit.errors import OutOfMemoryError
from ggjit.graph.tensor import Tensor
from ggjit.scheduler.routing import Cell, Computation, Route


@dataclass
class Arena:
    """The intermediate tensors of one buffer type. Those in one block take each other's place."""

    blocks: list[Block]
    block_of: dict[Tensor, int]
    offsets: list[int]
    size: int


def piece_size(buffer_type: BufferType) -> int:
    """An arena that is larger than this goes on in another buffer."""
    return buffer_type.max_size // buffer_type.alignment * buffer_type.alignment


class MemoryPlan:
    """Time is counted in steps. A copy has the time of the step that follows it."""

    def __init__(self, route: Route, reuse: bool = True) -> None:
        self._lives: dict[Cell, list[int]] = {}  # the first and last use, in the order of the first
        self._donors: dict[Cell, list[Cell]] = {}
        time = 0
        for task in route.tasks:
            if isinstance(task, Computation):
                self._note_split(task, time)
                time += len(task.split.steps)
            else:
                self._note(task.source, time)
                self._note(task.target, time)
        for cells in route.commits:
            for cell in cells:
                self._note(cell, time)
        self.cells = list(self._lives)
        by_type: dict[BufferType, list[Cell]] = defaultdict(list)
        for cell, life in self._lives.items():
            if cell.kind == "arena":
                by_type[cell.buffer_type].append(cell)
                life[1] = life[1] if reuse else time
        self.block_of: dict[Cell, int] = {}
        self.arenas = {buffer_type: self._arena(cells, buffer_type) for buffer_type, cells in by_type.items()}

    def _note(self, cell: Cell, time: int) -> None:
        life = self._lives.setdefault(cell, [time, time])
        life[1] = max(life[1], time)

    def _note_split(self, task: Computation, start: int) -> None:
        cells, steps = task.cells, task.split.steps
        for time, step in enumerate(steps, start):
            for tensor in (*step.inputs, *step.outputs):
                self._note(cells[tensor._home], time)
            if step.overwrites and (result := cells.get(step.nodes[-1])):
                self._donors[result] = [cells[x] for x in step.overwrites if x in cells]
        if task.split._kept_until:
            time_of = {x: time for time, step in enumerate(steps, start) for x in _computed_by(step)}
            for tensor, until in task.split._kept_until:
                if cell := cells.get(tensor._home):
                    self._note(cell, time_of.get(until.base, start + len(steps) - 1))
                    self._donors.pop(cells.get(until.base, cell), None)

    def _arena(self, cells: Sequence[Cell], buffer_type: BufferType) -> Arena:
        blocks: list[Block] = []
        block_of: dict[Cell, int] = {}
        for cell in cells:
            (first, last), size = self._lives[cell], buffer_type.alloc_size(cell.tensor)
            if size > piece_size(buffer_type):
                raise OutOfMemoryError(
                    f"{cell.tensor} needs {size:,} bytes, but a {buffer_type.name} buffer holds "
                    f"{piece_size(buffer_type):,}"
                )
            donors = (block_of[donor] for donor in self._donors.get(cell, ()) if donor in block_of)
            number = next((n for n in donors if blocks[n].last == first and blocks[n].size >= size), len(blocks))
            if number == len(blocks):
                blocks.append(Block(size, first, last))
            blocks[number], block_of[cell] = blocks[number]._replace(last=last), number
        self.block_of |= block_of
        by_tensor = {cell.tensor: number for cell, number in block_of.items()}
        return Arena(blocks, by_tensor, *plan_arena(blocks, buffer_type.alignment, piece_size(buffer_type)))


def _computed_by(step: Step) -> tuple[Tensor, ...]:
    return (*step.nodes, *step.outputs)
