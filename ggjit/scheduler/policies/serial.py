"""Searches for the best placement if nothing overlaps: the one with the least sum of compute, copies and launches.

It is dynamic programming along the graph's order. All that the rest of the graph needs to know of a partial
placement is which devices have each live tensor, and which device ran last; so of the partial placements that
agree on that, only the cheapest goes on. That is exact for the order given, and a cap on the number kept, and
on the tensors followed, makes it linear.
"""

from __future__ import annotations

import math
from collections.abc import Container, Sequence
from typing import Any, NamedTuple, TypeAlias

from ggjit.backends.costs import handoff_seconds
from ggjit.backends.device import Device
from ggjit.buffers.bindings import live_bytes
from ggjit.buffers.buffer import BufferType
from ggjit.buffers.host import HOST
from ggjit.graph.leaves import Constant
from ggjit.graph.state import State, Write
from ggjit.graph.tensor import Tensor
from ggjit.scheduler.task_graph import PlacementProblem

# Costs are whole ticks, so that ties are exact: priority settles them, and then fewer splits and copies.
_TICKS_PER_SECOND = 1e18
_PRIORITY_TICKS = 1000
_AWAY_FROM_HOME = 10**24  # a write where its state is not, which is only for when there is no other way


# With these caps, the result is within 3% of the optimum on small graphs.
_WIDTHS = {64: 256, 4000: 24, math.inf: 8}  # by the most nodes
_MOST_FOLLOWED = 16


class _Price(NamedTuple):
    """What it costs to read a tensor for the first time on another device."""

    ticks: list[list[int]]
    """By the holder of the tensor, and by its reader."""
    most: int
    """An upper bound on what different whereabouts of the tensor could ever save."""


_Whereabouts: TypeAlias = tuple[int, int]
"""The holder that has the tensor first, and a bit for each holder that can now read it."""
_Summary: TypeAlias = tuple[int, int, tuple[_Whereabouts, ...]]
"""The last device, a bit for each one used, and the whereabouts of each tensor that is followed."""
_Beam: TypeAlias = dict[_Summary, tuple[int, Any]]
"""The cost, and the devices so far as a linked list from the last back."""


def search(problem: PlacementProblem) -> dict[Tensor, Device]:
    if all(len(choice.devices) == 1 for choice in problem.choices.values()):
        return {node: choice.devices[0] for node, choice in problem.choices.items()}
    return _PlacementSearch(problem).run()


def _ticks(seconds: float) -> int:
    return round(seconds * _TICKS_PER_SECOND)


