"""Orders placed nodes so that they make few splits, and so that devices can work side by side."""

from __future__ import annotations

import heapq
from collections.abc import Mapping, Sequence

from ggjit.backends.device import Device
from ggjit.backends.split import Split
from ggjit.graph.graph import all_results
from ggjit.graph.tensor import Tensor
from ggjit.scheduler.estimates import Estimates
from ggjit.scheduler.rewriting import RewrittenGraph

Run = list[Tensor]
"""Nodes in order, all on one device."""

_WORTH_OVERLAPPING = 200e-6  # seconds: a few times what it takes to wake a thread and to start a split


def _needs(node: Tensor) -> list[Tensor]:
    """The nodes that must run before a node."""
    return [x.base.first for x in node.inputs + node.after]


def runs_of(devices: Mapping[Tensor, Device], estimates: Estimates) -> list[Run]:
    """Groups the nodes into the fewest runs that it finds, in an order that computes them."""
    used = sorted(dict.fromkeys(devices.values()), key=lambda device: not device.asynchronous)
    if len(used) <= 1:
        return [list(devices)] * len(used)
    nodes = list(devices)
    position = {node: index for index, node in enumerate(nodes)}
    users: list[list[int]] = [[] for _ in nodes]
    for node, index in position.items():
        for need in _needs(node):
            if need in position:
                users[position[need]].append(index)
    orders = (_drained(users, [devices[node] for node in nodes], first) for first in used)
    runs = [[nodes[index] for index in run] for run in min(orders, key=len)]
    return _overlapped(runs, devices, estimates)


def _drained(users: Sequence[Sequence[int]], devices: Sequence[Device], device: Device) -> list[list[int]]:
    """Stays on a device for as long as it has a node that is ready. For two devices, that is the fewest runs."""
    waiting = [0] * len(users)
    for user in (user for each in users for user in each):
        waiting[user] += 1
    ready: dict[Device, list[int]] = {each: [] for each in devices}
    for index, count in enumerate(waiting):
        if not count:
            ready[devices[index]].append(index)
    runs = []
    while any(ready.values()):
        if not ready[device]:
            device = devices[min(heap[0] for heap in ready.values() if heap)]
        run = []
        while ready[device]:
            run.append(index := heapq.heappop(ready[device]))
            for user in users[index]:
                waiting[user] -= 1
                if not waiting[user]:
                    heapq.heappush(ready[devices[user]], user)
        runs.append(run)
    return runs


def _overlapped(runs: list[Run], devices: Mapping[Tensor, Device], estimates: Estimates) -> list[Run]:
    """Moves work that is independent of a long asynchronous run to just after it, so that the two overlap."""

    def is_long(run: Run) -> bool:
        seconds = sum([estimates.seconds(devices[node], node) for node in run])
        return bool(run) and seconds > _WORTH_OVERLAPPING + devices[run[0]].latency

    done: list[Run] = []
    for number, run in enumerate(runs):
        done.append(run)
        if not (devices[run[0]].asynchronous and is_long(run)):
            continue
        if len(done) > 1 and not devices[done[-2][0]].asynchronous:
            needed, unneeded = _needed_by(run, done[-2])
            if is_long(unneeded):
                done[-2:] = [needed, run, unneeded] if needed else [run, unneeded]
                continue
        if number + 1 < len(runs):
            dependent, independent = _dependent_on(run, runs[number + 1])
            if dependent and is_long(independent):
                done.append(independent)
                runs[number + 1] = dependent
    return done


def _needed_by(run: Run, earlier: Run) -> tuple[Run, Run]:
    """Divides an earlier run into the nodes that `run` depends on, and the rest."""
    wanted = {need for node in run for need in _needs(node)}
    for node in reversed(earlier):
        if node in wanted:
            wanted.update(_needs(node))
    return [node for node in earlier if node in wanted], [node for node in earlier if node not in wanted]


def _dependent_on(run: Run, later: Run) -> tuple[Run, Run]:
    """Divides a later run into the nodes that depend on `run`, and the rest."""
    tainted = set(run)
    for node in later:
        if not tainted.isdisjoint(_needs(node)):
            tainted.add(node)
    return [node for node in later if node in tainted], [node for node in later if node not in tainted]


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
