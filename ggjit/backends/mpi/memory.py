"""Another rank's memory, as buffer types and buffers on rank 0."""

from __future__ import annotations

import weakref
from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ggjit.backends.mpi import graphs, messages
from ggjit.backends.mpi.cluster import RemoteJob
from ggjit.buffers.buffer import Buffer, BufferType
from ggjit.buffers.packed import PackedWeights
from ggjit.errors import OutOfMemoryError
from ggjit.graph.arrays import raw_bytes
from ggjit.graph.dims import key
from ggjit.graph.dtypes import Array
from ggjit.graph.layout import Layout
from ggjit.graph.leaves import Constant, Source
from ggjit.graph.node import TensorType
from ggjit.graph.tensor import Tensor
from ggjit.locks import Lock

if TYPE_CHECKING:
    from ggjit.backends.mpi.device import RemoteDevice

_REMEMBERED_TENSORS = 4096


class RemoteTensor(NamedTuple):
    """What stands for a tensor on the other rank, whose buffers may lay tensors out in their own way."""

    graph: RemoteJob
    number: int
    size: int
    """In a buffer."""


class _Origin(NamedTuple):
    layout: Layout


class RemoteWeights(PackedWeights):
    """A constant that the rank's backend added. The rank makes it from the plain bytes, so plans share it."""

    def __init__(
        self, source: Source, form: TensorType, layout: Layout, memory: RemoteMemory, remote: RemoteTensor
    ) -> None:
        Constant.__init__(self, source, *form)
        self.origin, self.buffer_type = _Origin(layout), memory  # type: ignore[assignment]
        self.remote = remote


class Ledger:
    """The bytes that one rank has left for buffers.

    Nobody waits for a rank with the lock held: a buffer may be collected on the thread that takes the answers.
    """

    def __init__(self, label: str, free: int) -> None:
        self.free, self._label, self._lock = free, label, Lock()

    def take(self, size: int) -> None:
        with self._lock:
            if size > self.free:
                raise OutOfMemoryError(f"{self._label} has {self.free:,} bytes free, and cannot give {size:,}")
            self.free -= size

    def give_back(self, size: int) -> None:
        with self._lock:
            self.free += size


class RemoteMemory(BufferType):
    """The buffer type of the rank's device, which has number 0, or one in which it packs weights."""

    def __init__(self, device: RemoteDevice, number: int, name: str) -> None:
        self.device, self.number, self.name = device, number, name
        self.alignment, self.max_size = device.served.alignment, device.served.max_size
        self._known: dict[object, RemoteTensor] = {}

    def alloc_buffer(self, size: int) -> RemoteBuffer:
        ledger = self.device.ledger
        ledger.take(size)
        try:
            (job := self.device.run(messages.Allocate(self.number, size))).wait()
        except BaseException:
            ledger.give_back(size)
            raise
        buffer = RemoteBuffer(self, size, job)
        weakref.finalize(buffer, ledger.give_back, size)
        return buffer

    def alloc_size(self, tensor: Tensor) -> int:
        return self.remote(tensor).size

    def remote(self, tensor: Tensor) -> RemoteTensor:
        if isinstance(tensor, RemoteWeights):
            return tensor.remote
        kind = graphs.leaf_kind(tensor)
        if not (remote := self._known.get(likeness := (kind, tensor.dtype.name, key(tensor.shape)))):
            if len(self._known) >= _REMEMBERED_TENSORS:
                self._known.clear()
            graph = self.device.run(graphs.Writer(names=False).add_leaf(tensor).message)
            remote = self._known[likeness] = RemoteTensor(
                graph, 0, self.device.run(messages.Measure(), graph).answer(int)
            )
        return remote


class RemoteBuffer(Buffer):
    """The methods that end in `_job` return at once. The rest wait, as any buffer's do."""

    type: RemoteMemory

    def __init__(self, type: RemoteMemory, size: int, job: RemoteJob) -> None:
        super().__init__(type, size)
        self.job, self._device = job, type.device

    def set(self, data: Array, offset: int = 0) -> None:
        self.span(offset, data.nbytes)
        self._device.run(messages.WriteBuffer(offset, _payload(data)), self.job).wait()

    def get(self, offset: int = 0, size: int | None = None) -> Array:
        return self._fetched(self._read_job(offset, size, ()))

    def copy(self, source: Buffer, size: int, source_offset: int = 0, offset: int = 0) -> None:
        if isinstance(source, RemoteBuffer):
            self.copy_job(source, size, source_offset, offset, ()).wait()
        else:
            super().copy(source, size, source_offset, offset)

    def clear(self, value: int = 0) -> None:
        self._device.run(messages.ClearBuffer(int(np.uint8(value))), self.job).wait()

    def set_tensor(self, tensor: Tensor, data: Array, offset: int) -> None:
        self.set_tensor_job(tensor, data, offset, ()).wait()

    def get_tensor(self, tensor: Tensor, size: int, offset: int) -> Array:
        return self._fetched(self.get_tensor_job(tensor, size, offset, ())).view(tensor.dtype.dtype)

    def set_tensor_job(self, tensor: Tensor, data: Array, offset: int, after: Iterable[RemoteJob]) -> RemoteJob:
        self.span(offset, 0)
        graph, number, _ = self.type.remote(tensor)
        return self._device.run(messages.WriteBuffer(offset, _payload(data), number), self.job, graph, after=after)

    def get_tensor_job(self, tensor: Tensor, size: int, offset: int, after: Iterable[RemoteJob]) -> RemoteJob:
        self.span(offset, 0)
        graph, number, _ = self.type.remote(tensor)
        return self._device.run(messages.ReadBuffer(offset, size, number), self.job, graph, after=after)

    def copy_job(
        self, source: RemoteBuffer, size: int, source_offset: int, offset: int, after: Iterable[RemoteJob]
    ) -> RemoteJob:
        """Between two ranks, the bytes go straight from one to the other."""
        self.span(offset, size)
        if source._device is not self._device:
            return self._device.run(messages.StoreBytes(offset), self.job, source._read_job(source_offset, size, after))
        source.span(source_offset, size)
        return self._device.run(messages.CopyBuffer(offset, source_offset, size), self.job, source.job, after=after)

    def _read_job(self, offset: int, size: int | None, after: Iterable[RemoteJob]) -> RemoteJob:
        span = self.span(offset, size)
        return self._device.run(messages.ReadBuffer(offset, span.stop - offset), self.job, after=after)

    @staticmethod
    def _fetched(job: RemoteJob) -> Array:
        return np.require(job.answer(messages.Bytes).data.array, requirements="W")


def _payload(data: Array) -> messages.Payload:
    return messages.Payload.of(raw_bytes(np.ascontiguousarray(data)))
