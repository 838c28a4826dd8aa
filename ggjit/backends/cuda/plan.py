"""A split as CUDA graphs, so that all its kernels take one launch.

Kernels read the live sizes from device memory, and a surplus block returns at once. So a graph serves all sizes whose
grids round up to the same powers of two, and a few graphs serve a plan for life.

Graphs are built node by node, not captured from a stream. The context is shared, and a capture would fail, along with
the other thread's call, whenever another thread synchronised it, as `torch.cuda.synchronize()` does. cuBLAS can enter
a graph only by capture, so its calls are made between graphs.
"""

from __future__ import annotations

import itertools
from collections import OrderedDict
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ggjit.backends.cuda import driver
from ggjit.backends.cuda.context import Resource
from ggjit.backends.cuda.memory import DeviceBuffer
from ggjit.backends.cuda.modules import LoadedKernel
from ggjit.backends.gpu.backend import writes_state
from ggjit.backends.gpu.memory import Addresses
from ggjit.backends.split import Step
from ggjit.buffers.bindings import Bindings
from ggjit.buffers.host import address_of
from ggjit.errors import DeviceError
from ggjit.graph.dims import Sizes, key
from ggjit.graph.dtypes import Array
from ggjit.kernels.cuda.library import Gemm
from ggjit.kernels.gpu.launch import ALIGNMENT, Launch, Window, padded

if TYPE_CHECKING:
    from ggjit.backends.cuda.backend import CudaBackend

_GRAPHS_KEPT = 16


class BoundLaunch(NamedTuple):
    step: Step
    launch: Launch
    function: LoadedKernel | None
    """None for cuBLAS."""
    arguments: list[int]
    grid: int
    """Its position among the plan's different grids."""


