"""HEFT, by Topcuoglu, Hariri and Wu: the node with the longest way to go is placed first, where it ends soonest."""

from __future__ import annotations

import bisect
from collections.abc import Sequence

from ggjit.scheduler.task_graph import ON_HOST, Places, TaskGraph, Value

_MOST_GAPS = 64  # that are tried on a lane, which keeps the time linear


class _Lane:
    """The times at which a lane is taken."""

    def __init__(self) -> None:
        self._starts: list[float] = []
        self._ends: list[float] = []

    def first_gap(self, ready: float, seconds: float) -> float:
        first = bisect.bisect_right(self._ends, ready)
        for index in range(first, min(len(self._ends), first + _MOST_GAPS)):
            if ready + seconds <= self._starts[index]:
                return ready
            ready = self._ends[index]
        return max(ready, self._ends[-1]) if first + _MOST_GAPS < len(self._ends) else ready

    def take(self, start: float, end: float) -> None:
        index = bisect.bisect_right(self._ends, start)
        self._starts.insert(index, start)
        self._ends.insert(index, end)


def upward_ranks(graph: TaskGraph, places: Places | None = None) -> list[float]:
    """The time from each node's start to the end of the graph: as placed, or else on average over the devices."""
    memories, ranks = sorted(set(graph.memory)), [0.0] * len(graph.nodes)
    for node in reversed(range(len(ranks))):
        seconds = graph.seconds[node]
        ranks[node] += seconds[places[node]] if places else sum(seconds.values()) / len(seconds)
        for need in graph.needs[node]:
            ranks[need] = max(ranks[need], ranks[node])
        for value in graph.reads[node]:
            if value.maker >= 0:
                if places:
                    ends = {graph.memory[places[each]] for each in (node, value.maker)}
                    copy = sum([value.links[memory] for memory in ends]) * (len(ends) > 1)
                else:
                    copy = 2 * sum([value.links[memory] for memory in memories]) / len(memories) * (len(memories) > 1)
                ranks[value.maker] = max(ranks[value.maker], copy + ranks[node])
    return ranks


def heft(
    graph: TaskGraph, *, fixed: Places | None = None, sees_host: bool = True, sees_queues: bool = False
) -> tuple[Places, list[int]]:
    """A placement and an order. With `fixed` places, it finds only the order.

    With `sees_host`, it counts the copies of inputs and results. With `sees_queues`, it also counts each device's
    latency, and knows that a link carries one copy at a time.
    """
    ranks, count = upward_ranks(graph, fixed), len(graph.nodes)
    places, starts, ends = [-1] * count, [0.0] * count, [0.0] * count
    lanes = {lane: _Lane() for lane in (*graph.lane, *graph.link_lane)}
    arrivals: dict[tuple[int, int], float] = {}

    def attempt(node: int, device: int) -> tuple[float, int, float, float, list[tuple[Value, int, float, float]]]:
        """When the node's results would be there, the device, the node's start and end, and its new copies."""
        memory, copies = graph.memory[device], list[tuple[Value, int, float, float]]()
        ready = max([ends[need] for need in graph.needs[node]], default=0.0)
        is_cut = not graph.needs[node] or any(places[need] != device for need in graph.needs[node])
        for value in graph.reads[node]:
            if (sees_host or value.maker >= 0) and (source := graph.source(value, places, memory)) != memory:
                if (arrival := arrivals.get((value.number, memory))) is None:
                    start, seconds = ends[value.maker] * (value.maker >= 0), value.links[source] + value.links[memory]
                    if sees_queues:
                        lane = graph.link_lane[memory or source]
                        queue = max([start, *[end for _, own, _, end in copies if own == lane]])
                        start = lanes[lane].first_gap(queue, seconds)
                        copies.append((value, lane, start, start + seconds))
                    arrival = start + seconds
                ready = max(ready, arrival)
        seconds = graph.seconds[node][device] + graph.latency[device] * (sees_queues and is_cut)
        start = lanes[graph.lane[device]].first_gap(ready, seconds)
        sent = sum([value.links[memory] for value in graph.results[node]]) * (sees_host and memory != ON_HOST)
        return start + seconds + sent, device, start, start + seconds, copies

    for node in graph.in_order(lambda node: -ranks[node]):
        best = min([attempt(node, device) for device in ([fixed[node]] if fixed else options(graph, places, node))])
        _, device, starts[node], ends[node], copies = best
        places[node] = device
        lanes[graph.lane[device]].take(starts[node], ends[node])
        for value, lane, start, end in copies:
            lanes[lane].take(start, end)
            arrivals[value.number, graph.memory[device]] = end
    return places, graph.in_order(starts.__getitem__)


def options(graph: TaskGraph, places: Places, node: int) -> Sequence[int]:
    """The devices for a node, by priority. All the writes to one state stay together if they can."""
    if graph.leader[node] != node and (device := places[graph.leader[node]]) in graph.seconds[node]:
        return [device]
    return sorted(graph.seconds[node])
