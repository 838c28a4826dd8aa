"""Measures what this CPU can do at best, with kernels that do nothing else."""

from __future__ import annotations

import statistics
import timeit
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from ggjit.backends.costs import traffic
from ggjit.backends.cpu.device import CpuDevice
from ggjit.backends.cpu.machine import thread_count
from ggjit.backends.cpu.program import Program
from ggjit.backends.split import Step
from ggjit.buffers.bindings import Bindings, Slot
from ggjit.buffers.host import HOST, HostBuffer, allocate
from ggjit.graph.dims import Sizes, evaluate
from ggjit.graph.dtypes import INT32
from ggjit.graph.tensor import Tensor
from ggjit.graph.windows import CONVOLUTIONS
from ggjit.kernels.cpu.isa import select_isa
from ggjit.kernels.cpu.kernel import KernelBuilder
from ggjit.kernels.cpu.launch import Launch
from ggjit.kernels.cpu.memory import Lanes, View
from ggjit.kernels.jit.builder import Variable
from ggjit.kernels.jit.values import F32, I32
from ggjit.kernels.parts import WITH_WEIGHTS
from ggjit.kernels.temporary import temporary

_UNITS, _TURNS, _CHAINS = 512, 8192, 12
_WORDS = 1 << 18  # that a unit reads; 512 MiB in all, which is well past the last cache
_GIGABYTES = 4 * _UNITS * _WORDS / 1e9
_RATES = "gflops", "int8_gops", "read_gbs"


@dataclass(frozen=True)
class PeakRates:
    cpu: str
    threads: int
    gflops: float
    int8_gops: float
    """The ISA's fastest integer product with its accumulation, and no scaling."""
    read_gbs: float

    def __str__(self) -> str:
        rates = f"{self.gflops:,.0f} GFLOP/s, {self.int8_gops:,.0f} int8 GOP/s, reads {self.read_gbs:.1f} GB/s"
        return f"{self.cpu}, {self.threads} threads: {rates}"

    @staticmethod
    def median(readings: Sequence[PeakRates]) -> PeakRates:
        rates = (statistics.median(getattr(each, name) for each in readings) for name in _RATES)
        return PeakRates(readings[0].cpu, readings[0].threads, *rates)

    def share(self, steps: Iterable[Step], sizes: Sizes, seconds: float) -> str:
        """How near a call's matrix products came to the limit that binds them, if it took so long."""
        least = dict.fromkeys(("read bandwidth", "int8 rate", "float32 rate"), 0.0)
        for node in (node for step in steps for node in step.nodes if node.op in WITH_WEIGHTS):
            weights, gigaops = node.inputs[1], evaluate(node.definition.flops(node), sizes) / 1e9
            least["read bandwidth"] += traffic([node], [], sizes)[weights.base] / 1e9 / self.read_gbs
            if weights.dtype.is_quantized:
                least["int8 rate"] += gigaops / self.int8_gops
            else:
                least["float32 rate"] += gigaops / self.gflops
        limit = max(least, key=least.__getitem__)
        return f"{least[limit] / seconds:.0%} of the {limit}"

    def binding_limit(self, nodes: Sequence[Tensor], sizes: Sizes, rounds: bool) -> tuple[str, float]:
        """The limit that binds one kernel for these nodes, and the least seconds that it allows.

        Only the flops of products and attention count, as those of other ops are rough.
        """
        heavy = [node for node in nodes if node.op in (*WITH_WEIGHTS, *CONVOLUTIONS, "attention")]
        gigaops = sum(evaluate(node.flops, sizes) for node in heavy) / 1e9
        in_int8 = rounds and any(node.inputs[1].dtype.is_quantized for node in heavy)
        arithmetic = ("int8 rate", gigaops / self.int8_gops) if in_int8 else ("float32 rate", gigaops / self.gflops)
        moved = sum(traffic(nodes, nodes[-1].results, sizes).values())
        return max(("read bandwidth", moved / 1e9 / self.read_gbs), arithmetic, key=lambda limit: limit[1])


