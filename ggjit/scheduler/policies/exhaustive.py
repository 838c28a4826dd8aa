"""Tries every placement, and every order of each, but for those that a bound shows cannot win."""

from __future__ import annotations

from collections.abc import Iterator

from ggjit.errors import ArgumentError
from ggjit.scheduler.policies.default import default
from ggjit.scheduler.policies.heft import options, upward_ranks
from ggjit.scheduler.splitting import Arrangement, arrange
from ggjit.scheduler.task_graph import Places, TaskGraph

MOST_NODES, MOST_PLACEMENTS = 12, 4**10
_BETTER = 1 - 1e-6


def exhaustive(graph: TaskGraph) -> Arrangement:
    placements = 1
    for seconds in graph.seconds[: MOST_NODES + 1]:
        placements *= len(seconds)
    if len(graph.nodes) > MOST_NODES or placements > MOST_PLACEMENTS:
        raise ArgumentError(
            f"the exhaustive policy takes at most {MOST_NODES} nodes and {MOST_PLACEMENTS:,} placements, "
            f"but this graph has {len(graph.nodes):,} nodes on {len(graph.devices)} devices"
        )
    return _Search(graph).run()


class _Search:
    def __init__(self, graph: TaskGraph) -> None:
        self._graph, self._best = graph, default(graph)

    def run(self) -> Arrangement:
        graph = self._graph
        for places in self._placements([-1] * len(graph.nodes), 0):
            left = dict.fromkeys(graph.lane, 0.0)
            for node, device in enumerate(places):
                left[graph.lane[device]] += graph.seconds[node][device]
            for order in self._orders(places, upward_ranks(graph, places), {}, dict.fromkeys(left, 0.0), left):
                if self._may_win((found := arrange(graph, places, order)).makespan):
                    self._best = found
        return self._best

    def _may_win(self, seconds: float) -> bool:
        return seconds < self._best.makespan * _BETTER

    def _placements(self, places: Places, node: int) -> Iterator[Places]:
        if node == len(places):
            yield places[:]
            return
        for places[node] in options(self._graph, places, node):  # noqa: B020
            if self._may_win(self._graph.lower_bound(places)):
                yield from self._placements(places, node + 1)
        places[node] = -1

    def _orders(
        self, places: Places, ranks: list[float], ends: dict[int, float], free: dict[int, float], left: dict[int, float]
    ) -> Iterator[list[int]]:
        """Continues the order in `ends`. By lane, `free` is when it ends its work so far, and `left` the work to come.

        Orders that differ only in how they interleave the lanes count as one.
        """
        graph, last = self._graph, next(reversed(ends), -1)
        if len(ends) == len(places):
            yield list(ends)
        for node, device in enumerate(places):
            lane, memory, latency = graph.lane[device], graph.memory[device], graph.latency[device]
            if node in ends or not all(need in ends for need in graph.needs[node]):
                continue
            if node < last and lane != graph.lane[places[last]] and last not in graph.needs[node]:
                continue
            start = max([free[lane], latency, *[ends[need] for need in graph.needs[node]]])
            for value in graph.reads[node]:
                if (source := graph.source(value, places, memory)) != memory:
                    start = max(start, ends.get(value.maker, 0.0) + value.links[source] + value.links[memory] + latency)
            end = start + (seconds := graph.seconds[node][device])
            sent = sum([value.links[memory] for value in graph.results[node]])
            if self._may_win(max(start + max(ranks[node], left[lane]), end + sent)):
                after = ends | {node: end}, free | {lane: end}, left | {lane: left[lane] - seconds}
                yield from self._orders(places, ranks, *after)
