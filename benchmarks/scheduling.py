"""Measures the scheduler: its placements against the optimum and a policy of priorities, its time, and overlap.

python -m benchmarks.scheduling [placement] [growth] [pipeline] [blas]
"""

from __future__ import annotations

import argparse
import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import ggjit as gg
from benchmarks.method import compare, timed
from ggjit.backends.cpu.machine import processor_name
from ggjit.testing import SimulatedDevice
from tests.small_placements import SmallProblem


def placement(problems: int = 300) -> None:
    rows: dict[str, list[Any]] = {"Exhaustive search": [], "ggjit": [], "Priority only": []}
    for seed in range(problems):
        problem = SmallProblem(seed)
        outcomes = problem.optimum(), problem.scheduled()[1], problem.by_priority()
        for row, outcome in zip(rows.values(), outcomes, strict=True):
            row.append(outcome._replace(seconds=outcome.seconds / outcomes[0].seconds))
    print("| Policy | Within 5% of the optimum | Mean cost | Worst cost | Mean copies | Mean splits |")
    print("|---|---|---|---|---|---|")
    for name, row in rows.items():
        costs, copies, splits = np.transpose(row)
        figures = f"{costs.mean():.3f}× | {costs.max():.2f}× | {copies.mean():.1f} | {splits.mean():.1f}"
        print(f"| {name} | {np.mean(costs <= 1.05):.1%} | {figures} |")


def residual_layers(nodes: int) -> gg.Tensor:
    x = gg.input("x", (64, 64))
    weights = gg.constant(np.eye(64), "float32")
    for _ in range(nodes // 4):
        x = x + gg.tanh(gg.linear(gg.softmax(x), weights))
    return x


def growth() -> None:
    def pair() -> list[gg.Device]:
        supported = {"a": {"linear", "add", "tanh"}, "b": {"softmax", "add", "tanh"}}
        return [SimulatedDevice(name, ops, bandwidth=1e11) for name, ops in supported.items()]

    def compiling(nodes: int, devices: Callable[[], Any]) -> Callable[[], float]:
        def side() -> float:
            graph, start = gg.Graph(residual_layers(nodes)), time.process_time()
            plan = gg.compile(graph, devices=devices())
            splits[nodes] = len(plan.splits)
            return time.process_time() - start

        return side

    splits: dict[int, int] = {}
    print("| Devices | 5,000 nodes | 50,000 nodes | Ratio | Splits |\n|---|---|---|---|---|")
    for name, devices in [("The default", lambda: None), ("Two simulated", pair)]:
        result = compare(compiling(5_000, devices), compiling(50_000, devices), pairs=3)
        print(f"| {name} | {result.ours:.2f} s | {result.peer:.1f} s | {result} | {splits[50_000]:,} |")


def pipeline(calls: int = 8) -> None:
    devices = [SimulatedDevice(name, delay=lambda: 0.005, latency=0.005) for name in "ab"]
    plan = gg.compile(residual_layers(32), devices=devices, balance=True)
    inputs = {"x": np.ones((64, 64), np.float32)}
    result = compare(
        timed(lambda: [future.result() for future in [plan.submit(inputs) for _ in range(calls)]]),
        timed(lambda: [plan(**inputs) for _ in range(calls)]),
    )
    print(f"{calls} submitted calls over two simulated devices: {result} as fast as one after another")


def blas(size: int = 1024) -> None:
    random = np.random.default_rng(0)
    w, inputs = gg.constant(random.standard_normal((size, size), np.float32)), {"x": np.ones((size, size), np.float32)}

    def product(device: str) -> gg.Tensor:
        with gg.on(device):
            return gg.input("x", (size, size)) @ w

    cpu, library = (gg.compile(product(device)) for device in ("cpu", "blas"))
    result = compare(timed(lambda: cpu(**inputs)), timed(lambda: library(**inputs)))
    print(f"A product of {size}³ on cpu: {result} as fast as on blas")

    def cpu_after(first: Callable[[], object]) -> Callable[[], float]:
        def once() -> float:
            first()
            start = time.perf_counter()
            cpu(**inputs)
            return time.perf_counter() - start

        return lambda: statistics.median(once() for _ in range(15))

    alone = cpu_after(lambda: cpu(**inputs))
    for name, first in [("blas", lambda: library(**inputs)), ("NumPy's own call", lambda: inputs["x"] @ inputs["x"])]:
        print(f"cpu straight after {name}: {compare(cpu_after(first), alone)} of its speed alone")


def main() -> None:
    parts = {part.__name__: part for part in (placement, growth, pipeline, blas)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="part", help=f"of {', '.join(parts)}; by default all")
    names = parser.parse_args().parts or parts
    if unknown := set(names) - set(parts):
        parser.error(f"there is no part {unknown.pop()!r}")
    print(processor_name())
    for name in names:
        print()
        parts[name]()


if __name__ == "__main__":
    main()