def multiply_floats(k: KernelBuilder, out: View, data: View) -> None:
    for (unit,) in k.parallel(_UNITS, flops=_TURNS * _CHAINS):
        factor = data[0, Lanes(0, k.lanes)].bitcast(F32)
        chains = [Variable(factor + start) for start in range(_CHAINS)]
        for _ in k.range(_TURNS):
            for chain in chains:
                chain.value = factor.fma(factor, chain.value)
        for number, chain in enumerate(chains):
            out[unit, number] = chain.value.total().bitcast(I32)


def multiply_bytes(k: KernelBuilder, out: View, data: View) -> None:
    dot = k.isa.dot(4)
    for (unit,) in k.parallel(_UNITS, flops=_TURNS * _CHAINS):
        codes = data[0, Lanes(0, k.lanes)]
        chains = [Variable(dot.step(k.isa, None, codes + start, codes)) for start in range(_CHAINS)]
        for _ in k.range(_TURNS):
            for chain in chains:  # each product takes its own chain as an operand, so that none is shared
                chain.value = dot.step(k.isa, chain.value, chain.value.bitcast(I32)[: k.lanes], codes)
        for number, chain in enumerate(chains):
            out[unit, number] = dot.widen(k.isa, chain.value).total()


def read_memory(k: KernelBuilder, out: View, data: View, streams: int) -> None:
    length = _WORDS // streams
    for (unit,) in k.parallel(_UNITS, bytes=4 * _WORDS):
        total = k.variable(I32, 0, 16)
        for lanes in k.vector_range(length, 16):
            for start in range(0, _WORDS, length):
                total.value += data[unit, lanes + start]
        out[unit, 0] = total.value.total()


class Gauge:
    """Holds the kernels and their memory, so that a reading is quick enough to take in turns with other work."""

    def __init__(self, threads: int | None = None) -> None:
        self._cpu, self._threads = CpuDevice(select_isa()), thread_count(threads)
        out, data = self._tensors = temporary((_UNITS, _CHAINS), INT32), temporary((_UNITS, _WORDS), INT32)
        memory = {x: Slot(HostBuffer(HOST, allocate(x.max_bytes, huge_pages=True))) for x in (out, data)}
        self._bindings = Bindings(memory)
        self._bindings[data].buffer.clear(0x3C)  # pages that were never written would all be one page
        self._floats, self._bytes = self._program(multiply_floats), self._program(multiply_bytes)
        self._readers = [self._program(read_memory, streams) for streams in (1, 2, 4)]

    def _program(self, generator: Callable[..., None], *arguments: int) -> Program:
        out, data = self._tensors
        step = Step((out,), self._cpu, "limit", "", (data,), (out,), work=[Launch(generator, out, data, *arguments)])
        program = Program([step], self._bindings, self._cpu.isa, self._threads)
        program.resize({})
        return program

    def read_once(self) -> list[float]:
        """The GB/s of one pass over memory, for each number of streams."""
        return [_GIGABYTES / timeit.timeit(reader.run, number=1) for reader in self._readers]

    def read(self) -> PeakRates:
        """Each rate is a median, as the rates that it is compared with are. Reads use their best number of streams."""
        isa = self._cpu.isa
        gigaops = 2 * isa.lanes * _UNITS * _TURNS * _CHAINS / 1e9
        return PeakRates(
            self._cpu.description,
            self._threads,
            gigaops / _seconds(self._floats),
            gigaops * (32 // isa.dot(4).steps(32)) / _seconds(self._bytes),
            _GIGABYTES / min(map(_seconds, self._readers)),
        )


def _seconds(program: Program) -> float:
    return statistics.median(timeit.repeat(program.run, repeat=7, number=1))


def measure(threads: int | None = None) -> PeakRates:
    return Gauge(threads).read()
