"""Checks the CUDA backend on a real GPU, and then times its kernels. It downloads nothing.

    python -m benchmarks.nvidia [--device cuda:0]

It fails if a conformance case does, or if cuBLAS or PyTorch for CUDA is missing.
"""

from __future__ import annotations

import argparse
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

import ggjit as gg
from benchmarks.method import Comparison, compare, print_headings, print_row, timed
from ggjit.backends.split import Split
from ggjit.buffers.bindings import Slot
from ggjit.graph.dtypes import as_dtype
from ggjit.testing.blocks import random_weights
from ggjit.testing.oracle import error

Side = Callable[[], float]


class Sizes(NamedTuple):
    width: int = 8192
    matrices: int = 16
    """Together far larger than any GPU's cache."""
    tokens: int = 2048
    heads: int = 32
    cached: int = 32_768
    repeats: int = 10
    """Of the work, for each wait."""
    pairs: int = 7


class Result(NamedTuple):
    work: str
    rate: str
    peer: str
    comparison: Comparison | None


class Resident:
    """A graph whose inputs and results stay on the device, so that only its kernels are timed."""

    def __init__(self, device: gg.Device, outputs: Sequence[gg.Tensor]) -> None:
        self.graph, self.backend, random = gg.Graph(outputs), device.init_backend(), np.random.default_rng(0)
        split = Split(device, self.graph.nodes, self.graph.results)
        self.backend.graph_optimize(split)
        self.kernels = {step.kernel for step in split.steps}
        tensors = [tensor for step in split.steps for tensor in (*step.inputs, *step.outputs)]
        self.bindings = gg.alloc_tensors(tensors, device.buffer_type)
        for node in self.graph.nodes:
            if node.op == "input":
                self.bindings.set(node, random.standard_normal(node.shape, np.float32))
        self._plan = self.backend.graph_plan_create(split, self.bindings)
        self.backend.graph_plan_update(self._plan, {})
        self.issue()
        self.backend.synchronize()

    def issue(self) -> None:
        self.backend.graph_plan_compute(self._plan)

    def require(self, got: np.ndarray, want: np.ndarray) -> None:
        if not (measured := error(got.astype(np.float32), want.astype(np.float32))) < 1e-4:
            sys.exit(f"{', '.join(self.kernels)} is wrong at this size: the error is {measured:.3g}")


class Bench:
    def __init__(self, device: gg.Device, sizes: Sizes) -> None:
        self.device, self.sizes, self._random = device, sizes, np.random.default_rng(1)

    def side(self, issue: Callable[[], object], wait: Callable[[], object]) -> Side:
        def work() -> None:
            for _ in range(self.sizes.repeats):
                issue()
            wait()

        return timed(work)

    def against(self, ours: Resident, peer: Side, amount: float) -> tuple[Comparison, float]:
        """Also our amount of work a second."""
        comparison = compare(self.side(ours.issue, ours.backend.synchronize), peer, self.sizes.pairs)
        return comparison, amount * self.sizes.repeats / comparison.ours

    def products(self, rows: int, dtype: str, count: int) -> Resident:
        shape, is_half = (self.sizes.width,) * 2, dtype == "float16"
        x = gg.input("x", (rows, shape[1]), dtype if is_half else "float32")
        matrices = [
            gg.input(f"w{number}", shape, dtype) if is_half else random_weights(shape, as_dtype(dtype), self._random)
            for number in range(count)
        ]
        ours = Resident(self.device, [gg.linear(x, matrix) for matrix in matrices])
        activations, weights, got = (ours.bindings.get(each) for each in (x, matrices[0], ours.graph.results[0]))
        ours.require(got[-8:], activations[-8:].astype(np.float32) @ weights.astype(np.float32).T)
        return ours

    def matvec(self, dtype: str) -> Result:
        """A copy's bandwidth counts what it reads and what it writes."""
        size = self.sizes.matrices * as_dtype(dtype).nbytes(self.sizes.width**2)
        ours, backend = self.products(1, dtype, self.sizes.matrices), self.device.init_backend()
        copied, ends = gg.input("copied", (size // 8,)), [self.device.buffer_type.alloc_buffer(size // 2) for _ in "ab"]
        copy = self.side(lambda: backend.cpy_tensor_async(copied, *map(Slot, ends), size // 2), backend.synchronize)
        comparison, rate = self.against(ours, copy, size)
        return Result(f"{dtype} matvec", f"{rate / 1e9:,.0f} GB/s", "a copy's bandwidth", comparison)

    def matmul(self, dtype: str) -> Result:
        rows, work = self.sizes.tokens, f"{dtype} matmul"
        peer = self.products(rows, "float16", 1)
        if peer.kernels != {"cublas"}:
            return Result(work, "", "cuBLAS, which was not found", None)
        theirs = self.side(peer.issue, peer.backend.synchronize)
        comparison, rate = self.against(self.products(rows, dtype, 1), theirs, 2 * rows * self.sizes.width**2)
        return Result(work, f"{rate / 1e12:,.1f} TOP/s", "cuBLAS in float16", comparison)

    def attention(self, work: str, queries: int, keys: int, place: str | None) -> Result:
        """`place` is PyTorch's name for the device."""
        if place is None:
            return Result(work, "", "PyTorch for CUDA, which was not found", None)
        import torch

        shapes = {"q": queries, "k": keys, "v": keys}
        operands = [gg.input(name, (1, self.sizes.heads, count, 128), "float16") for name, count in shapes.items()]
        ours = Resident(self.device, [gg.attention(*operands, causal=queries > 1)])
        theirs = [torch.from_numpy(ours.bindings.get(each)).to(place) for each in operands]

        def attend() -> torch.Tensor:
            return torch.nn.functional.scaled_dot_product_attention(*theirs, is_causal=queries > 1)

        ours.require(ours.bindings.get(ours.graph.results[0]), attend().cpu().numpy())
        peer = self.side(attend, lambda: torch.get_device_module(place).synchronize(place))
        pairs = queries * keys / (2 if queries > 1 else 1)
        comparison, rate = self.against(ours, peer, 4 * self.sizes.heads * 128 * pairs)
        return Result(work, f"{rate / 1e12:,.1f} TFLOP/s", "PyTorch in float16", comparison)

    def results(self, place: str | None) -> Iterator[Result]:
        yield from map(self.matvec, ("q4_0", "q8_0"))
        yield from map(self.matmul, ("q4_0", "q8_0"))
        yield self.attention("causal attention", self.sizes.tokens, self.sizes.tokens, place)
        yield self.attention("attention of one query", 1, self.sizes.cached, place)


def place_in_pytorch(device: gg.Device) -> str | None:
    try:
        import torch
    except ImportError:
        return None
    return device.name if torch.cuda.is_available() else None


def report(results: Iterator[Result]) -> bool:
    """Prints the table, and returns whether every row was measured."""
    print_headings("Work", "Rate", "Against", "Share of its speed")
    measured = []
    for each in results:
        measured.append(each.comparison is not None)
        print_row(*each[:3], each.comparison or "not measured")
    return all(measured)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", default="cuda:0")
    try:
        device = gg.device(parser.parse_args().device)
    except gg.Error as problem:
        sys.exit(str(problem))
    print(f"{device.name}: {device.description}", flush=True)
    print(conformance := gg.testing.check_device(device), flush=True)
    sys.exit(0 if conformance and report(Bench(device, Sizes()).results(place_in_pytorch(device))) else 1)


if __name__ == "__main__":
    main()
