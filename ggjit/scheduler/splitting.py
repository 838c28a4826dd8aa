"""Cuts placed nodes into splits.

A split starts when all its inputs have arrived, and its results leave when it ends. So a cut lets other devices start
sooner, and costs one more latency.
"""

from __future__ import annotations

import heapq
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ggjit.backends.device import Device
from ggjit.backends.split import Split
from ggjit.graph.graph import all_results
from ggjit.graph.tensor import Tensor
from ggjit.scheduler.rewriting import RewrittenGraph
from ggjit.scheduler.simulation import Simulation
from ggjit.scheduler.task_graph import ON_HOST, Places, Runs, TaskGraph

Run = list[Tensor]
"""Nodes in order, all on one device."""

_AS_GOOD = 1 + 1e-9
_WORTH_LOST_FUSION = 1.15  # kernels do not fuse across a cut, which the estimates leave out


class Arrangement(NamedTuple):
    """A placement with its splits."""

    places: Places
    runs: Runs
    simulation: Simulation

    @property
    def makespan(self) -> float:
        return self.simulation.makespan

    @property
    def ordered_runs(self) -> Runs:
        """In an order that computes them."""
        return [self.runs[job] for job in self.simulation.order if job < len(self.runs)]


def timed(graph: TaskGraph, places: Places, runs: Runs) -> Arrangement:
    return Arrangement(places, runs, graph.simulate(places, runs))


def arrange(graph: TaskGraph, places: Places, order: Sequence[int]) -> Arrangement:
    """The best cuts that it finds for nodes that each lane runs in this order."""
    few = timed(graph, places, fewest_cuts(graph, places, order))
    many = timed(graph, places, runs) if (runs := every_cut(graph, places, order)) != few.runs else few
    for is_late in (False, True) if many is not few else ():
        if len(runs := _joined(graph, many, is_late)) < len(many.runs):
            joined = timed(graph, places, runs)
            many = joined if joined.makespan <= many.makespan * _AS_GOOD else many
    needed_gain = _AS_GOOD if len(set(places)) > 1 else _WORTH_LOST_FUSION
    return few if few.makespan <= many.makespan * needed_gain else many


def fewest_cuts(graph: TaskGraph, places: Places, order: Sequence[int]) -> Runs:
    """Ends a split only when the order comes to a node elsewhere that needs it, or that needs its lane."""
    runs: Runs = []
    run_of, is_open, latest = [0] * len(places), list[bool](), dict[int, int]()
    for node in order:
        device = places[node]
        for need in graph.needs[node]:
            if places[need] != device:
                is_open[run_of[need]] = False
        number = latest.get(lane := graph.lane[device], -1)
        if number < 0 or not is_open[number] or places[runs[number][0]] != device:
            number = latest[lane] = len(runs)
            runs.append([])
            is_open.append(True)
        runs[number].append(node)
        run_of[node] = number
    return runs


def every_cut(graph: TaskGraph, places: Places, order: Sequence[int]) -> Runs:
    """Cuts before each node that waits for something new, and after each that something elsewhere waits for."""
    runs: Runs = []
    open_runs: dict[int, list[int]] = {}
    arrived: set[tuple[int, int]] = set()
    for node in order:
        device = places[node]
        lane, memory, known = graph.lane[device], graph.memory[device], len(arrived)
        arrived.update([(need, device) for need in graph.needs[node] if places[need] != device])
        for value in graph.reads[node]:
            if value.maker < 0 and graph.source(value, places, memory) != memory:
                arrived.add((~value.number, device))
        run = open_runs.get(lane)
        if run is None or len(arrived) > known or places[run[0]] != device:
            runs.append(run := [])
            open_runs[lane] = run
        run.append(node)
        if (graph.results[node] and memory != ON_HOST) or any(places[user] != device for user in graph.users[node]):
            del open_runs[lane]
    return runs


