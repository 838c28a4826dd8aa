"""Runs every CPU kernel that applies to a node, on each ISA, and reports its error and its speed."""

from __future__ import annotations

import statistics
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ggjit.backends.cpu.device import CpuDevice
from ggjit.backends.cpu.limits import Gauge, PeakRates
from ggjit.backends.cpu.machine import thread_count
from ggjit.backends.split import Split
from ggjit.buffers.host import HostBuffer, HostBufferType, allocate
from ggjit.discovery import load_plugins
from ggjit.errors import ArgumentError, Error, ShapeError, as_flag, require_type
from ggjit.graph.arrays import convert
from ggjit.graph.cases import Data
from ggjit.graph.dims import Dim, checked_sizes, data_dims_in, resolve
from ggjit.graph.dtypes import Array
from ggjit.graph.graph import Graph, all_results
from ggjit.graph.patterns import Uses
from ggjit.graph.tensor import Tensor
from ggjit.kernels.cpu.custom_isas import find_isa
from ggjit.kernels.cpu.emulation import emulated
from ggjit.kernels.cpu.isa import Isa, all_isas
from ggjit.kernels.cpu.launch import Target
from ggjit.kernels.cpu.users.launches import GeneratedLaunch
from ggjit.kernels.registry import Kernel, Match, add_kernel, candidates
from ggjit.reports.wording import printable, table, time_text
from ggjit.testing import conformance
from ggjit.testing.oracle import error, values_in

_SECONDS_A_KERNEL = 0.1


@dataclass(frozen=True)
class KernelResult:
    """True if the kernel passed."""

    kernel: str
    isa: str
    emulated: bool
    error: float | None = None
    seconds: float | None = None
    share: float | None = None
    limit: str = ""
    """The machine's limit of which it reached that share."""
    reason: str = ""
    """Why it failed."""

    def __bool__(self) -> bool:
        return not self.reason


class KernelResults(tuple[KernelResult, ...]):
    """True if some kernel ran and none failed. It prints as a table."""

    def __bool__(self) -> bool:
        return len(self) > 0 and all(self)

    def __repr__(self) -> str:
        rows = [["kernel", "ISA", "result", "error", "time", "share of the machine's limit"]]
        for each in self:
            speed = [time_text(each.seconds), f"{each.share:.0%} of the {each.limit}"] if each.seconds else ["", ""]
            speed[1] = speed[1] or "this CPU lacks the ISA: ran the portable definitions" * each.emulated
            measured = "" if each.error is None else f"{each.error:.1e}"
            rows.append([each.kernel, each.isa, "ok" if each else "FAILED", measured, *speed])
        failures = [f"{each.kernel} on {each.isa}: {each.reason}" for each in self if not each]
        lines = [*table(rows, right=(3, 4)), *(printable(line) for each in failures for line in each.splitlines())]
        return "\n".join(lines) if len(self) else "no cpu kernel applies"


def check_kernels(
    node: Tensor,
    inputs: Mapping[str, Any] | None = None,
    *,
    isas: str | Sequence[str] | None = None,
    threads: int | None = None,
    precision: str = "default",
    timed: bool = True,
) -> KernelResults:
    """Compares each CPU kernel for a node with NumPy, and times it. Use it as `assert check_kernels(node)`.

    Inputs that are not given are random, and their Dims are at their bounds. By default, every kernel runs on each ISA
    that this CPU has, and users' generators also on those that it lacks. With `isas`, every kernel runs on those.
    """
    require_type("check_kernels", "node", node, Tensor, "a node of a graph, such as gg.relu(x)")
    require_type("check_kernels", "inputs", inputs, Mapping | None, "a dict of arrays")
    require_type("check_kernels", "isas", isas, Sequence | None, "the names of ISAs")
    if precision not in ("default", "exact"):
        raise ArgumentError(f"check_kernels: precision must be 'default' or 'exact', not {precision!r}")
    load_plugins()
    names = [*all_isas()][::-1] if isas is None else [isas] if isinstance(isas, str) else isas
    chosen = sorted((find_isa(name)() for name in names), key=lambda isa: bool(isa.obstacle()))
    bench = _Bench(node.first, inputs or {}, thread_count(threads), precision, as_flag("check_kernels", "timed", timed))
    results = [result for isa in chosen for result in bench.on(isa, bool(isas) or not isa.obstacle())]
    return KernelResults(map(bench.with_share, results))


def _leaves(graph: Graph, inputs: Mapping[str, Any]) -> tuple[dict[Tensor, Array], dict[str, int]]:
    """The values of the inputs and the states, and the sizes of the Dims."""
    if unknown := [name for name in inputs if name not in graph.inputs]:
        raise ArgumentError(f"check_kernels: there is no input {unknown[0]!r}; the inputs are {list(graph.inputs)}")
    given = {name: convert(name, array, graph.inputs[name].dtype) for name, array in inputs.items()}
    sizes = {dim.name: dim.max for dim in graph.dims}
    for name, array in given.items():
        axes = zip(graph.inputs[name].shape, array.shape, strict=False)
        sizes.update((size.name, live) for size, live in axes if isinstance(size, Dim))
    checked_sizes(graph.dims, sizes)
    random, leaves = np.random.default_rng(0), {}
    most = 2 if any(node.definition.indices for node in graph.nodes) else 100  # so that indices are in range
    for leaf in (node for node in graph.nodes if node.op in ("input", "state")):
        shape, ends = resolve(leaf.shape, sizes), {"bool": (0, 2), "int": (0, most)}.get(leaf.dtype.kind, (-3, 3))
        drawn = conformance.draw(Data(shape, leaf.dtype.name, *ends), shape, random)
        leaves[leaf] = given.get(leaf.attrs.get("name", ""), drawn)
        if leaves[leaf].shape != shape:
            raise ShapeError(f"check_kernels: {leaf} is given an array of shape {leaves[leaf].shape}")
    return leaves, sizes


