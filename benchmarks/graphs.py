"""Compares small graphs with NumPy.

env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE python -m benchmarks.graphs
"""

from __future__ import annotations

import argparse
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import threadpoolctl

import ggjit as gg
from benchmarks.method import compare, print_headings, timed
from ggjit.backends.cpu import limits

random = np.random.default_rng(0)


class Work(NamedTuple):
    name: str
    function: Callable[..., Any]
    """Of a namespace, `np` or `gg`, and the inputs."""
    inputs: dict[str, np.ndarray]
    flops: int = 0
    bytes: int = 0


def normal(*shape: int) -> np.ndarray:
    return random.standard_normal(shape, np.float32)


def works() -> Iterator[Work]:
    for size in (256, 512, 1024, 2048):
        w = normal(size, size)
        yield Work(f"matmul {size}", lambda xp, x, w=w: x @ w, {"x": normal(size, size)}, flops=2 * size**3)

    def chain(xp: Any, x: Any, y: Any) -> Any:
        return xp.sum(xp.sqrt(xp.abs(x * y + 0.5)) * xp.maximum(x - y, 0) + x)

    count = 4_000_000
    yield Work("8 elementwise ops and a sum", chain, {"x": normal(count), "y": normal(count)}, bytes=8 * count)

    parameters = [(normal(48, 48) / 7, normal(48)) for _ in range(40)]

    def layers(xp: Any, x: Any) -> Any:
        for w, b in parameters:
            x = xp.tanh(x @ w + b)
        return x

    yield Work("40 small layers", layers, {"x": normal(1, 48)})


def report(work: Work, threads: int, machine: limits.PeakRates) -> str:
    tensors = {name: gg.input(name, array.shape) for name, array in work.inputs.items()}
    plan = gg.compile(work.function(gg, **tensors), devices=["cpu"], threads=threads)
    got, want = plan(**work.inputs), work.function(np, **work.inputs)
    assert np.sum((got - want) ** 2, dtype=float) <= 1e-10 * np.sum(want**2, dtype=float), "the results differ"

    result = compare(timed(lambda: plan(**work.inputs)), timed(lambda: work.function(np, **work.inputs)))
    share = ""
    if work.flops:
        share = f"{work.flops / 1e9 / result.ours / machine.gflops:.0%} of the FMA rate"
    elif work.bytes:
        share = f"{work.bytes / 1e9 / result.ours / machine.read_gbs:.0%} of the read bandwidth"
    return f"| {work.name} | {result} | {result.ours * 1e6:,.0f} µs | {result.peer * 1e6:,.0f} µs | {share} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--only", default="", help="run the rows whose names contain this")
    options = parser.parse_args()
    machine = limits.measure(options.threads)
    with threadpoolctl.threadpool_limits(options.threads):
        blas = [(pool["internal_api"], pool.get("architecture")) for pool in threadpoolctl.threadpool_info()]
        print(f"{machine}; NumPy {np.__version__} on {blas}")
        print_headings("Work", "Ratio (range)", "ggjit", "NumPy", "Our share")
        for work in works():
            if options.only in work.name:
                print(report(work, options.threads, machine))


if __name__ == "__main__":
    main()
