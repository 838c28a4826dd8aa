"""`scan` and `while_loop` against `jax.jit`, on two threads, and the time to compile a scan against its length.

python -m benchmarks.loops
"""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

import ggjit as gg
from benchmarks.method import compare, print_headings, print_row, timed
from benchmarks.plain_numpy import difference

THREADS = 2


def recurrence(xp: ModuleType, flow: ModuleType) -> Callable[..., Any]:
    def run(w: Any, xs: Any) -> Any:
        return flow.scan(lambda h, x: (h := xp.tanh(h @ w + x), h), xp.zeros_like(xs[0]), xs)[1]

    return run


def its_gradient(xp: ModuleType, flow: ModuleType) -> Callable[..., Any]:
    grad = gg.grad if flow is gg else sys.modules["jax"].grad
    return grad(lambda w, xs: xp.sum(recurrence(xp, flow)(w, xs) ** 2))


def collatz(xp: ModuleType, flow: ModuleType) -> Callable[..., Any]:
    """The steps that all the numbers up to `last` take, in one loop."""

    def turn(carry: Any) -> Any:
        start, n, steps = carry
        following = xp.where(n & 1, 3 * n + 1, n >> 1)
        return start + (n == 1), xp.where(n == 1, start + 1, following), steps + 1

    return lambda last: flow.while_loop(lambda carry: carry[0] <= last, turn, (last * 0 + 1, last * 0 + 1, last * 0))[2]


def logistic_map(xp: ModuleType, flow: ModuleType) -> Callable[..., Any]:
    def run(x: Any, turns: Any) -> Any:
        return flow.while_loop(lambda c: c[1] > 0, lambda c: (3.2 * c[0] * (1 - c[0]), c[1] - 1), (x, turns))[0]

    return run


def sequence(length: int, batch: tuple[int, ...], width: int) -> list[Any]:
    random = np.random.default_rng(0)
    w = random.standard_normal((width, width), np.float32) * 0.5 * width**-0.5
    return [w, random.standard_normal((length, *batch, width), np.float32)]


PROGRAMS = {
    "scan, 1,000 steps of 16": (recurrence, sequence(1000, (), 16)),
    "scan, 1,000 steps of 64": (recurrence, sequence(1000, (), 64)),
    "scan, 1,000 steps of 8 × 64": (recurrence, sequence(1000, (8,), 64)),
    "gradient of the scan of 64": (its_gradient, sequence(1000, (), 64)),
    "while_loop, 850,000 integer turns": (collatz, [np.array(10_000, np.int32)]),
    "while_loop, 1,000,000 float turns": (logistic_map, [np.array(0.3, np.float32), np.array(10**6, np.int32)]),
}


def race(name: str) -> None:
    import jax

    program, arrays = PROGRAMS[name]
    ours, theirs = gg.jit(program(np, gg), threads=THREADS), jax.jit(program(jax.numpy, jax.lax))
    placed = jax.device_put(arrays)
    if wrong := difference([ours(*arrays)], [theirs(*placed)]):
        raise SystemExit(f"{name}: {wrong}")
    found = compare(timed(lambda: ours(*arrays), 0.1), timed(lambda: theirs(*placed).block_until_ready(), 0.1), 5)
    print_row(name, f"{found.ours * 1e3:.3f}", f"{found.peer * 1e3:.3f}", found)


def compile_seconds(length: int) -> float:
    """In a new process, with an empty code cache."""
    with tempfile.TemporaryDirectory() as cache:
        command = [sys.executable, "-m", "benchmarks.loops", "--compile", str(length)]
        return float(subprocess.check_output(command, env=os.environ | {"GGJIT_CACHE_DIR": cache}))


def main() -> None:
    if sys.argv[1:2] == ["--compile"]:
        jitted, start = gg.jit(recurrence(np, gg), threads=THREADS), time.perf_counter()
        jitted.plan(np.zeros((64, 64), np.float32), np.zeros((int(sys.argv[2]), 64), np.float32))
        print(time.perf_counter() - start)
        return
    if hasattr(os, "sched_setaffinity"):  # XLA takes a thread for each core that it may use
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:THREADS])
    print_headings("program", "ggjit, ms", "jax.jit, ms", "speed")
    for name in PROGRAMS:
        race(name)
    print_headings("steps", "seconds to compile")
    for length in (10, 1000, 100_000):
        print_row(f"{length:,}", f"{compile_seconds(length):.2f}")


if __name__ == "__main__":
    main()
