"""Graphs with branches, for the scheduler's benchmarks."""

from __future__ import annotations

import graphlib
import json
import random
from collections.abc import Callable, Iterator
from pathlib import Path

import ggjit as gg
from ggjit.graph.building import new_tensor
from ggjit.graph.dims import Sizes
from ggjit.testing import SimulatedDevice

Weights = Callable[[tuple[int, int]], gg.Tensor]
_ROWS, _WIDTH, _BANDWIDTH = 128, 256, 1e9


def fork_join(branches: int, weights: Weights, stages: int = 4) -> gg.Graph:
    """Each stage forks into chains of one to three products, and adds their ends."""
    x, chance = gg.input("x", (_ROWS, _WIDTH)), random.Random(branches)
    for _ in range(stages):
        ends = [x] * branches
        for number in range(branches):
            for _ in range(chance.randint(1, 3)):
                ends[number] = gg.linear(ends[number], weights((_WIDTH, _WIDTH)))
        x = gg.tanh(sum(ends[1:], ends[0]))
    return gg.Graph(x)


def wide(width: int, weights: Weights, levels: int = 6) -> gg.Graph:
    """Each product of a level takes the sum of two from the level before."""
    level, chance = [gg.input("x", (_ROWS, _WIDTH))] * width, random.Random(width)
    for _ in range(levels):
        level = [gg.linear(x + chance.choice(level), weights((_WIDTH, _WIDTH))) for x in level]
    return gg.Graph(level)


class _Timed(SimulatedDevice):
    """Takes the time that a task carries in an attribute."""

    def estimate(self, node: gg.Tensor, sizes: Sizes) -> float:
        return node.attrs["seconds"]


def published(checkout: Path) -> Iterator[tuple[str, gg.Graph, list[gg.Device]]]:
    """Each graph with its own times for an accelerator and its own transfer times, on three such accelerators."""
    for path in sorted(checkout.glob("latency-inputs/*/*.json")):
        described, tensors = json.loads(path.read_text()), {}
        tasks = {task["id"]: task for task in described["nodes"]}
        needs, transfer = {number: [] for number in tasks}, {}
        for edge in described["edges"]:
            needs[edge["destId"]].append(edge["sourceId"])
            transfer[edge["sourceId"]] = edge["cost"]
        start = gg.input("x", (1,), "uint8")
        for number in graphlib.TopologicalSorter(needs).static_order():
            operands = [tensors[need] for need in needs[number]] or [start]
            shape = (max(1, round(transfer.get(number, 0) * 1e-3 * _BANDWIDTH)),)
            seconds = tasks[number]["fpgaLatency"] * 1e-3
            tensors[number] = new_tensor("concat", operands, shape, start.dtype, axis=0, task=number, seconds=seconds)
        graph = gg.Graph([tensor for number, tensor in tensors.items() if number not in transfer])
        name = f"{path.stem.removesuffix('_inference')}, by {path.parent.name.removesuffix('Graphs').lower()}"
        yield name, graph, [_Timed(label, bandwidth=_BANDWIDTH) for label in "abc"]
