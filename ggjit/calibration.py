"""Measures this machine's rates. It times a small plan for each, and finds the rate at which the estimate agrees."""

from __future__ import annotations

import math
import statistics
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

import ggjit as gg
from ggjit.graph.dims import upper
from ggjit.graph.dtypes import as_dtype

_SECONDS_A_PROBE = 0.1
_MOST_CHANGE = 30  # of a rate, from the ISA's default


class _Probe(NamedTuple):
    rate: str
    output: gg.Tensor
    threads: int | None = None
    device: str = "cpu"


def _probes() -> Iterator[_Probe]:
    """The rates of reading come first, as the later probes' estimates depend on them."""
    from ggjit.backends.cpu.costs import OWN_CACHE, SHARED_CACHE, UNCACHED

    def product(rows: int, dtype: str) -> gg.Tensor:
        raw = np.full(as_dtype(dtype).nbytes(1024 * 1024), 0x21, np.uint8)  # a small, normal number in every dtype
        return gg.linear(gg.input("x", (rows, 1024)), gg.from_blocks(raw, dtype, (1024, 1024)))

    def streaming(touched: int) -> gg.Tensor:
        size = touched // 12
        return gg.input("a", (size,)) + gg.input("b", (size,))

    yield _Probe("own_cache", streaming(OWN_CACHE), threads=1)
    yield _Probe("shared_cache", streaming(SHARED_CACHE))
    yield _Probe("memory", streaming(UNCACHED), threads=1)
    yield _Probe("all_memory", streaming(UNCACHED))
    for rate, dtype in [("float", "float32"), ("half", "float16"), ("q8", "q8_0"), ("q4", "q4_0")]:
        yield _Probe(f"{rate}_products", product(192, dtype))
    yield _Probe("streamed_products", product(8, "q4_0"))
    yield _Probe("attention", gg.attention(*(gg.input(name, (16, 256, 64)) for name in "qkv")))
    x = gg.input("x", (1 << 17,))
    yield _Probe("loops", (gg.tanh(x) * x + gg.exp(x)) * (x - 1) + x * x)
    rows = gg.argsort(gg.input("x", (64, 2048)))
    yield _Probe("comparisons", rows)
    yield _Probe("library", rows, threads=1, device="blas")


def _measured(plan: gg.Plan) -> float:
    """The median time of a call."""
    random = np.random.default_rng(0)
    inputs = {name: random.random([*map(upper, x.shape)], np.float32) for name, x in plan.graph.inputs.items()}
    times: list[float] = []
    while len(times) < 5 or sum(times[1:]) < _SECONDS_A_PROBE:
        start = time.perf_counter()
        plan(**inputs)
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def calibrate() -> dict[str, float]:
    """Measures this machine in a few seconds, so that later plans have true estimates, and returns its rates.

    The rates are kept beside the code cache, where other processes find them. Run it while the machine is idle.
    """
    from ggjit.backends.cpu import rates as stored
    from ggjit.backends.cpu.costs import MachineModel
    from ggjit.backends.cpu.machine import thread_count
    from ggjit.kernels.cpu.isa import select_isa
    from ggjit.scheduler.estimates import Estimates

    rates = stored.default_rates(isa := select_isa())._replace(all_memory=math.inf)
    with gg.on(None):
        probes = list(_probes())
    for name, output, threads, device in probes:
        plan = gg.compile(output, devices=[device], threads=threads)
        seconds, model = _measured(plan), MachineModel(rates, thread_count(threads))
        default = getattr(stored.default_rates(isa), name)
        low, high = default / _MOST_CHANGE, default * _MOST_CHANGE
        while high > 1.01 * low:
            rates = rates._replace(**{name: (middle := math.sqrt(low * high))})
            estimates = Estimates({}, replace(model, rates=rates))
            low, high = (middle, high) if sum(map(estimates.step_seconds, plan.steps)) > seconds else (low, middle)
    stored.keep(isa, rates)
    return rates._asdict()
