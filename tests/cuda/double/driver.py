"""The CUDA driver's functions, as its manual has them, and stricter where that leaves room.

Each method takes the C function's arguments in order, without those that it returns. Handles are plain numbers.
"""

import ctypes
import itertools
import re
import threading
import time
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from cuda.bindings import driver as api

from ggjit.buffers.host import address_of, allocate
from tests.cuda.double.streams import Stream, Timeline, require

IR_PREFIX = "//IR "
_MAX_THREADS, _MAX_BLOCKS, _DEFAULT_SHARED, _JUNK = 1024, 2**31 - 1, 48 << 10, 0xCD


@dataclass(eq=False)
class Gpu:
    name: str
    capability: int
    shared_bytes: int
    memory: int = 1 << 30
    peers: set = field(default_factory=set)
    context: int = 0


class Allocation(NamedTuple):
    gpu: Gpu | None
    """None for pinned host memory."""
    bytes: object


@dataclass
class Function:
    gpu: Gpu
    kernel: object
    shared_limit: int = _DEFAULT_SHARED


@dataclass
class Event:
    gpu: Gpu
    is_timed: bool
    clock: Counter = field(default_factory=Counter)
    time: float | None = None


class Graph(NamedTuple):
    gpu: Gpu
    work: list
    is_executable: bool


class KernelNode(ctypes.Structure):
    """CUDA_KERNEL_NODE_PARAMS."""

    _fields_ = (
        ("function", ctypes.c_uint64),
        ("shape", ctypes.c_uint * 7),
        *((name, ctypes.c_uint64) for name in ("parameters", "extra", "kernel", "context")),
    )


class Module(NamedTuple):
    function: int


