"""An adapter as a device."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from typing import Any

from ggjit.backends.device import Device
from ggjit.backends.gpu.device import GpuDevice
from ggjit.backends.registry import UnavailableError
from ggjit.backends.split import Step
from ggjit.backends.webgpu import lanes
from ggjit.backends.webgpu.adapters import FEATURES, find_adapters
from ggjit.backends.webgpu.backend import WebGpuBackend
from ggjit.backends.webgpu.connection import FORKED, Connection
from ggjit.backends.webgpu.memory import WebGpuMemory
from ggjit.errors import ArgumentError, DeviceError
from ggjit.kernels.gpu import wgsl
from ggjit.kernels.gpu.target import Target
from ggjit.locks import Lock

# Guesses, as multiples of the CPU's. A software adapter is named only to stand in for a GPU, so it is priced as one.
_SPEEDS = {"discrete": 10, "integrated": 3, "virtual": 3, "software": 3}


class WebGpuDevice(GpuDevice):
    automatic = False
    latency = 100e-6
    options = ("memory", "features")
    buffer_type: WebGpuMemory

    def __init__(self, connection: Connection, features: frozenset[str], budget: int) -> None:
        adapter = connection.adapter
        memory = WebGpuMemory(connection, "mappable" if "mappable" in features else "local", budget)
        super().__init__(connection.name, adapter.target(features), memory)
        self.connection = connection
        self.api, self.limits, self.features = adapter.api, adapter.limits, features
        self.speed, self.priority = _SPEEDS[adapter.kind], -1 if adapter.kind == "software" else 10
        binding = f"bindings of {self.kernel_target.binding_bytes >> 20} MiB"
        traits = (adapter.title, adapter.api, adapter.kind, binding, *(name for name in FEATURES if name in features))
        self.description = f"{', '.join(traits)}; unverified on hardware, so used only when named"

    def _variant(self, memory: int, options: Mapping[str, str]) -> Device:
        features = self.features
        if "features" in options:
            features = frozenset() if options["features"] == "none" else frozenset(options["features"].split("+"))
        if lacking := sorted(features - self.features):
            offered = "+".join(name for name in FEATURES if name in self.features)
            raise ArgumentError(f"{self.name} has no feature {lacking[0]!r}; give 'none', or some of {offered}")
        return WebGpuDevice(self.connection, features, memory)

    def generated_code_for_step(self, step: Step, language: str) -> str:
        if language != "ir":
            raise DeviceError(f"{self.name} has WGSL, as 'ir'; its driver does not show {language}")
        target = self.target_for({})
        return "\n".join(wgsl.shader(launch.program(target), target).source for launch in step.work)

    def target_for(self, params: Mapping[str, Any]) -> Target:
        target = super().target_for(params)
        is_sound = target.subgroup == 1 or lanes.are_in_order(self.connection, target.subgroup)
        return target if is_sound else replace(target, subgroup=1)

    def init_backend(self, **params: Any) -> WebGpuBackend:
        return WebGpuBackend(self, self.target_for(params), params.get("fuse", True))


_lock = Lock()


@cache
def _listed() -> tuple[int, list[Device] | str]:
    """The process that looked, and the devices or why there are none."""
    try:
        connections = [Connection(f"webgpu:{number}", adapter) for number, adapter in enumerate(find_adapters())]
    except UnavailableError as error:
        return os.getpid(), str(error)
    devices: list[Device] = [WebGpuDevice(each, each.adapter.features, each.adapter.budget) for each in connections]
    return os.getpid(), devices or "wgpu finds no adapter for Metal, Vulkan or D3D12"


def list_devices() -> list[Device]:
    with _lock:
        process, devices = _listed()
    if isinstance(devices, str):
        raise UnavailableError(devices)
    if process != os.getpid():
        raise UnavailableError(FORKED)
    return devices