class CudaPlan:
    def __init__(self, backend: CudaBackend, steps: Sequence[Step], bindings: Bindings) -> None:
        self._backend, self._context = backend, backend.context
        self._addresses = Addresses(bindings, backend.device.buffer_type)
        launches: list[tuple[Step, Launch]] = [(step, each) for step in steps for each in step.work if each.max_groups]

        self._records = list(dict.fromkeys(tuple(dim.name for dim in launch.dims) for _, launch in launches))
        self._record_bytes = padded(4 * max(map(len, self._records), default=0))
        self._sizes = DeviceBuffer(backend.device.buffer_type, len(self._records) * self._record_bytes, self._context)

        grids: dict[str, tuple[int, Launch]] = {}
        self.calls = []
        for step, launch in launches:
            record = self._records.index(tuple(dim.name for dim in launch.dims))
            arguments = [self._address(window) for window in launch.windows]
            arguments += [self._sizes.address + record * self._record_bytes, backend.status.address]
            grid, _ = grids.setdefault(f"{type(launch)} {key((launch.grid, launch.when))}", (len(grids), launch))
            self.calls.append(BoundLaunch(step, launch, backend.prepare(launch), arguments, grid))
        self.writes_state = writes_state(steps)
        self.checks_indices = any(call.function and call.function.checks_indices for call in self.calls)
        self._grids = [launch for _, launch in grids.values()]
        self._graphs: OrderedDict[tuple[int, ...], list[Resource | BoundLaunch]] = OrderedDict()
        self._blocks: tuple[int, ...] | None = None
        self._unsent: Array | None = None
        if not any(self._records):
            self.resize({})

    def _address(self, window: Window) -> int:
        slot = self._addresses.slot(window.tensor)
        assert isinstance(slot.buffer, DeviceBuffer)
        if slot.offset % ALIGNMENT:
            raise DeviceError(f"{window.tensor} lies at offset {slot.offset}, which is no multiple of {ALIGNMENT}")
        slot.buffer.span(slot.offset, window.tensor.home.max_bytes)
        return slot.buffer.address + slot.offset + window.start

    def resize(self, sizes: Sizes) -> None:
        self._blocks = tuple(_blocks(launch, sizes) for launch in self._grids)
        if any(self._records):
            table = np.zeros((len(self._records), self._record_bytes // 4), np.int32)
            for row, names in zip(table, self._records, strict=True):
                row[: len(names)] = [sizes[name] for name in names]
            self._unsent = table

    def begin(self) -> tuple[int, ...]:
        """Puts new sizes in the stream, behind the work that reads the old ones. Gives the blocks of each grid."""
        if self._blocks is None:
            raise DeviceError(f"{self._context.name}: a graph plan needs its sizes before it is computed")
        self._backend.keep(self)
        if self._unsent is not None:
            self._backend.upload(self._unsent, self._sizes.address)
            self._unsent = None
        return self._blocks

    def run(self) -> None:
        blocks, stream = self.begin(), self._backend.stream
        if not any(blocks):
            return
        shape = tuple(min(n, 1) if isinstance(x, Gemm) else n for x, n in zip(self._grids, blocks, strict=True))
        if shape not in self._graphs:
            self._graphs[shape] = self._sequence(blocks)
            if len(self._graphs) > _GRAPHS_KEPT:
                self._graphs.popitem(last=False)
        self._graphs.move_to_end(shape)
        for item in self._graphs[shape]:
            if isinstance(item, BoundLaunch):
                self._launch(item, blocks[item.grid])
            else:
                self._context.call("cuGraphLaunch", item.handle, stream.handle)
        if self.checks_indices:
            self._backend.status.fetch(stream)

    def issue(self, calls: Iterable[BoundLaunch], blocks: Sequence[int]) -> None:
        """Launches some calls one by one, with no graph."""
        for call in calls:
            if blocks[call.grid]:
                self._launch(call, blocks[call.grid])
                if call.function and call.function.checks_indices:
                    self._backend.status.fetch(self._backend.stream)

    def _launch(self, call: BoundLaunch, blocks: int) -> None:
        _, launch, function, arguments, _ = call
        if function is None:
            assert isinstance(launch, Gemm)
            return self._backend.cublas.multiply(launch, arguments, blocks)
        parameters, shape = _parameters(arguments), (blocks, 1, 1, launch.threads, 1, 1, function.shared_bytes)
        stream = self._backend.stream.handle
        self._context.call("cuLaunchKernel", function.handle, *shape, stream, address_of(parameters), 0)

    def _sequence(self, blocks: Sequence[int]) -> list[Resource | BoundLaunch]:
        """A graph for each run of our own kernels that have work, and between them the calls to cuBLAS."""
        sequence: list[Resource | BoundLaunch] = []
        live = (call for call in self.calls if blocks[call.grid])
        for is_cublas, run in itertools.groupby(live, lambda call: call.function is None):
            calls = list(run)
            sequence += calls if is_cublas else [self._graph(calls, blocks)]
        return sequence

    def _graph(self, calls: Iterable[BoundLaunch], blocks: Sequence[int]) -> Resource:
        """An executable graph in which each kernel waits for the one before."""
        context = self._context
        graph = context.own(context.call("cuGraphCreate", 0), "cuGraphDestroy")
        earlier: list[object] = []
        for _, launch, function, arguments, grid in calls:
            assert function is not None
            node, parameters = driver.api().CUDA_KERNEL_NODE_PARAMS(), _parameters(arguments)
            node.func, node.sharedMemBytes = function.handle, function.shared_bytes
            node.gridDimX, node.gridDimY, node.gridDimZ = blocks[grid], 1, 1
            node.blockDimX, node.blockDimY, node.blockDimZ = launch.threads, 1, 1
            node.kernelParams = address_of(parameters)
            earlier = [context.call("cuGraphAddKernelNode", graph.handle, earlier, len(earlier), node)]
        return context.own(context.call("cuGraphInstantiate", graph.handle, 0), "cuGraphExecDestroy")


def _parameters(arguments: Sequence[int]) -> Array:
    """Pointers to each argument, as the driver takes them, followed by the arguments themselves."""
    words = np.array([*arguments, *arguments], np.uint64)
    words[: len(arguments)] = [address_of(words) + 8 * n for n in range(len(arguments), len(words))]
    return words


def _blocks(launch: Launch, sizes: Sizes) -> int:
    """The blocks to launch, rounded up to a power of two. cuBLAS reads no sizes from memory, so its count is exact."""
    groups = launch.groups(sizes)
    if isinstance(launch, Gemm) or not groups:
        return groups
    return min(1 << (groups - 1).bit_length(), launch.max_groups)
