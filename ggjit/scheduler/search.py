"""Searches for the placement with the lowest estimate of compute, copies and launches.

It is dynamic programming along the graph's order. All that the rest of the graph needs to know of a partial
placement is which devices have each live tensor, and which device ran last; so of the partial placements that
agree on that, only the cheapest goes on. That is exact for the order given, and a cap on the number kept, and
on the tensors followed, makes it linear.
"""

from __future__ import annotations

import heapq
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple, TypeAlias

from ggjit.backends.costs import handoff_seconds
from ggjit.backends.device import Device
from ggjit.buffers.bindings import live_bytes
from ggjit.buffers.buffer import BufferType
from ggjit.buffers.host import HOST
from ggjit.graph.dims import Sizes
from ggjit.graph.leaves import Constant
from ggjit.graph.state import State, Write
from ggjit.graph.tensor import Tensor
from ggjit.scheduler.choices import Choices, Homes, operands

# Costs are whole ticks, so that ties are exact: priority settles them, and then fewer splits and copies.
_TICKS_PER_SECOND = 1e18
_PRIORITY_TICKS = 1000
_AWAY_FROM_HOME = 10**24  # a write where its state is not, which is only for when there is no other way


# With these caps, `benchmarks.scheduling` finds the result within 3% of the optimum on small graphs.
_SMALL_GRAPH = 64
_WIDTH_WHEN_SMALL, _WIDTH = 256, 24
_MOST_FOLLOWED = 16


class Problem(NamedTuple):
    choices: Choices
    results: Collection[Tensor]
    """The tensors that must end on the host."""
    homes: Homes
    keeps: Callable[[Device, Constant], bool]
    """Whether a device can read a constant with no upload in each call."""
    sizes: Sizes


_Whereabouts: TypeAlias = tuple[int, int]
"""The holder that has the tensor first, and a bit for each holder that can now read it."""
_Summary: TypeAlias = tuple[int, int, tuple[_Whereabouts, ...]]
"""The last device, a bit for each one used, and the whereabouts of each tensor that is followed."""
_Beam: TypeAlias = dict[_Summary, tuple[int, Any]]
"""The cost, and the devices so far as a linked list from the last back."""


def search(problem: Problem) -> dict[Tensor, Device]:
    if all(len(choice.devices) == 1 for choice in problem.choices.values()):
        return {node: choice.devices[0] for node, choice in problem.choices.items()}
    return _Search(problem).run()


def _ticks(seconds: float) -> int:
    return round(seconds * _TICKS_PER_SECOND)


