"""Measures the scheduler: against the optimum and HEFT, its predictions, its own time, and overlap.

python -m benchmarks.scheduling [PART ...] [--task-graphs CHECKOUT]

The published task graphs are those of msr-fiddle/dnn-partitioning.
"""

from __future__ import annotations

import argparse
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import ggjit as gg
from benchmarks.method import compare, print_headings, print_row, timed
from benchmarks.task_graphs import fork_join, published, wide
from examples.own_policy import earliest_finish
from ggjit.backends.cpu.machine import processor_name
from ggjit.testing import SimulatedDevice, random_devices, random_graph


def placement(problems: int = 300) -> None:
    ratios: dict[str, list[float]] = {"default": [], "heft": [], "priority": []}
    for seed in range(problems):
        count = 1 + seed % 3
        graph, devices = random_graph(seed, {1: 10, 2: 8, 3: 7}[count]), random_devices(seed, count)
        best = gg.schedule(graph, devices=devices, policy="exhaustive").makespan
        for policy, row in ratios.items():
            row.append(gg.schedule(graph, devices=devices, policy=policy).makespan / best)
    print_headings("Policy", "Within 5% of the optimum", "Mean makespan", "Worst")
    for policy, row in ratios.items():
        print_row(policy, f"{np.mean(np.array(row) <= 1.05):.1%}", f"{np.mean(row):.3f}×", f"{max(row):.2f}×")


def unlike_devices(slowing: float = 1) -> list[gg.Device]:
    speeds = {"a": 4, "b": 3, "c": 2}
    link = {"bandwidth": 20e9 / slowing, "latency": 2e-6 * slowing}
    return [SimulatedDevice(name, speed=speed / slowing, **link) for name, speed in speeds.items()]


def heft(checkout: Path | None = None) -> None:
    problems = [(f"Fork-join, {n} branches", fork_join(n, gg.placeholder), unlike_devices()) for n in (3, 5, 8)]
    problems += [(f"Wide, {n} a level", wide(n, gg.placeholder), unlike_devices()) for n in (4, 12, 40)]
    ratios = []
    print_headings("Graph", "Nodes", "Makespan over HEFT's", "Over a plain list scheduler's")
    for name, graph, devices in [*problems, *(published(checkout) if checkout else ())]:
        ours, *others = (gg.schedule(graph, devices=devices, policy=x) for x in ("default", "heft", earliest_finish))
        ratios.append([ours.makespan / other.makespan for other in others])
        print_row(name, len(ours.steps), *(f"{ratio:.3f}" for ratio in ratios[-1]))
    print_row("Mean", "", *(f"{ratio:.3f}" for ratio in np.mean(ratios, axis=0)))


def prediction() -> None:
    def weights(shape: tuple[int, int]) -> gg.Tensor:
        return gg.constant(np.random.default_rng(0).standard_normal(shape, np.float32) / 16)

    print_headings("Graph", "Predicted, ms", "Measured, ms", "Over the prediction", "Over one device's time")
    for name, graph in [("Fork-join, 5 branches", fork_join(5, weights)), ("Wide, 6 a level", wide(6, weights))]:
        devices, inputs = unlike_devices(slowing=1000), {"x": np.ones(graph.inputs["x"].shape, np.float32)}
        plan, alone = gg.compile(graph, devices=devices), gg.schedule(graph, devices=devices[:1]).makespan
        seconds = timed(lambda plan=plan, inputs=inputs: plan(**inputs))()
        figures = plan.makespan * 1e3, seconds * 1e3, seconds / plan.makespan, seconds / alone
        print_row(name, *(f"{figure:.3g}" for figure in figures))


def residual_layers(nodes: int) -> gg.Tensor:
    x = gg.input("x", (64, 64))
    weights = gg.constant(np.eye(64), "float32")
    for _ in range(nodes // 4):
        x = x + gg.tanh(gg.linear(gg.softmax(x), weights))
    return x


def growth() -> None:
    def scheduling(make: Callable[[int], Any], nodes: int) -> float:
        devices = [SimulatedDevice(name, speed=speed, bandwidth=1e11) for speed, name in enumerate("abcd", 2)]
        graph, start = make(nodes), time.process_time()
        gg.schedule(graph, devices=devices)
        return time.process_time() - start

    print_headings("Graph, on four devices", "5,000 nodes, s", "50,000 nodes, s")
    for name, make in [("A chain", residual_layers), ("Wide", lambda n: wide(8, gg.placeholder, levels=n // 16))]:
        print_row(name, *(f"{scheduling(make, nodes):.1f}" for nodes in (5_000, 50_000)))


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
    parts = {part.__name__: part for part in (placement, heft, prediction, growth, pipeline, blas)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="part", help=f"of {', '.join(parts)}; by default all")
    parser.add_argument("--task-graphs", type=Path, metavar="CHECKOUT", help="for the part heft")
    options = parser.parse_args()
    names = options.parts or parts
    if unknown := set(names) - set(parts):
        parser.error(f"there is no part {unknown.pop()!r}")
    print(processor_name())
    for name in names:
        print()
        parts[name](*[options.task_graphs] * (name == "heft"))


if __name__ == "__main__":
    main()
