"""The device that another rank serves. Each question is passed on to that rank."""

from __future__ import annotations

import statistics
import time
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ggjit.backends.backend import Backend
from ggjit.backends.device import Device
from ggjit.backends.mpi import graphs, messages
from ggjit.backends.mpi.backend import RemoteBackend
from ggjit.backends.mpi.cluster import Cluster, RemoteJob
from ggjit.backends.mpi.memory import Ledger, RemoteMemory
from ggjit.backends.split import Step
from ggjit.buffers.buffer import BufferType
from ggjit.errors import GraphError
from ggjit.graph.dims import Sizes
from ggjit.graph.op import CUSTOM_OPS, CustomName
from ggjit.graph.tensor import Tensor
from ggjit.kernels.registry import YES, Support, no

_PROBE_BYTES = 2 << 20
_REMEMBERED_VERDICTS = 4096


class RemoteDevice(Device):
    priority = -20  # of equals, one on this machine
    asynchronous = True
    buffer_type: RemoteMemory

    def __init__(self, cluster: Cluster, rank: int, served: messages.DeviceDescription, own_threads: int, shares: int):
        """`shares` ranks draw on the memory that it describes."""
        self.cluster, self.rank, self.served = cluster, rank, served
        self.name, self.type, self.label = f"mpi:{rank}", served.type, f"rank {rank} on {served.machine}"
        self.description = f"{served.name} on {served.machine}: {served.description}"
        self.memory, self.ledger = served.memory // shares, Ledger(self.label, served.free_memory // shares)
        self.speed = served.speed * served.threads / own_threads
        self.buffer_type = RemoteMemory(self, 0, self.name)
        self._memories = {0: self.buffer_type}
        self._custom_ops = set(CUSTOM_OPS)
        self._verdicts: dict[str, Support] = {}
        self.latency = statistics.median(self._ping(0) for _ in range(9))
        seconds = min(self._ping(_PROBE_BYTES) for _ in range(3))
        self.bandwidth = _PROBE_BYTES / max(seconds - self.latency, seconds / 2)

    def _ping(self, size: int) -> float:
        task, start = messages.Ping(messages.Payload.of(np.ones(size, np.uint8))), time.perf_counter()
        self.run(task).wait()
        return time.perf_counter() - start

    def run(self, task: messages.RemoteTask, *uses: RemoteJob, after: Iterable[RemoteJob] = ()) -> RemoteJob:
        return self.cluster.run(self.rank, task, *uses, after=after)

    def load(self, nodes: Sequence[Tensor], **options: bool) -> tuple[RemoteJob, dict[Tensor, int]]:
        """Sends some nodes, and gives the numbers by which the rank knows them and their operands."""
        writer = graphs.Writer(nodes, **options)
        return self.run(writer.message), writer.numbers

    def memory_for(self, packing: messages.Packing) -> RemoteMemory:
        memory = RemoteMemory(self, packing.memory, f"{self.name} {packing.memory_name}")
        return self._memories.setdefault(packing.memory, memory)

    @property
    def free_memory(self) -> int:
        return self.ledger.free

    def supports_op(self, node: Tensor) -> Support:
        """A model's layers are alike, so most answers are remembered ones."""
        if node.is_leaf or node.is_view:
            return YES
        if isinstance(node.op, CustomName) and node.op.address not in self._custom_ops:
            return no(f"{node.op} was defined after start_mpi, so the other ranks do not have it")
        try:
            message = graphs.Writer([node], names=False).message
            if (verdict := self._verdicts.get(likeness := message.nodes)) is not None:
                return verdict
            job = self.run(messages.Supports(), self.run(message))
            if isinstance(job.wait(), messages.ValuesWanted):
                return _verdict(self.run(messages.Supports(), self.load([node], values=True)[0]))
        except GraphError as error:
            return no(str(error))
        if len(self._verdicts) >= _REMEMBERED_VERDICTS:
            self._verdicts.clear()
        return self._verdicts.setdefault(likeness, _verdict(job))

    def supports_buffer_type(self, buffer_type: BufferType) -> bool:
        return isinstance(buffer_type, RemoteMemory) and buffer_type.device is self

    def offload_op(self, node: Tensor, sizes: Sizes) -> bool:
        """A rank never takes weights in each call, so that they cross the network only once."""
        return False

    def generated_code_for_step(self, step: Step, language: str) -> str:
        graph, number = step.work
        return self.run(messages.ShowCode(number, graphs.as_text(str(language))), graph.job).answer(str)

    def init_backend(self, **params: Any) -> Backend:
        job = self.run(messages.Open(graphs.write_params(params)))
        job.wait()
        return RemoteBackend(self, job)


def _verdict(job: RemoteJob) -> Support:
    refusal = job.answer(messages.Verdict).refusal
    return YES if refusal is None else no(refusal)
