"""A placement problem in plain numbers, on which policies can try many answers quickly."""

from __future__ import annotations

import heapq
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ggjit.backends.device import Device
from ggjit.buffers.bindings import live_bytes
from ggjit.buffers.host import HOST
from ggjit.graph.leaves import Constant
from ggjit.graph.state import State, Write
from ggjit.graph.tensor import Tensor
from ggjit.scheduler.choices import Choices, Homes
from ggjit.scheduler.devices import pool
from ggjit.scheduler.estimates import Estimates
from ggjit.scheduler.simulation import Job, Simulation
from ggjit.scheduler.stages import StagedGraph

_LEAST_SECONDS = 1e-12  # of a node, so that each ends after it starts
ON_HOST = 0
"""The number of the host's memory, and of the lane that the devices which are not asynchronous share."""

Places = list[int]
"""The number of each node's device."""
Runs = list[list[int]]
"""The nodes of each split. Those of one lane are in the order in which it runs them."""


class PlacementProblem(NamedTuple):
    graph: StagedGraph
    choices: Choices
    homes: Homes
    keeps: Callable[[Device, Constant], bool]
    """Whether a device can read a constant with no upload in each call."""
    estimates: Estimates


class Value(NamedTuple):
    """A tensor that may have to be copied."""

    number: int
    maker: int
    """The node that computes it, or -1 for a leaf."""
    anchor: int
    """The node in whose device's memory it is at first, or -1 if that is `memory`."""
    memory: int
    free: int
    """A bit for each memory that needs no copy of it, such as those that keep a constant."""
    size: int
    links: Sequence[float]
    """The seconds that it takes over the link of each memory."""


