"""Gives each tensor a cell in the memory of each device that uses it, and lists the copies between cells."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from ggjit.backends.device import Device
from ggjit.backends.split import Copy, Split
from ggjit.buffers.bindings import live_bytes
from ggjit.buffers.buffer import BufferType
from ggjit.buffers.host import HOST
from ggjit.buffers.packed import PackedWeights
from ggjit.graph.dims import Sizes
from ggjit.graph.leaves import Constant
from ggjit.graph.state import State
from ggjit.graph.tensor import Tensor
from ggjit.scheduler.placement import Placement, Placer


@dataclass(eq=False, slots=True)
class MemoryCell:
    """The memory for one tensor in one place. A tensor that is copied has several cells."""

    tensor: Tensor
    kind: Literal["arena", "caller", "source", "weights", "state"]
    """In an arena; an array of the call; a constant's own bytes; a lasting copy of them; or a state's buffer."""
    buffer_type: BufferType
    device: Device | None
    """The one that the memory is charged to, or None for the host."""


@dataclass(eq=False)
class Transfer:
    """A task that copies a tensor from one cell to another."""

    copy: Copy
    source: MemoryCell
    target: MemoryCell
    device: Device
    """The one whose backend carries it out."""
    ends: tuple[Device, ...]
    """The devices whose links it crosses."""
    stage: int = 0
    """The tasks of one stage all end before the next begins; see `stages.py`."""

    def at(self, sizes: Sizes) -> Copy:
        """The copy, with its bytes and its estimate at other sizes."""
        return _priced_copy(self.copy.tensor, self.copy.source, self.copy.target, self.ends, sizes)


def _priced_copy(tensor: Tensor, source: str, target: str, ends: Sequence[Device], sizes: Sizes) -> Copy:
    size = live_bytes(tensor, sizes)
    return Copy(tensor, source, target, size, sum([end.estimate_copy(size) for end in ends]))


@dataclass(eq=False)
class Computation:
    """A task that computes a split."""

    split: Split
    cells: dict[Tensor, MemoryCell] = field(default_factory=dict)
    """By `tensor.home`. A split sees all versions of a state in one cell, as a write elsewhere ends the split."""
    stage: int = 0

    @property
    def device(self) -> Device:
        return self.split.device


Task = Transfer | Computation


class Routing(NamedTuple):
    tasks: list[Task]
    """The copies and computations of a call, in the order in which they are issued."""
    commits: list[tuple[MemoryCell, MemoryCell]]
    """The cells of states, each with the cell of a last version that was not written in place."""
    times: list[tuple[float, float]] | None = None
    """When each task should start and end, if memory is to be planned so that it holds none of them up."""


def route(splits: Sequence[Split], placer: Placer, placement: Placement, prefetch: bool) -> Routing:
    """A computed tensor is copied as soon as it is ready. With `prefetch`, a leaf is copied one split ahead."""
    return _Router(splits, placer, placement, prefetch).run()


class _Router:
    def __init__(self, splits: Sequence[Split], placer: Placer, placement: Placement, prefetch: bool) -> None:
        self._splits, self._placer, self._prefetch = splits, placer, prefetch
        self._homes, self._sizes = placement.homes, placement.estimates.sizes
        self._results = {result.base for result in placer.graph.handed_over}
        self._cells: dict[Tensor, list[MemoryCell]] = {}  # the first is where the value is made
        self._maker: dict[Tensor, int] = {}
        self._before: dict[int, list[Transfer]] = defaultdict(list)
        self._incoming: list[list[Copy]] = [[] for _ in splits]
        self._outgoing: list[list[Copy]] = [[] for _ in splits]
        self._first_reader: dict[MemoryCell, int] = {}

    def run(self) -> Routing:
        computations = [self._computation(number, split) for number, split in enumerate(self._splits)]
        for transfers in self._before.values():  # the most urgent first
            transfers.sort(key=lambda transfer: self._first_reader.get(transfer.target, len(computations)))
        tasks: list[Task] = []
        for number, computation in enumerate(computations):
            tasks += [*self._before[number], computation]
            computation.stage = self._placer.graph.stages.get(computation.split.nodes[-1], 0)
            for transfer in self._before[number + 1]:  # a leaf's size is known all along
                transfer.stage = computation.stage
            computation.split.copies = (*self._incoming[number], *self._outgoing[number])
        tasks += self._before[len(computations)]
        pairs = ((self._first_cell(s), self._cells[last][0]) for s, last in self._placer.graph.last_versions.items())
        return Routing(tasks, [(state, last) for state, last in pairs if last is not state])

    def _computation(self, number: int, split: Split) -> Computation:
        computation = Computation(split)
        for step in split.steps:
            for tensor in step.inputs:
                computation.cells[tensor.home] = cell = self._reach(tensor.base, number)
                self._first_reader.setdefault(cell, number)
            for tensor in step.outputs:
                computation.cells[tensor.home] = self._make(tensor.base, number)
        return computation

    def _make(self, tensor: Tensor, number: int) -> MemoryCell:
        if tensor not in self._cells:
            device, is_result = self._splits[number].device, tensor in self._results
            if tensor.definition.in_place:
                cell = self._reach(tensor.inputs[0], number)
            elif is_result and device.supports_buffer_type(HOST):
                cell = MemoryCell(tensor, "caller", HOST, None)
            else:
                cell = MemoryCell(tensor, "arena", device.buffer_type, device)
            self._cells[tensor], self._maker[tensor] = [cell], number
            if is_result and cell.kind != "caller":
                self._outgoing[number].append(self._copy(tensor, MemoryCell(tensor, "caller", HOST, None), number))
        return self._cells[tensor][0]

    def _first_cell(self, leaf: Tensor) -> MemoryCell:
        if leaf not in self._cells:
            if isinstance(leaf, State):
                home = self._homes[leaf]
                self._cells[leaf] = [MemoryCell(leaf, "state", home, self._placer.devices.owners.get(home))]
            else:
                self._cells[leaf] = [MemoryCell(leaf, "source" if isinstance(leaf, Constant) else "caller", HOST, None)]
        return self._cells[leaf][0]

    def _reach(self, tensor: Tensor, number: int) -> MemoryCell:
        """A cell in which a split's device can read the tensor."""
        device = self._splits[number].device
        if tensor.is_leaf:
            self._first_cell(tensor)
        else:
            self._make(tensor, number)
        is_packed = isinstance(tensor, PackedWeights)
        for cell in self._cells[tensor][is_packed:]:  # the first has the plain bytes
            if device.supports_buffer_type(cell.buffer_type):
                return cell
        buffer_type = tensor.buffer_type if isinstance(tensor, PackedWeights) else device.buffer_type
        is_kept = isinstance(tensor, Constant) and self._placer.keeps(device, tensor)
        cell = MemoryCell(tensor, "weights" if is_kept else "arena", buffer_type, device)
        if is_kept:
            self._cells[tensor].append(cell)
        else:
            self._incoming[number].append(self._copy(tensor, cell, number))
        return cell

    def _maker_of(self, tensor: Tensor) -> Device | None:
        return self._splits[self._maker[tensor]].device if tensor in self._maker else None

    def _copy(self, tensor: Tensor, target: MemoryCell, number: int) -> Copy:
        source = self._cells[tensor][0]
        self._cells[tensor].append(target)
        ends = tuple(c.device for c in (source, target) if c.device and not c.buffer_type.is_host)
        device = ends[-1] if ends else self._splits[number].device
        for cell in (source, target):
            self._stage(cell, device.host_buffer_type)
        sender, receiver = self._maker_of(tensor) or source.buffer_type, target.device or HOST
        transfer = Transfer(
            _priced_copy(tensor, sender.name, receiver.name, ends, self._sizes), source, target, device, ends
        )
        position = self._maker[tensor] + 1 if tensor in self._maker else max(0, number - self._prefetch)
        self._before[position].append(transfer)
        return transfer.copy

    def _stage(self, cell: MemoryCell, faster: BufferType | None) -> None:
        """Moves a cell on the host into memory that is faster to copy, if all that could read it still can."""
        if faster and cell.kind == "arena" and cell.buffer_type is HOST:
            readers = (device for device in self._placer.devices.all if device.supports_buffer_type(HOST))
            if all(device.supports_buffer_type(faster) for device in readers):
                cell.buffer_type = faster