def _joined(graph: TaskGraph, arrangement: Arrangement, is_late: bool) -> Runs:
    """Joins neighbouring runs where that moves no other job, with all jobs as early or else as late as they can be."""
    places, runs, simulation = arrangement
    jobs, slack = simulation.jobs, simulation.makespan * (_AS_GOOD - 1)
    starts = simulation.latest_starts() if is_late else simulation.starts[:]
    ends = [start + job.seconds for start, job in zip(starts, jobs, strict=True)]
    by_lane: dict[object, list[int]] = {}
    for number in range(len(runs)):
        by_lane.setdefault(jobs[number].lane, []).append(number)
    joined: Runs = []
    for lane, numbers in by_lane.items():
        groups: list[list[int]] = []
        earliest = latest = seconds = 0.0  # of the last group
        for number in numbers:
            device, job = places[runs[number][0]], jobs[number]
            others = [each for each in job.needs if each >= len(runs) or jobs[each].lane != lane]
            ready = max([ends[each] for each in others], default=0.0)
            others = [each for each in simulation.users[number] if each >= len(runs) or jobs[each].lane != lane]
            due = min([starts[each] for each in others], default=simulation.makespan)
            if groups and places[runs[groups[-1][0]][0]] == device:
                start, limit = max(earliest, ready), min(latest, due)
                longer = seconds + job.seconds - graph.latency[device]
                if start < limit and start + longer <= min(limit, ends[number]) + slack:
                    groups[-1].append(number)
                    earliest, latest, seconds = start, limit, longer
                    continue
            _retime(groups[-1:], earliest, seconds, starts, ends)
            groups.append([number])
            earliest, latest, seconds = max(ready, earliest + seconds), due, job.seconds
        _retime(groups[-1:], earliest, seconds, starts, ends)
        joined += groups
    joined.sort(key=lambda group: simulation.starts[group[0]])
    return [[node for number in group for node in runs[number]] for group in joined]


def _retime(groups: Runs, start: float, seconds: float, starts: list[float], ends: list[float]) -> None:
    for number in (number for group in groups if len(group) > 1 for number in group):
        starts[number], ends[number] = start, start + seconds


def staying_order(graph: TaskGraph, places: Places) -> list[int]:
    """The order with the fewest changes of device that it finds. For two devices, there is none with fewer."""
    used = sorted(dict.fromkeys(places), key=lambda device: not graph.devices[device].asynchronous)
    runs = min((_drained(graph, places, first) for first in used), key=len)
    return [node for run in runs for node in run]


def _drained(graph: TaskGraph, places: Places, device: int) -> Runs:
    """Stays on a device for as long as it has a node that is ready."""
    waiting = [len(needs) for needs in graph.needs]
    ready: list[list[int]] = [[] for _ in graph.devices]
    for node, count in enumerate(waiting):
        if not count:
            ready[places[node]].append(node)
    runs = []
    while any(ready):
        if not ready[device]:
            device = places[min(heap[0] for heap in ready if heap)]
        run = []
        while ready[device]:
            run.append(node := heapq.heappop(ready[device]))
            for user in graph.users[node]:
                waiting[user] -= 1
                if not waiting[user]:
                    heapq.heappush(ready[places[user]], user)
        runs.append(run)
    return runs


def splits_of(runs: Sequence[Run], graph: RewrittenGraph, devices: Mapping[Tensor, Device]) -> list[Split]:
    """Makes a split of each run, whose outputs are the nodes that are needed outside it."""
    runs = [all_results(run) for run in runs]
    run_of = {node: number for number, run in enumerate(runs) for node in run}
    needed = {root.base for root in graph.roots}
    viewed = set()  # kernels reach a view through memory, so what it looks at is always kept
    for node, number in run_of.items():
        for operand in node.inputs + node.after:
            if run_of.get(base := operand.base) != number:
                needed.add(base)
            elif base is not operand:
                viewed.add(base)
    viewed -= needed
    needed |= viewed
    return [Split(devices[run[0]], run, filter(needed.__contains__, run), viewed.intersection(run)) for run in runs]
