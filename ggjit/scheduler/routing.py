"""Gives each tensor a cell in the memory of each device that uses it, and lists the copies between cells."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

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
from ggjit.scheduler.devices import Fleet
from ggjit.scheduler.placement import Placer
from ggjit.scheduler.preparation import Prepared


@dataclass(eq=False, slots=True)
class Cell:
    """Memory for one tensor."""

    tensor: Tensor
    kind: Literal["arena", "caller", "source", "weights", "state"]
    """In an arena; an array of the call; a constant's own bytes; a lasting copy of them; or a state's buffer."""
    buffer_type: BufferType
    device: Device | None
    """The one that the memory is charged to, or None for the host."""


@dataclass(eq=False)
class Transfer:
    copy: Copy
    source: Cell
    target: Cell
    device: Device
    """The one whose backend carries it out."""
    ends: tuple[Device, ...]
    """The devices whose links it crosses."""

    def at(self, sizes: Sizes) -> Copy:
        size = live_bytes(self.copy.tensor, sizes)
        return replace(self.copy, bytes=size, estimate=sum(end.estimate_copy(size) for end in self.ends))


@dataclass(eq=False)
class Computation:
    split: Split
    cells: dict[Tensor, Cell] = field(default_factory=dict)
    """By `tensor._home`. No split sees two versions of a state in different cells: a write elsewhere parts them."""

    @property
    def device(self) -> Device:
        return self.split.device


Task = Transfer | Computation


class Route:
    """A tensor's copies are made as soon as it is computed, and a leaf's one split ahead if `prefetch` is set."""

    def __init__(
        self, splits: Sequence[Split], prepared: Prepared, placer: Placer, fleet: Fleet, sizes: Sizes, prefetch: bool
    ) -> None:
        self._placer, self._fleet, self._sizes, self._prefetch = placer, fleet, sizes, prefetch
        self._splits = splits
        self._results = {result.base for result in prepared.results}
        self._cells: dict[Tensor, list[Cell]] = {}  # the first is where the value is made
        self._maker: dict[Tensor, int] = {}
        self._before: dict[int, list[Transfer]] = defaultdict(list)
        self._incoming: list[list[Copy]] = [[] for _ in splits]
        self._outgoing: list[list[Copy]] = [[] for _ in splits]
        self.handoffs: dict[tuple[Tensor, Device], None] = {}
        """The tensors that one device writes and another reads in place."""

        computations = [self._computation(number, split) for number, split in enumerate(splits)]
        self.tasks: list[Task] = []
        for number, computation in enumerate(computations):
            self.tasks += [*self._before[number], computation]
            computation.split.copies = (*self._incoming[number], *self._outgoing[number])
        self.tasks += self._before[len(splits)]
        pairs = ((self._first_cell(s), self._cells[last][0]) for s, last in prepared.last_versions.items())
        self.commits = [(state, last) for state, last in pairs if last is not state]
        """The cells of states, each with the cell of a last version that was not written in place."""

    def _computation(self, number: int, split: Split) -> Computation:
        computation = Computation(split)
        for step in split.steps:
            for tensor in step.inputs:
                computation.cells[tensor._home] = self._reach(tensor.base, number)
            for tensor in step.outputs:
                computation.cells[tensor._home] = self._make(tensor.base, number)
        return computation

    def _make(self, tensor: Tensor, number: int) -> Cell:
        if tensor not in self._cells:
            device, is_result = self._splits[number].device, tensor in self._results
            if tensor._definition.in_place:
                cell = self._reach(tensor.inputs[0], number)
            elif is_result and device.supports_buffer_type(HOST):
                cell = Cell(tensor, "caller", HOST, None)
            else:
                cell = Cell(tensor, "arena", device.buffer_type, device)
            self._cells[tensor], self._maker[tensor] = [cell], number
            if is_result and cell.kind != "caller":
                self._outgoing[number].append(self._copy(tensor, Cell(tensor, "caller", HOST, None), number))
        return self._cells[tensor][0]

    def _first_cell(self, leaf: Tensor) -> Cell:
        if leaf not in self._cells:
            if isinstance(leaf, State):
                home = self._placer.homes[leaf]
                self._cells[leaf] = [Cell(leaf, "state", home, self._fleet.owners.get(home))]
            else:
                self._cells[leaf] = [Cell(leaf, "source" if isinstance(leaf, Constant) else "caller", HOST, None)]
        return self._cells[leaf][0]

    def _reach(self, tensor: Tensor, number: int) -> Cell:
        """A cell in which a split's device can read the tensor."""
        device = self._splits[number].device
        first = self._first_cell(tensor) if tensor.is_leaf else self._make(tensor, number)
        is_packed = isinstance(tensor, PackedWeights)
        for cell in self._cells[tensor][is_packed:]:  # the first has the plain bytes
            if device.supports_buffer_type(cell.buffer_type):
                if cell is first and self._maker_of(tensor) not in (None, device):
                    self.handoffs[tensor, device] = None
                return cell
        buffer_type = tensor.buffer_type if isinstance(tensor, PackedWeights) else device.buffer_type
        is_kept = isinstance(tensor, Constant) and self._placer.keeps(device, tensor)
        cell = Cell(tensor, "weights" if is_kept else "arena", buffer_type, device)
        if is_kept:
            self._cells[tensor].append(cell)
        else:
            self._incoming[number].append(self._copy(tensor, cell, number))
        return cell

    def _maker_of(self, tensor: Tensor) -> Device | None:
        return self._splits[self._maker[tensor]].device if tensor in self._maker else None

    def _copy(self, tensor: Tensor, target: Cell, number: int) -> Copy:
        source = self._cells[tensor][0]
        self._cells[tensor].append(target)
        ends = tuple(c.device for c in (source, target) if c.device and not c.buffer_type.is_host)
        device = ends[-1] if ends else self._splits[number].device
        for cell in (source, target):
            self._stage(cell, device.host_buffer_type)
        sender, receiver = self._maker_of(tensor) or source.buffer_type, target.device or HOST
        transfer = Transfer(Copy(tensor, sender.name, receiver.name, 0), source, target, device, ends)
        transfer.copy = transfer.at(self._sizes)
        position = self._maker[tensor] + 1 if tensor in self._maker else max(0, number - self._prefetch)
        self._before[position].append(transfer)
        return transfer.copy

    def _stage(self, cell: Cell, faster: BufferType | None) -> None:
        """Moves a cell on the host into memory that is faster to copy, if all that could read it still can."""
        if faster and cell.kind == "arena" and cell.buffer_type is HOST:
            readers = (device for device in self._fleet.devices if device.supports_buffer_type(HOST))
            if all(device.supports_buffer_type(faster) for device in readers):
                cell.buffer_type = faster