class _PlacementSearch:
    """Holders are numbered: the devices, then the host, then any other memory that a state lives in."""

    def __init__(self, problem: PlacementProblem) -> None:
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
        self._launches = [_ticks(d.latency + problem.estimates.task_seconds(d)) + 1 for d in self._devices]
        self._width = next(width for most, width in _WIDTHS.items() if len(problem.choices) <= most)

        self._beam: _Beam = {(-1, 0, ()): (0, None)}
        self._results = {result.base for result in problem.graph.handed_over}
        self._followed: dict[Tensor, _Price] = {}
        self._set_aside: dict[Tensor, _Whereabouts] = {}
        self._prices_by_size: dict[tuple[int, int], _Price] = {}

    def _readers_of(self, memory: BufferType) -> int:
        readers = [device.supports_buffer_type(memory) for device in self._devices] + [memory.is_host]
        return sum(1 << number for number, reads in enumerate(readers) if reads)

    def run(self) -> dict[Tensor, Device]:
        choices = self._problem.choices
        graph = self._problem.graph
        free = {node for node in graph.nodes if isinstance(node, Constant) and self._is_everywhere(node)}
        reads = {node: [x for x in operands if x not in free] for node, operands in graph.operands.items()}
        last_reader = {x: node for node, read in reads.items() for x in read}
        for node, read in reads.items():
            for tensor in read:
                if tensor not in self._followed:
                    self._follow(tensor)
            self._advance(node, read, last_reader)
            self._prune()
        _, trail = min(self._beam.values(), key=lambda entry: entry[0])
        numbers = []
        while trail:
            number, trail = trail
            numbers.append(number)
        return {node: self._devices[number] for node, number in zip(choices, reversed(numbers), strict=True)}

    def _is_everywhere(self, constant: Constant) -> bool:
        return all(self._problem.keeps(device, constant) for device in self._devices)

    def _price(self, tensor: Tensor) -> _Price:
        sizes = self._problem.estimates.sizes
        key = size, handoff = live_bytes(tensor, sizes), _ticks(handoff_seconds(tensor, sizes))
        if key not in self._prices_by_size:
            link = {device.buffer_type: _ticks(device.estimate_copy(size)) for device in self._devices}
            links = [link.get(memory, 0) for memory in self._memories]
            ticks = [
                [
                    handoff * (reader != self._host) if readers >> reader & 1 else out + links[reader] + 1
                    for reader in range(self._host + 1)
                ]
                for out, readers in zip(links, self._readers, strict=True)
            ]
            self._prices_by_size[key] = _Price(ticks, sum(map(max, ticks)))
        return self._prices_by_size[key]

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
        starts = self._starts(tensor)
        self._followed[tensor] = self._price(tensor)
        self._beam = {
            (last, used, (*places, start)): entry
            for (last, used, places), entry in self._beam.items()
            for start in starts
        }

    def _advance(self, node: Tensor, read: list[Tensor], last_reader: dict[Tensor, Tensor]) -> None:
        """Extends each partial placement with each device that the node may go to."""
        followed, wanted = self._followed, [x for x in node.results if x in last_reader]
        position = {tensor: index for index, tensor in enumerate(followed)}
        reads = [(position[x], followed[x].ticks, not x.is_leaf) for x in read]
        for tensor in read:
            if last_reader[tensor] is node:
                del followed[tensor]
        lasting = [position[tensor] for tensor in followed]
        state = position[node.inputs[0]] if isinstance(node, Write) else None
        options = [self._option(node, device, last_reader) for device in self._problem.choices[node].devices]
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
                summary = device if needs_launch else last, used | bit, (*kept, *born)
                if summary not in beam or cost < beam[summary][0]:
                    beam[summary] = cost, (device, trail)
        self._beam = beam
        for result in wanted:
            followed[result] = self._price(result)

    def _option(self, node: Tensor, device: Device, read: Container[Tensor]) -> tuple[int, int, list[_Whereabouts]]:
        """A device's number, what the node alone costs there, and the whereabouts of its results that are read."""
        number = self._number[device]
        cost = _ticks(self._problem.estimates.seconds(device, node)) + self._handicaps[number]
        born = []
        for result in node.results:
            reached = 1 << number
            if result in self._results and not self._readers[self._host] & reached:
                cost += self._price(result).ticks[number][self._host]
                reached |= self._readers[self._host]
            if result in read:
                born.append((number, reached))
        return number, cost, born

    def _prune(self) -> None:
        """Bounds the search: it follows only the newest tensors, and keeps only placements that could still win."""
        if (extra := len(self._followed) - _MOST_FOLLOWED) > 0:  # the oldest go by the cheapest placement
            ranked = sorted(self._beam.items(), key=lambda item: -item[1][0])
            for tensor, place in zip(list(self._followed)[:extra], ranked[-1][0][2], strict=False):
                self._set_aside[tensor] = place
                del self._followed[tensor]
            self._beam = {(last, used, places[extra:]): entry for (last, used, places), entry in ranked}
        if len(self._beam) > 1:
            most_regained, has_writes = sum(self._launches), False
            for tensor, price in self._followed.items():
                most_regained += price.most
                has_writes |= isinstance(tensor, (State, Write))
            best = sorted(self._beam.items(), key=lambda item: item[1][0])[: self._width]
            limit = best[0][1][0] + 2 * most_regained + _AWAY_FROM_HOME * has_writes
            self._beam = {summary: entry for summary, entry in best if entry[0] <= limit}
