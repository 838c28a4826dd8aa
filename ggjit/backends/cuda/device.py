"""An NVIDIA GPU as a device."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

from ggjit.backends import costs
from ggjit.backends.cuda import cublas, driver
from ggjit.backends.cuda.backend import CudaBackend
from ggjit.backends.cuda.context import Context
from ggjit.backends.cuda.memory import DeviceMemory, PinnedMemory
from ggjit.backends.cuda.modules import Modules
from ggjit.backends.device import Device
from ggjit.backends.gpu.device import GpuDevice
from ggjit.backends.registry import UnavailableError
from ggjit.backends.split import Step
from ggjit.discovery import load_package
from ggjit.errors import Error
from ggjit.graph.dims import Sizes, evaluate
from ggjit.graph.tensor import Tensor
from ggjit.kernels.cuda import ptx
from ggjit.kernels.cuda.library import Gemm
from ggjit.kernels.registry import Support

_RESERVED_BYTES = 256 << 20  # for code, graphs, cuBLAS and the driver's rounding
_FLOPS_PER_CYCLE = 256  # of one multiprocessor; tensor cores only add to that
_KERNEL_SECONDS = 2e-6


class Gpu:
    """The hardware, which devices with different options share."""

    def __init__(self, ordinal: int) -> None:
        name = f"cuda:{ordinal}"
        ask, handle = functools.partial(driver.call, name), driver.call(name, "cuDeviceGet", ordinal)

        def attribute(name: str) -> int:
            which = getattr(driver.api().CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
            return int(ask("cuDeviceGetAttribute", which, handle))

        self.model: str = ask("cuDeviceGetName", 256, handle).partition(b"\0")[0].decode(errors="replace")
        self.capability = 10 * attribute("COMPUTE_CAPABILITY_MAJOR") + attribute("COMPUTE_CAPABILITY_MINOR")
        self.memory = int(ask("cuDeviceTotalMem", handle))
        self.multiprocessors = attribute("MULTIPROCESSOR_COUNT")
        self.flops = self.multiprocessors * _FLOPS_PER_CYCLE * (1e3 * attribute("CLOCK_RATE") or 1e9)
        transfers = 2e3 * attribute("MEMORY_CLOCK_RATE")
        self.bytes_per_second = transfers * attribute("GLOBAL_MEMORY_BUS_WIDTH") / 8 or 100e9  # some report neither
        self.context = Context(name, handle)
        self.modules, self.pinned = Modules(self.context), PinnedMemory(self.context)


class CudaDevice(GpuDevice):
    automatic = False
    priority = 20
    latency = 10e-6

    def __init__(self, name: str, gpu: Gpu, memory: int) -> None:
        super().__init__(name, ptx.target_for(gpu.capability), DeviceMemory(name, memory, gpu.context))
        load_package("ggjit.kernels.cuda.ops")
        self.gpu, self.host_buffer_type = gpu, gpu.pinned
        self.speed = gpu.bytes_per_second / costs.CPU_BYTES_PER_SECOND
        hardware = f"{gpu.model}, sm_{gpu.capability}, {gpu.multiprocessors} multiprocessors"
        self.description = f"{hardware}; unverified on hardware, so used only when named"

    @property
    def free_memory(self) -> int:
        with self.gpu.context:
            free, _ = self.gpu.context.call("cuMemGetInfo")
        return max(0, min(super().free_memory, int(free) - _RESERVED_BYTES))

    @property
    def cublas(self) -> Support:
        """Whether the library is there. Loading it takes a while, so it is asked only for a large product."""
        return cublas.presence()

    def estimate(self, node: Tensor, sizes: Sizes) -> float:
        flops: int = evaluate(node.flops, sizes)
        return _KERNEL_SECONDS + max(flops / self.gpu.flops, costs.moved_bytes(node, sizes) / self.gpu.bytes_per_second)

    def generated_code_for_step(self, step: Step, language: str) -> str:
        generated = (launch for launch in step.work if not isinstance(launch, Gemm))
        return "\n".join(ptx.listing(launch, self.kernel_target, language) for launch in generated)

    def init_backend(self, **params: Any) -> CudaBackend:
        return CudaBackend(self, self.target_for(params), params.get("fuse", True))

    def _variant(self, memory: int, options: Mapping[str, str]) -> Device:
        return CudaDevice(self.name, self.gpu, min(memory, self.gpu.memory))


@functools.cache
def _device(ordinal: int) -> CudaDevice | str:
    """Or why the GPU cannot be used."""
    gpu = Gpu(ordinal)
    if gpu.capability < min(ptx.ARCHITECTURES):
        return f"{gpu.model} is sm_{gpu.capability}, and sm_{min(ptx.ARCHITECTURES)} is needed"
    return CudaDevice(gpu.context.name, gpu, gpu.memory)


def usable_devices(count: int) -> list[Device]:
    try:
        found = [_device(ordinal) for ordinal in range(count)]
    except Error as error:
        raise UnavailableError(str(error)) from error
    if all(isinstance(each, str) for each in found):
        raise UnavailableError("; ".join(map(str, found)) or "the driver finds no GPU")
    return [each for each in found if isinstance(each, CudaDevice)]
