"""The default policy. It starts from the best serial placement and from HEFT's, and tries small changes to them."""

from __future__ import annotations

import random
from collections.abc import Iterator

from ggjit.scheduler.policies.heft import heft, options, upward_ranks
from ggjit.scheduler.policies.serial import search
from ggjit.scheduler.splitting import Arrangement, arrange, fewest_cuts, staying_order, timed
from ggjit.scheduler.task_graph import Places, TaskGraph

_WORTH_OVERLAPPING = 0.99  # of the serial makespan, as each further split and copy has costs that no estimate knows
_SMALL_GRAPH, _LARGE_GRAPH = 64, 1000
_TRIES_A_NODE, _MOST_WORK = 60, 20_000  # the work is tries times nodes
_STARTS = 3
_MOST_HARM = 1.5  # as a share of the makespan, times the number of nodes


def default(graph: TaskGraph) -> Arrangement:
    number = {device: number for number, device in enumerate(graph.devices)}
    places = [number[device] for device in search(graph.problem).values()]
    order = staying_order(graph, places)
    serial = timed(graph, places, fewest_cuts(graph, places, order))
    if not any(graph.lane):
        return serial
    has_branches = _has_branches(graph, places, serial.makespan)
    found = [serial if has_branches and len(places) > _LARGE_GRAPH else arrange(graph, places, order)]
    if has_branches:
        found = sorted([*found, *_candidates(graph, places)], key=lambda each: each.makespan)
        if len(places) <= _SMALL_GRAPH:
            found = [_improved(graph, start, _TRIES_A_NODE * len(places) // _STARTS) for start in _distinct(found)]
        elif found[0].makespan < _WORTH_OVERLAPPING * serial.makespan and len(places) <= _LARGE_GRAPH:
            found = [_improved(graph, found[0], _MOST_WORK // len(places))]
    best = min(found, key=lambda each: each.makespan)
    if best.makespan >= _WORTH_OVERLAPPING * serial.makespan:
        return serial
    return best._replace(runs=[sorted(run) for run in best.runs])  # the graph's own order needs the least memory


def _has_branches(graph: TaskGraph, places: Places, makespan: float) -> bool:
    """Whether there is more to gain than the overlap of copies. On a chain, the serial placement is the best."""
    ends: list[float] = []
    for node, device in enumerate(places):
        ends.append(graph.seconds[node][device] + max([ends[need] for need in graph.needs[node]], default=0.0))
    total = sum([graph.seconds[node][device] for node, device in enumerate(places)])
    return total - max(ends) > (1 - _WORTH_OVERLAPPING) * makespan or len(places) <= _SMALL_GRAPH // 4


def _candidates(graph: TaskGraph, serial: Places) -> Iterator[Arrangement]:
    yield arrange(graph, *heft(graph, sees_queues=True))
    yield arrange(graph, *heft(graph))
    if len(serial) <= _LARGE_GRAPH and any(len(seconds) > 1 for seconds in graph.seconds):
        yield arrange(graph, *heft(graph, sees_host=False))
        yield arrange(graph, *heft(graph, fixed=serial, sees_queues=True))


def _distinct(found: list[Arrangement]) -> list[Arrangement]:
    return list({tuple(each.places): each for each in reversed(found)}.values())[::-1][:_STARTS]


def _improved(graph: TaskGraph, best: Arrangement, tries: int) -> Arrangement:
    """Walks by random changes, each of which may do a little harm, and less as the walk goes on.

    The changes are seeded, so a graph always gets the same plan.
    """
    chance, tried, current = random.Random(sum(best.places)), set(), best
    order, tries = [node for run in best.ordered_runs for node in run], min(tries, _MOST_WORK // len(best.places))
    for left in reversed(range(tries)):
        limit = best.makespan * (1 + _MOST_HARM / len(order) * left / tries)
        places, new_order = current.places, order
        if chance.random() < 0.15:
            position = {node: float(index) for index, node in enumerate(order)}
            position[chance.choice(order)] = chance.uniform(-1, len(order))
            new_order = graph.in_order(position.__getitem__)
        else:
            places = _moved(graph, places, chance)
            if places == current.places or graph.lower_bound(places) > limit:
                continue
            if chance.random() < 0.7:
                new_order = graph.in_order([-rank for rank in upward_ranks(graph, places)].__getitem__)
        if (key := (*places, *new_order)) not in tried:
            tried.add(key)
            if (new := arrange(graph, places, new_order)).makespan <= max(limit, current.makespan):
                current, order, best = new, new_order, min(best, new, key=_merit)
    return best


def _merit(arrangement: Arrangement) -> tuple[float, int, int]:
    """Fewer splits and copies settle a tie, and then the devices' priorities."""
    return float(f"{arrangement.makespan:.9e}"), len(arrangement.simulation.jobs), sum(arrangement.places)


def _moved(graph: TaskGraph, old: Places, chance: random.Random) -> Places:
    """Moves a node to another device, with some of its neighbours, and may send others the opposite way."""
    places, node = old[:], chance.randrange(len(old))
    source, target = old[node], chance.choice(sorted(graph.seconds[node]))
    moves = dict.fromkeys(_cluster(graph, old, node, chance), target)
    if (kind := chance.random()) < 0.1:
        moves = {each: source + target - device for each, device in enumerate(old) if device in (source, target)}
    elif kind < 0.5 and (others := [each for each, device in enumerate(old) if device == target]):
        other = chance.choice(others)
        moves |= dict.fromkeys(_cluster(graph, old, other, chance), chance.choice([source, *graph.seconds[other]]))
    for each, device in moves.items():
        if device in graph.seconds[each]:
            places[each] = device
    for each, leader in enumerate(graph.leader):
        if leader != each and places[each] not in (allowed := options(graph, places, each)):
            places[each] = allowed[0]
    return places


def _cluster(graph: TaskGraph, places: Places, node: int, chance: random.Random) -> list[int]:
    """A node and some that are joined to it on its device."""
    cluster, spread = [node], chance.choice([0, 0.5, 0.9])
    for each in cluster:
        for other in (*graph.needs[each], *graph.users[each]):
            if len(cluster) < _SMALL_GRAPH and places[other] == places[node] and other not in cluster:
                cluster += [other] * (chance.random() < spread)
    return cluster
