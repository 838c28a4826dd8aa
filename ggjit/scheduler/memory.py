"""Plans the arenas: when each cell is live, and which bytes it has then."""

from __future__ import annotations

import bisect
import itertools
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ggjit.backends.split import Step
from ggjit.buffers.arena import ArenaBlock, plan_arena
from ggjit.buffers.buffer import BufferType
from ggjit.errors import OutOfMemoryError
from ggjit.graph.dims import Size, product, same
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
    lodged: dict[MemoryCell, Tensor]
    """The cells that lie in an output's array and not in an arena, each with that output's base."""
    in_inputs: dict[Tensor, str]
    """The bases of the outputs whose array is that of a donated input, each with that input's name."""
    first_use: dict[MemoryCell, int]
    """The number of the step from which each cell is live."""

    def offset(self, cell: MemoryCell) -> int:
        """Where a cell starts in its arena."""
        return self.arenas[cell.buffer_type].offsets[self.block_of[cell]]


class _Lifetimes(NamedTuple):
    """Time is counted in steps. A copy has the time of the step that follows it."""

    first: dict[MemoryCell, int]
    last: dict[MemoryCell, int]
    donors: dict[MemoryCell, list[MemoryCell]]
    """For a result, the inputs whose memory it may take over."""


def plan_memory(routing: Routing, hosts: Mapping[Tensor, str | None], reuse: bool = True) -> MemoryPlan:
    """`hosts` are outputs whose arrays may hold earlier tensors, and each one's donated input if it has one."""
    lifetimes = _lifetimes(routing, reuse)
    is_in_order = not any(isinstance(task, Transfer) or task.device.asynchronous for task in routing.tasks)
    lodged, in_inputs = _lodgings(hosts, lifetimes) if hosts and is_in_order else ({}, {})
    by_type: dict[BufferType, list[MemoryCell]] = defaultdict(list)
    for cell in lifetimes.first:
        if cell.kind == "arena" and cell not in lodged:
            by_type[cell.buffer_type].append(cell)
    arenas, block_of = {}, {}
    for buffer_type, cells in by_type.items():
        blocks, numbers = _blocks(cells, buffer_type, lifetimes)
        by_tensor = {cell.tensor: number for cell, number in numbers.items()}
        offsets, size = plan_arena(blocks, buffer_type.alignment, piece_size(buffer_type))
        arenas[buffer_type] = Arena(blocks, by_tensor, offsets, size)
        block_of.update(numbers)
    return MemoryPlan(list(lifetimes.first), arenas, block_of, lodged, in_inputs, lifetimes.first)


def _lodgings(
    hosts: Mapping[Tensor, str | None], lifetimes: _Lifetimes
) -> tuple[dict[MemoryCell, Tensor], dict[Tensor, str]]:
    """Follows each output back through the tensors that it can overwrite in turn, to its donated input if possible."""
    first, last, donors = lifetimes
    inputs = {cell.tensor.attrs["name"]: cell for cell in first if cell.tensor.op == "input"}
    lodged: dict[MemoryCell, Tensor] = {}
    in_inputs = {}

    def may_follow(cell: MemoryCell, given: MemoryCell | None) -> bool:
        """Whether an input, which is None if nothing reads it, is finished with when a cell is written."""
        return given is None or last[given] < first[cell] + (given in donors.get(cell, ()))

    for output in (cell for cell in first if cell.kind == "caller" and cell.tensor in hosts):
        given, size = None, _bytes(output.tensor)
        if (name := hosts[output.tensor]) is not None and may_follow(output, inputs.get(name)):
            given, in_inputs[output.tensor] = inputs.get(name), name
        cell: MemoryCell | None = output
        while cell is not None:
            dying = (x for x in donors.get(cell, ()) if x.kind == "arena" and last[x] == first[cell])
            fitting = (x for x in dying if x not in lodged and same(_bytes(x.tensor), size) and may_follow(x, given))
            if cell := next(fitting, None):
                lodged[cell] = output.tensor
    return lodged, in_inputs


def _bytes(tensor: Tensor) -> Size:
    return product(tensor.shape) * tensor.dtype.block_bytes


def _lifetimes(routing: Routing, reuse: bool) -> _Lifetimes:
    first, last, donors = lifetimes = _Lifetimes({}, {}, {})

    def use(cells: Iterable[MemoryCell], time: int) -> None:
        for cell in cells:
            first.setdefault(cell, time)
            last[cell] = time

    time, spans = 0, []
    for task in routing.tasks:
        spans.append((time, time if isinstance(task, Transfer) else time + len(task.split.steps) - 1))
        if isinstance(task, Transfer):
            use((task.source, task.target), time)
            continue
        cells, start = task.cells, time
        for step in task.split.steps:
            use([cells[tensor.home] for tensor in (*step.inputs, *step.outputs)], time)
            for result in (step.nodes[-1], *step.written_together) if step.overwrites else ():
                if result in cells:
                    donors[cells[result]] = [cells[x] for x in step.overwrites if x in cells]
            time += 1
        if task.split.alloc_deps:
            time_of = {x: at for at, step in enumerate(task.split.steps, start) for x in _computed_by(step)}
            for tensor, until in task.split.alloc_deps:
                if cell := cells.get(tensor.home):
                    use([cell], max(last.get(cell, start), time_of.get(until.base, time - 1)))
                    donors.pop(cells.get(until.base, cell), None)
    use((cell for cells_of_commit in routing.commits for cell in cells_of_commit), time)
    if routing.times:
        _widen_round_copies(routing, spans, lifetimes)
    if not reuse:
        use(list(first), time)
    return lifetimes


def _widen_round_copies(routing: Routing, spans: Sequence[tuple[int, int]], lifetimes: _Lifetimes) -> None:
    """Keeps a copy's cells from every task that runs beside it. Otherwise one of the two would wait for the bytes."""
    assert routing.times
    users: dict[BufferType, list[int]] = defaultdict(list)
    for number, task in enumerate(routing.tasks):
        cells = (task.source, task.target) if isinstance(task, Transfer) else task.cells.values()
        for buffer_type in {cell.buffer_type: None for cell in cells if cell.kind == "arena"}:
            users[buffer_type].append(number)
    for buffer_type, numbers in users.items():
        ended = list(itertools.accumulate((routing.times[number][1] for number in numbers), max))
        starting = list(itertools.accumulate((routing.times[number][0] for number in reversed(numbers)), min))[::-1]
        for position, number in enumerate(numbers):
            if isinstance(task := routing.tasks[number], Transfer):
                start, end = routing.times[number]
                if (cell := task.target).buffer_type == buffer_type:
                    first_beside = numbers[min(position, bisect.bisect_right(ended, start))]
                    lifetimes.first[cell] = min(lifetimes.first[cell], spans[first_beside][0])
                last_beside = bisect.bisect_left(starting, end) - 1
                if (cell := task.source).buffer_type == buffer_type and last_beside > position:
                    lifetimes.last[cell] = max(lifetimes.last[cell], spans[numbers[last_beside]][1] + 1)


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