class Driver:
    def __init__(self):
        self.gpus = [
            Gpu("Ampere double", 86, 99 << 10),
            Gpu("Turing double", 75, 64 << 10),
            Gpu("Hopper double", 90, 227 << 10),
            Gpu("Pascal double", 61, 48 << 10),
        ]
        self.is_present, self.version = False, api.CUDA_VERSION
        self.handles, self.allocations, self.timeline = {}, {}, Timeline()
        self.launched = Counter()
        """How often each kernel has run."""
        self._numbers = itertools.count(0x1000, 16)
        self._thread = threading.local()

    @property
    def stack(self):
        return self._thread.__dict__.setdefault("stack", [])

    @property
    def gpu(self):
        require(self.stack, "INVALID_CONTEXT", "no context is current")
        return self.stack[-1]

    def new(self, thing):
        self.handles[handle := next(self._numbers)] = thing
        return handle

    def find(self, handle, kind, anywhere=False):
        thing = self.handles.get(handle)
        require(isinstance(thing, kind), "INVALID_HANDLE", f"{handle:#x} is no {kind.__name__}")
        require(anywhere or thing.gpu is self.gpu, "INVALID_HANDLE", f"the {kind.__name__} is another context's")
        return thing

    def end_of(self, address, gpu, status="INVALID_VALUE"):
        """The end of the allocation of a GPU that holds an address."""
        start = max((start for start in self.allocations if start <= address), default=None)
        found = self.allocations.get(start)
        require(
            found and found.gpu is gpu and address < start + found.bytes.size, status, f"nothing is at {address:#x}"
        )
        return start + found.bytes.size

    def span(self, address, size, gpu, status="INVALID_VALUE"):
        require(address + size <= self.end_of(address, gpu, status), status, f"{size} bytes pass the allocation's end")
        return address, address + size

    def cuInit(self, flags):
        require(flags == 0, "INVALID_VALUE", "the flags must be 0")
        require(self.is_present, "NO_DEVICE", "no CUDA-capable device is detected")

    def cuDriverGetVersion(self):
        return self.version

    def cuDeviceGetCount(self):
        return len(self.gpus)

    def cuDeviceGet(self, ordinal):
        require(0 <= ordinal < len(self.gpus), "INVALID_DEVICE", "no such ordinal")
        return ordinal

    def cuDeviceGetName(self, name, length, device):
        text = (self.gpus[device].name.encode() + b"\0").ljust(length, b"?")
        ctypes.memmove(name, text, length)

    def cuDeviceTotalMem(self, device):
        return self.gpus[device].memory

    def cuDeviceGetAttribute(self, attribute, device):
        gpu = self.gpus[device]
        attributes = {"COMPUTE_CAPABILITY_MAJOR": gpu.capability // 10, "COMPUTE_CAPABILITY_MINOR": gpu.capability % 10}
        attributes |= {"MULTIPROCESSOR_COUNT": 40, "CLOCK_RATE": 1_500_000}
        attributes |= {"MEMORY_CLOCK_RATE": 7_000_000, "GLOBAL_MEMORY_BUS_WIDTH": 256}
        return attributes[api.CUdevice_attribute(attribute).name.removeprefix("CU_DEVICE_ATTRIBUTE_")]

    def cuDeviceCanAccessPeer(self, device, peer):
        return int({device, peer} == {0, 2})

    def cuDevicePrimaryCtxRetain(self, device):
        gpu = self.gpus[device]
        gpu.context = gpu.context or self.new(gpu)
        return gpu.context

    def cuCtxPushCurrent(self, context):
        self.stack.append(self.find(context, Gpu, anywhere=True))

    def cuCtxPopCurrent(self):
        context = self.gpu.context
        self.stack.pop()
        return context

    def cuCtxSynchronize(self):
        for stream in [each for each in self.handles.values() if isinstance(each, Stream) and each.gpu is self.gpu]:
            self.timeline.wait(stream.clock)

    def cuCtxEnablePeerAccess(self, context, flags):
        peer = self.find(context, Gpu, anywhere=True)
        require(flags == 0, "INVALID_VALUE", "the flags must be 0")
        require(self.cuDeviceCanAccessPeer(*map(self.gpus.index, (self.gpu, peer))), "INVALID_DEVICE", "no peer")
        require(peer not in self.gpu.peers, "PEER_ACCESS_ALREADY_ENABLED", "it was enabled before")
        self.gpu.peers.add(peer)

    def cuMemGetInfo(self):
        taken = sum(each.bytes.size for each in self.allocations.values() if each.gpu is self.gpu)
        return self.gpu.memory - taken, self.gpu.memory

    def _allocate(self, size, gpu):
        require(size > 0, "INVALID_VALUE", "an allocation cannot be empty")
        memory = allocate(size, 256)
        memory[:] = _JUNK
        self.allocations[address_of(memory)] = Allocation(gpu, memory)
        return address_of(memory)

    def _free(self, address, gpu):
        require(address in self.allocations and self.allocations[address].gpu is gpu, "INVALID_VALUE", "not allocated")
        del self.allocations[address]

    def cuMemAlloc(self, size):
        require(size <= self.cuMemGetInfo()[0], "OUT_OF_MEMORY", "out of memory")
        return self._allocate(size, self.gpu)

    def cuMemFree(self, address):
        self._free(address, self.gpu)

    def cuMemHostAlloc(self, size, flags):
        require(self.gpu and flags == api.CU_MEMHOSTALLOC_PORTABLE, "INVALID_VALUE", "other GPUs could not use it")
        return self._allocate(size, None)

    def cuMemFreeHost(self, address):
        self._free(address, None)

    def _copy(self, name, target, source, size, stream):
        """Each end is an address and its GPU, or None for the host. Even pageable memory is touched late."""
        queue = self.find(stream, Stream)
        pinned = [(start, start + each.bytes.size) for start, each in self.allocations.items() if each.gpu is None]
        known = [(at, gpu) for at, gpu in (target, source) if gpu or any(a <= at < b for a, b in pinned)]
        require(abs(target[0] - source[0]) >= size, "INVALID_VALUE", "the ranges overlap")

        def check(status):
            for address, gpu in known:
                self.span(address, size, gpu, status)

        def copy():
            check("ILLEGAL_ADDRESS")
            ctypes.memmove(target[0], source[0], size)
            return [(target[0], target[0] + size, True), (source[0], source[0] + size, False)]

        check("INVALID_VALUE")
        self.timeline.enqueue(queue, name, copy)

    def cuMemcpyHtoDAsync(self, target, source, size, stream):
        self._copy("an upload", (target, self.gpu), (source, None), size, stream)

    def cuMemcpyDtoHAsync(self, target, source, size, stream):
        self._copy("a download", (target, None), (source, self.gpu), size, stream)

    def cuMemcpyDtoDAsync(self, target, source, size, stream):
        self._copy("a copy", (target, self.gpu), (source, self.gpu), size, stream)

    def cuMemcpyPeerAsync(self, target, target_context, source, source_context, size, stream):
        ours, theirs = (self.find(context, Gpu, anywhere=True) for context in (target_context, source_context))
        self._copy("a peer copy", (target, ours), (source, theirs), size, stream)

    def cuMemsetD8Async(self, address, byte, size, stream):
        gpu = self.gpu
        self.span(address, size, gpu)

        def fill():
            touched = self.span(address, size, gpu, "ILLEGAL_ADDRESS")
            ctypes.memset(address, byte, size)
            return [(*touched, True)]

        self.timeline.enqueue(self.find(stream, Stream), "a fill", fill)

    def cuStreamCreate(self, flags):
        require(
            flags == api.CUstream_flags.CU_STREAM_NON_BLOCKING, "INVALID_VALUE", "it would wait for other libraries"
        )
        return self.new(Stream(self.gpu))

    def cuStreamDestroy(self, stream):
        self.cuStreamSynchronize(stream)
        self.timeline.forget(self.handles.pop(stream))

    def cuStreamSynchronize(self, stream):
        self.timeline.wait(self.find(stream, Stream).clock)

    def cuEventCreate(self, flags):
        return self.new(Event(self.gpu, not flags & api.CUevent_flags.CU_EVENT_DISABLE_TIMING))

    def cuEventDestroy(self, event):
        self.find(event, Event)
        del self.handles[event]

    def cuEventRecord(self, event, stream):
        marked, queue = self.find(event, Event), self.find(stream, Stream)
        self.timeline.enqueue(queue, "an event", lambda: setattr(marked, "time", time.monotonic()))
        marked.clock, marked.time = queue.clock, None

    def cuEventSynchronize(self, event):
        self.timeline.wait(self.find(event, Event).clock)

    def cuEventElapsedTime(self, start, end):
        first, last = self.find(start, Event), self.find(end, Event)
        require(first.is_timed and last.is_timed, "INVALID_HANDLE", "an event keeps no time")
        require(first.time and last.time, "NOT_READY", "an event has not happened")
        return 1e3 * (last.time - first.time)

    def cuStreamWaitEvent(self, stream, event, flags):
        require(flags == 0, "INVALID_VALUE", "the flags must be 0")
        queue = self.find(stream, Stream)
        queue.clock = queue.clock | self.find(event, Event, anywhere=True).clock

    def cuModuleLoadDataEx(self, image, count, options, values):
        from tests.cuda.double.kernels import loaded

        ptx = ctypes.string_at(image).decode()
        wanted = int(re.search(r"^\.target sm_(\d+)$", ptx, re.MULTILINE)[1])
        require(wanted <= self.gpu.capability, "INVALID_PTX", f"the code is for sm_{wanted}")
        kernel = loaded(
            "\n".join(line.removeprefix(IR_PREFIX) for line in ptx.split("\n") if line.startswith(IR_PREFIX))
        )
        require(f".entry {kernel.name}(" in ptx, "INVALID_PTX", "the code has no such entry")
        return self.new(Module(self.new(Function(self.gpu, kernel))))

    def cuModuleGetFunction(self, module, name):
        function = self.find(module, Module, anywhere=True).function
        require(
            self.find(function, Function).kernel.name == ctypes.string_at(name).decode(), "NOT_FOUND", "no such name"
        )
        return function

    def cuModuleUnload(self, module):
        self.find(self.find(module, Module, anywhere=True).function, Function)
        del self.handles[self.handles.pop(module).function]

    def cuFuncSetAttribute(self, function, attribute, value):
        assert attribute == api.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        require(value <= self.gpu.shared_bytes, "INVALID_VALUE", "the GPU has less shared memory")
        self.find(function, Function).shared_limit = value

    def cuLaunchKernel(self, function, blocks, grid_y, grid_z, threads, y, z, shared, stream, parameters, extra):
        work = self._kernel(function, blocks, grid_y, grid_z, threads, y, z, shared, parameters, extra)
        self.timeline.enqueue(self.find(stream, Stream), *work)

    def _kernel(self, function, blocks, grid_y, grid_z, threads, y, z, shared, parameters, extra):
        """Its name, and the function that runs it."""
        found, gpu = self.find(function, Function), self.gpu
        kernel = found.kernel
        assert (grid_y, grid_z, y, z, extra) == (1, 1, 1, 1, 0)
        require(0 < blocks <= _MAX_BLOCKS, "INVALID_VALUE", f"a grid of {blocks} blocks")
        require(threads == kernel.threads <= _MAX_THREADS, "INVALID_VALUE", f"a block of {threads} threads")
        require(shared <= found.shared_limit, "INVALID_VALUE", f"{shared} bytes of shared memory were not asked for")
        places = (ctypes.c_uint64 * len(kernel.extents)).from_address(parameters)
        arguments = [ctypes.c_uint64.from_address(place).value for place in places]

        def run():
            require(function in self.handles, "ILLEGAL_INSTRUCTION", f"{kernel.name} was unloaded")
            require(all(address % 16 == 0 for address in arguments), "MISALIGNED_ADDRESS", "a misaligned argument")
            ranges = [
                self.span(
                    address, extent or self.end_of(address, gpu, "ILLEGAL_ADDRESS") - address, gpu, "ILLEGAL_ADDRESS"
                )
                for address, extent in zip(arguments, kernel.extents, strict=True)
            ]
            self.launched[kernel.name] += 1
            return kernel.run(blocks, shared, ranges)

        return kernel.name, run

    def cuGraphCreate(self, flags):
        require(flags == 0, "INVALID_VALUE", "the flags must be 0")
        return self.new(Graph(self.gpu, [], is_executable=False))

    def cuGraphAddKernelNode(self, graph, dependencies, count, parameters):
        """A node's handle is its position in the graph, from 1."""
        work, node = self._graph(graph, False).work, KernelNode.from_address(parameters)
        awaited = list((ctypes.c_uint64 * count).from_address(dependencies)) if count else []
        require(awaited == [len(work)] * bool(work), "INVALID_VALUE", "kernels that share memory would run at once")
        work.append(self._kernel(node.function, *node.shape, node.parameters, node.extra))
        return len(work)

    def _graph(self, handle, is_executable):
        graph = self.find(handle, Graph)
        require(graph.is_executable == is_executable, "INVALID_VALUE", "the other kind of graph is wanted")
        return graph

    def cuGraphInstantiateWithFlags(self, graph, flags):
        return self.new(self._graph(graph, False)._replace(is_executable=True))

    def cuGraphLaunch(self, graph, stream):
        for name, action in self._graph(graph, True).work:
            self.timeline.enqueue(self.find(stream, Stream), name, action)

    def cuGraphDestroy(self, graph):
        self._graph(graph, False)
        del self.handles[graph]

    def cuGraphExecDestroy(self, graph):
        self._graph(graph, True)
        del self.handles[graph]
