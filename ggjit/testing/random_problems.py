"""Makes random graphs and devices for tests of schedulers: from a seed, or as hypothesis strategies."""

from __future__ import annotations

import random
from typing import Any

import numpy as np

import ggjit as gg
from ggjit.errors import NotFoundError, as_count, as_flag
from ggjit.testing.simulated import SimulatedDevice

_OPS = ("linear", "linear", "linear", "add", "multiply", "tanh", "softmax")
_WIDTH = 256


def random_graph(seed: int, nodes: int = 10, *, placeholders: bool = True) -> gg.Graph:
    """A graph of so many products, softmaxes and elementwise nodes, with branches and joins. Its inputs are x and y.

    Unless its weights are `placeholders`, it can also be compiled.
    """
    return _graph(random.Random(seed), as_count("random_graph", "nodes", nodes), placeholders)


def random_devices(seed: int, count: int = 2) -> list[gg.Device]:
    """So many simulated devices, with random ops, speeds, links and latencies; and then the cpu device."""
    return _devices(random.Random(seed), as_count("random_devices", "count", count))


def graphs(min_nodes: int = 1, max_nodes: int = 12, *, placeholders: bool = True) -> Any:
    """A hypothesis strategy for graphs like `random_graph`'s. A failing one shrinks."""
    strategies = _strategies()
    parts = strategies.randoms(), strategies.integers(min_nodes, max_nodes), strategies.just(placeholders)
    return strategies.builds(_graph, *parts)


def device_lists(min_count: int = 1, max_count: int = 3) -> Any:
    """A hypothesis strategy for lists like `random_devices`'s."""
    strategies = _strategies()
    return strategies.builds(_devices, strategies.randoms(), strategies.integers(min_count, max_count))


def _strategies() -> Any:
    try:
        from hypothesis import strategies
    except ImportError:
        raise NotFoundError("the strategies need hypothesis: pip install hypothesis") from None
    return strategies


def _graph(chance: random.Random, nodes: int, placeholders: bool) -> gg.Graph:
    as_flag("random_graph", "placeholders", placeholders)
    rows = chance.choice([4, 32, 128, 512])
    inputs = [gg.input(name, (rows, _WIDTH)) for name in "xy"]
    values, made = inputs[:], set()
    while len(values) < len(inputs) + nodes:
        op, picks = chance.choice(_OPS), [max(chance.randrange(len(values)) for _ in "12") for _ in "ab"]
        picks = picks if op in ("add", "multiply") else picks[:1]
        if op == "linear" or (op, *picks) in made:  # an equal node would be merged
            values.append(gg.linear(values[picks[0]], _weights(len(values), placeholders)))
        else:
            made.add((op, *picks))
            values.append(getattr(gg, op)(*(values[pick] for pick in picks)))
    read = {x for node in values for x in node.inputs}
    return gg.Graph([node for node in values[len(inputs) :] if node not in read], inputs=inputs)


def _weights(seed: int, is_placeholder: bool) -> gg.Tensor:
    if is_placeholder:
        return gg.placeholder((_WIDTH, _WIDTH))
    return gg.constant(np.random.default_rng(seed).standard_normal((_WIDTH, _WIDTH), np.float32) / _WIDTH**0.5)


def _devices(chance: random.Random, count: int) -> list[gg.Device]:
    devices: list[gg.Device] = []
    for number in range(count):
        device = SimulatedDevice(
            f"sim{number}",
            ops={op for op in sorted(set(_OPS)) if chance.random() < 0.8},
            speed=chance.uniform(1.5, 9),
            bandwidth=10 ** chance.uniform(9.7, 11),
            latency=chance.choice([0, 10 ** chance.uniform(-6, -4.3)]),
        )
        device.priority = round(10 * device.speed)  # as a user would order them
        devices.append(device)
    return [*devices, gg.device("cpu")]