class _HugePages(HostBufferType):
    """As NumPy's large arrays have, and so a plan's inputs and weights."""

    def alloc_buffer(self, size: int) -> HostBuffer:
        return HostBuffer(self, allocate(size, self.alignment, huge_pages=True))


class _Bench:
    def __init__(self, node: Tensor, inputs: Mapping[str, Any], threads: int, precision: str, timed: bool) -> None:
        graph = Graph(node.results)
        if node.is_leaf or node.is_view or data_dims_in(graph.dims):
            raise ArgumentError(f"check_kernels: {node} is a leaf or a view, or needs a size that depends on data")
        self._node, self._uses, self._threads, self._precision = (
            node,
            Uses(graph.nodes, node.results),
            threads,
            precision,
        )
        leaves, self._sizes = _leaves(graph, inputs)
        self._values = values_in(graph, leaves, self._sizes)
        self._gauge = Gauge(threads) if timed else None
        self._peaks: list[PeakRates] = []
        self._work: dict[KernelResult, tuple[Sequence[Tensor], bool]] = {}
        self._done: set[tuple[Kernel, str]] = set()

    def on(self, isa: Isa, with_all_kernels: bool) -> Iterator[KernelResult]:
        """A generator that names an ISA is listed once, under that one, though it serves those that extend it too."""
        device = CpuDevice(emulated(isa) if isa.obstacle() else isa)
        device.buffer_type = _HugePages()
        target = Target(device.isa, exact=self._precision == "exact", device=device)
        for kernel, match, verdict in list(candidates(self._node, "cpu", target, self._uses)):
            own = kernel.isa_for(match) if verdict and kernel.isa_for else None
            used = own or device.isa
            if verdict and (own or with_all_kernels) and (kernel, used.name) not in self._done:
                self._done.add((kernel, used.name))
                result = KernelResult(kernel.name, used.name, used.is_emulated)
                try:
                    yield self._tried(kernel, match, result)
                except (Error, conformance.NonconformanceError) as failure:
                    yield replace(result, reason=str(failure))

    def _tried(self, kernel: Kernel, match: Match, result: KernelResult) -> KernelResult:
        device, sizes = match.target.device, self._sizes
        split = Split(device, all_results(match.nodes), self._node.results)
        backend = device.init_backend(precision=self._precision, threads=self._threads)
        with add_kernel(replace(kernel, priority=sys.maxsize, requires=lambda target: target.device is device)):
            backend.graph_optimize(split)
        for launch in split.steps[-1].work if result.emulated else ():
            if isinstance(launch, GeneratedLaunch):
                launch.compile_for(find_isa(result.isa)())
        memory = conformance.GuardedMemory(split)
        operands = {
            x.home: self._values[x.base] for node in match.nodes for x in node.inputs if x not in {*match.nodes}
        }
        memory.fill(operands, sizes)
        program = backend.graph_plan_create(split, memory.bindings)
        backend.graph_plan_update(program, sizes)
        backend.graph_plan_compute(program)
        memory.check(operands, sizes)

        rounds = not kernel.check(replace(match, target=replace(match.target, exact=True)))
        precision = self._precision if kernel.is_builtin else "exact"
        bound = conformance.ROUNDED if rounds else conformance.error_bound(match.nodes, self._node, operands, precision)
        measured = max(error(memory.bindings.get(x, sizes), self._values[x]) for x in self._node.results)
        if not measured <= bound:
            hint = "" if np.isfinite(measured) else ", as when an element is not written"
            return replace(result, error=measured, reason=f"the error is {measured:.3g}, above {bound}{hint}")
        if self._gauge is None or result.emulated:
            return replace(result, error=measured)
        result = replace(result, error=measured, seconds=_median_seconds(lambda: backend.graph_plan_compute(program)))
        self._work[result] = match.nodes, rounds or precision == "default"
        self._peaks.append(self._gauge.read())
        return result

    def with_share(self, result: KernelResult) -> KernelResult:
        """All the results share the medians of the machine's limits, so that they can be compared."""
        if result.seconds is None:
            return result
        nodes, rounds = self._work[result]
        limit, least = PeakRates.median(self._peaks).binding_limit(nodes, self._sizes, rounds)
        return replace(result, share=least / result.seconds, limit=limit)


def _median_seconds(work: Callable[[], None]) -> float:
    times: list[float] = []
    end = time.perf_counter() + _SECONDS_A_KERNEL
    while (start := time.perf_counter()) < end or len(times) < 3:
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)