class _Search:
    """Holders are numbered: the devices, then the host, then any other memory that a state lives in."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        offered = dict.fromkeys(device for choice in problem.choices.values() for device in choice.devices)
        self._devices = list(offered)
        self._number = {device: number for number, device in enumerate(self._devices)}
        self._host = len(self._devices)
        self._memories = [device.buffer_type for device in self._devices]
        self._memories += dict.fromkeys([HOST, *problem.homes.values()])
        self._readers = [self._readers_of(memory) for memory in self._memories]
        priorities = sorted({device.priority for device in self._devices}, reverse=True)
        self._handicaps = [priorities.index(device.priority) * _PRIORITY_TICKS for device in self._devices]
        self._launches = [_ticks(device.latency) + 1 for device in self._devices]
        self._width = _WIDTH_WHEN_SMALL if len(problem.choices) <= _SMALL_GRAPH else _WIDTH

        self._beam: _Beam = {(-1, 0, ()): (0, None)}
        self._followed: list[Tensor] = []
        self._set_aside: dict[Tensor, _Whereabouts] = {}
        self._prices: dict[Tensor, list[list[int]]] = {}

    def _readers_of(self, memory: BufferType) -> int:
        readers = [device.supports_buffer_type(memory) for device in self._devices] + [memory.is_host]
        return sum(1 << number for number, reads in enumerate(readers) if reads)

    def run(self) -> dict[Tensor, Device]:
        choices = self._problem.choices
        reads = {node: [x for x in operands(node) if not self._is_everywhere(x)] for node in choices}
        last_reader = {x: node for node, read in reads.items() for x in read}
        for node, read in reads.items():
            for tensor in read:
                self._follow(tensor)
            dying = {x for x in read if last_reader[x] is node}
            self._advance(node, read, dying, is_read=node in last_reader)
            self._prune()
        _, trail = min(self._beam.values(), key=lambda entry: entry[0])
        numbers = []
        while trail:
            number, trail = trail
            numbers.append(number)
        return {node: self._devices[number] for node, number in zip(choices, reversed(numbers), strict=True)}

    def _is_everywhere(self, tensor: Tensor) -> bool:
        return isinstance(tensor, Constant) and all(self._problem.keeps(d, tensor) for d in self._devices)

    def _price(self, tensor: Tensor) -> list[list[int]]:
        """By holder and by reader, the ticks for the reader's first use."""
        if tensor not in self._prices:
            sizes = self._problem.sizes
            size, handoff = live_bytes(tensor, sizes), _ticks(handoff_seconds(tensor, sizes))
            link = {device.buffer_type: _ticks(device.estimate_copy(size)) for device in self._devices}
            links = [link.get(memory, 0) for memory in self._memories]
            self._prices[tensor] = [
                [
                    handoff * (reader != self._host) if readers >> reader & 1 else out + links[reader] + 1
                    for reader in range(self._host + 1)
                ]
                for out, readers in zip(links, self._readers, strict=True)
            ]
        return self._prices[tensor]

    def _starts(self, tensor: Tensor) -> list[_Whereabouts]:
        """Where a tensor that is not yet followed is; or, for a state with no home, where it may be."""
        if tensor in self._set_aside:
            return [self._set_aside.pop(tensor)]
        holders: Sequence[int] = [self._host]
        if isinstance(tensor, State):
            home = self._problem.homes.get(tensor)
            holders = range(self._host) if home is None else [self._memories.index(home)]
        elif isinstance(tensor, Constant):
            keepers = [self._problem.keeps(device, tensor) for device in self._devices]
            return [(self._host, sum(keeps << number for number, keeps in enumerate(keepers)))]
        return [(holder, self._readers[holder]) for holder in holders]

    def _follow(self, tensor: Tensor) -> None:
        if not any(tensor is other for other in self._followed):
            starts = self._starts(tensor)
            self._followed.append(tensor)
            self._beam = {
                (last, used, (*places, start)): entry
                for (last, used, places), entry in self._beam.items()
                for start in starts
            }

    def _advance(self, node: Tensor, read: list[Tensor], dying: set[Tensor], is_read: bool) -> None:
        """Extends each partial placement with each device that the node may go to."""
        position = {tensor: index for index, tensor in enumerate(self._followed)}
        reads = [(position[x], self._price(x), not x.is_leaf) for x in read]
        lasting = [index for tensor, index in position.items() if tensor not in dying]
        state = position[node.inputs[0]] if isinstance(node, Write) else None
        options = [self._option(node, device) for device in self._problem.choices[node].devices]
        readers, launches = self._readers, self._launches
        beam: _Beam = {}
        for (last, used, places), (spent, trail) in self._beam.items():
            for device, own_cost, born in options:
                cost, now, bit = spent + own_cost, list(places), 1 << device
                needs_launch = not used & bit  # otherwise, reordering can move it into an earlier split
                for index, price, is_computed in reads:
                    holder, reached = now[index]
                    needs_launch |= is_computed and holder != device and last != device
                    if not reached & bit:
                        cost += price[holder][device]
                        now[index] = holder, reached | (bit if readers[holder] & bit else readers[device])
                if state is not None and not readers[places[state][0]] & bit:
                    cost += _AWAY_FROM_HOME
                cost += launches[device] * needs_launch
                kept = [now[index] for index in lasting]
                summary = device if needs_launch else last, used | bit, (*kept, born) if is_read else (*kept,)
                if summary not in beam or cost < beam[summary][0]:
                    beam[summary] = cost, (device, trail)
        self._beam = beam
        self._followed = [self._followed[index] for index in lasting] + [node] * is_read
        for tensor in dying:
            del self._prices[tensor]

    def _option(self, node: Tensor, device: Device) -> tuple[int, int, _Whereabouts]:
        """A device's number, what the node alone costs there, and the whereabouts of its result."""
        number = self._number[device]
        cost = _ticks(device.estimate(node, self._problem.sizes)) + self._handicaps[number]
        reached = 1 << number
        if node in self._problem.results and not self._readers[self._host] & reached:
            cost += self._price(node)[number][self._host]
            reached |= self._readers[self._host]
        return number, cost, (number, reached)

    def _prune(self) -> None:
        if (extra := len(self._followed) - _MOST_FOLLOWED) > 0:  # the oldest go by the cheapest placement
            ranked = sorted(self._beam.items(), key=lambda item: -item[1][0])
            self._set_aside.update(zip(self._followed[:extra], ranked[-1][0][2], strict=False))
            self._beam = {(last, used, places[extra:]): entry for (last, used, places), entry in ranked}
            del self._followed[:extra]
        if len(self._beam) > 1:
            most_regained = sum(self._launches) + sum(sum(map(max, self._price(x))) for x in self._followed)
            best = heapq.nsmallest(self._width, self._beam.items(), key=lambda item: item[1][0])
            has_writes = any(isinstance(x, State | Write) for x in self._followed)
            limit = best[0][1][0] + 2 * most_regained + _AWAY_FROM_HOME * has_writes
            self._beam = {summary: entry for summary, entry in best if entry[0] <= limit}