class TaskGraph:
    """Nodes, devices, memories and lanes go by number. Nodes are in an order that computes them."""

    def __init__(self, problem: PlacementProblem) -> None:
        self.problem, estimates = problem, problem.estimates
        self.nodes = nodes = list(problem.choices)
        offered = dict.fromkeys(device for choice in problem.choices.values() for device in choice.devices)
        self.devices = devices = sorted(offered, key=lambda device: -device.priority)
        self._owners = {pool(device): device for device in reversed(devices)}
        self._memories = list(dict.fromkeys([HOST, *self._owners, *problem.homes.values()]))
        self.memory = [self._memories.index(pool(device)) for device in devices]
        self.lane = [device.asynchronous * (1 + number) for number, device in enumerate(devices)]
        self.link_lane = [-self.lane[self.memory.index(m)] if m and m in self.memory else ON_HOST for m in self._range]
        self.latency = [device.latency + estimates.task_seconds(device) for device in devices]

        number_of = {device: number for number, device in enumerate(devices)}
        self.seconds = [
            {number_of[device]: max(estimates.seconds(device, node), _LEAST_SECONDS) for device in choice.devices}
            for node, choice in problem.choices.items()
        ]
        """For each node, by each device that may take it."""
        self._position = {node: number for number, node in enumerate(nodes)}
        self._links: dict[int, list[float]] = {}
        self._values: dict[Tensor, Value] = {}
        self._first_writes: dict[Tensor, int] = {}
        self.leader = [
            self._first_writes.setdefault(node.state, number) if isinstance(node, Write) else number
            for number, node in enumerate(nodes)
        ]
        """For a write, the first write to its state, whose device it should share. For any other node, itself."""
        everywhere = sum({1 << memory for memory in self.memory})
        operands = ([self._value(x, number) for x in problem.graph.operands[node]] for number, node in enumerate(nodes))
        self.reads = [[value for value in each if value.free & everywhere != everywhere] for each in operands]
        self.results: list[list[Value]] = [[] for _ in nodes]
        """For each node, those of its values that must reach the host."""
        for result in problem.graph.handed_over:
            value = self._value(result.base, -1)
            self.results[value.maker].append(value)
        self.needs = [
            sorted({self._position.get(x.base.first, -1) for x in node.inputs + node.after} - {-1}) for node in nodes
        ]
        self.users: list[list[int]] = [[] for _ in nodes]
        for number, needs in enumerate(self.needs):
            for need in needs:
                self.users[need].append(number)

    @property
    def _range(self) -> range:
        return range(len(self._memories))

    def _value(self, tensor: Tensor, reader: int) -> Value:
        if (value := self._values.get(tensor)) is None:
            maker = anchor = self._position.get(tensor.first, -1)
            memory, free, size = ON_HOST, 0, live_bytes(tensor, self.problem.estimates.sizes)
            if isinstance(tensor, Constant):
                free = sum(
                    {1 << m for m, d in zip(self.memory, self.devices, strict=True) if self.problem.keeps(d, tensor)}
                )
            elif isinstance(tensor, State) and tensor in self.problem.homes:
                home = self.problem.homes[tensor]
                memory = ON_HOST if home.is_host else self._memories.index(home)
            elif isinstance(tensor, State):
                anchor = self._first_writes.get(tensor, reader)
            value = Value(len(self._values), maker, anchor, memory, free, size, self.link_seconds(size))
            self._values[tensor] = value
        return value

    def link_seconds(self, size: int) -> list[float]:
        """The time of so many bytes over the link of each memory."""
        if size not in self._links:
            owners = [None, *map(self._owners.get, self._memories[1:])]
            extra = self.problem.estimates.task_seconds
            self._links[size] = [owner.estimate_copy(size) + extra(owner) if owner else 0.0 for owner in owners]
        return self._links[size]

    def source(self, value: Value, places: Places, target: int) -> int:
        """The memory from which a value comes to another. It is that one if no copy is needed."""
        if value.free >> target & 1:
            return target
        if value.anchor < 0:
            return value.memory
        return self.memory[device] if (device := places[value.anchor]) >= 0 else target

    def simulate(self, places: Places, runs: Runs) -> Simulation:
        """The first jobs are the runs, and the rest are copies. A run starts only when all its inputs are there."""
        run_of = [0] * len(places)
        for number, run in enumerate(runs):
            for node in run:
                run_of[node] = number
        jobs: list[Job] = []
        copies: list[Job] = []
        copied: dict[tuple[int, int], int] = {}
        latest: dict[int, tuple[int]] = {}

        def copy(value: Value, source: int, target: int) -> int:
            if (number := copied.get(key := (value.number, target))) is None:
                number = copied[key] = len(runs) + len(copies)
                needs = (run_of[value.maker],) if value.maker >= 0 else ()
                copies.append(Job(self.link_lane[target or source], value.links[source] + value.links[target], needs))
            return number

        for number, run in enumerate(runs):
            device = places[run[0]]
            memory, lane, seconds = self.memory[device], self.lane[device], self.latency[device]
            needs = {*latest.get(lane, ())}
            for node in run:
                seconds += self.seconds[node][device]
                for need in self.needs[node]:
                    needs.add(run_of[need])
                for value in self.reads[node]:
                    if (source := self.source(value, places, memory)) != memory:
                        needs.add(copy(value, source, memory))
            needs.discard(number)
            jobs.append(Job(lane, seconds, needs))
            latest[lane] = (number,)
        for run in runs:  # of copies that are ready together, those that a node waits for go first
            for node in run if (memory := self.memory[places[run[0]]]) != ON_HOST else ():
                for value in self.results[node]:
                    copy(value, memory, ON_HOST)
        return Simulation(jobs + copies)

    def in_order(self, key: Callable[[int], Any]) -> list[int]:
        """The nodes by a key, as far as dependencies allow."""
        waiting, order = [len(needs) for needs in self.needs], []
        ready = sorted((key(node), node) for node, count in enumerate(waiting) if not count)
        while ready:
            order.append(node := heapq.heappop(ready)[1])
            for user in self.users[node]:
                waiting[user] -= 1
                if not waiting[user]:
                    heapq.heappush(ready, (key(user), user))
        return order

    def lower_bound(self, places: Places) -> float:
        """No order of a placement ends sooner. A node whose place is -1 counts as on its best device."""
        ends, loads, bound = [0.0] * len(places), dict[int, float](), 0.0
        used, copied = set(), set()
        for node, device in enumerate(places):
            start = max([ends[need] for need in self.needs[node]], default=0.0)
            if device < 0:
                ends[node] = start + min(self.seconds[node].values())
                continue
            memory, latency, sent = self.memory[device], self.latency[device], 0.0
            start, moves = max(start, latency), [(value, memory, ON_HOST) for value in self.results[node] if memory]
            for value in self.reads[node]:
                if (source := self.source(value, places, memory)) != memory:
                    made = ends[value.maker] if value.maker >= 0 else 0.0
                    start = max(start, made + value.links[source] + value.links[memory] + latency)
                    moves.append((value, source, memory))
            for value, source, target in moves:
                seconds, lane = value.links[source] + value.links[target], self.link_lane[target or source]
                sent += seconds * (value.maker == node)
                if (value.number, target) not in copied:
                    copied.add((value.number, target))
                    loads[lane] = loads.get(lane, 0.0) + seconds
            ends[node] = start + (seconds := self.seconds[node][device])
            loads[self.lane[device]] = loads.get(self.lane[device], 0.0) + seconds + latency * (device not in used)
            used.add(device)
            bound = max(bound, ends[node] + sent)
        return max([bound, *ends, *loads.values()]) if places else math.inf
