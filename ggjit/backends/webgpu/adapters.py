"""Finds the adapters, and says what each is and what its kernels may use."""

from __future__ import annotations

import contextlib
from collections.abc import Collection
from typing import Any

import wgpu

from ggjit.cgroups import total_memory
from ggjit.kernels.gpu.launch import ALIGNMENT
from ggjit.kernels.gpu.target import MAX_THREADS, Target

FEATURES = {"f16": "shader-f16", "subgroups": "subgroup", "int8_dot": None, "mappable": "mappable-primary-buffers"}
"""The optional features, and what wgpu calls those that must be asked for."""

_APIS = ("Metal", "Vulkan", "D3D12")
_KINDS = {"DiscreteGPU": "discrete", "IntegratedGPU": "integrated", "Unknown": "virtual", "CPU": "software"}
_FAMILIES = {0x10DE: "nvidia", 0x1002: "amd", 0x8086: "intel", 0x106B: "apple"}
_FAMILIES |= dict.fromkeys((0x13B5, 0x5143, 0x1010), "mobile")  # Arm, Qualcomm, Imagination

# wgpu does not report the sizes of subgroups. These are each family's smallest; WebGPU's smallest is 4.
_SUBGROUPS = {"nvidia": 32, "amd": 32, "apple": 32, "intel": 8}
_LARGEST_BUFFER = 1 << 32  # some drivers state a limit far above what they can allocate at once
_DISCRETE_BUDGET = 4 << 30  # WebGPU does not say how much memory a card has


class Adapter:
    def __init__(self, native: Any) -> None:
        self.native, info = native, native.info
        self.title, self.api = info["device"], info["backend_type"]
        self.hardware = info["vendor_id"], info["device_id"]
        self.kind = _KINDS.get(info["adapter_type"], "virtual")
        self.limits: dict[str, int] = dict(native.limits)
        self.is_unified = self.kind in ("integrated", "software")
        vendor = "apple" if self.title.startswith("Apple") else _FAMILIES.get(info["vendor_id"], "generic")
        self.family = "software" if self.kind == "software" else vendor

    @property
    def features(self) -> frozenset[str]:
        offered = {name for name, native in FEATURES.items() if native is None or native in self.native.features}
        lacking = {
            "int8_dot": self.api == "Metal",  # it has no such instruction, and wgpu would spell it out
            "mappable": not self.is_unified,
        }
        return frozenset(name for name in offered if not lacking.get(name))

    @property
    def budget(self) -> int:
        return total_memory() // 2 if self.is_unified else _DISCRETE_BUDGET

    @property
    def largest_buffer(self) -> int:
        return min(self.limits["max-buffer-size"], _LARGEST_BUFFER - 1) // ALIGNMENT * ALIGNMENT

    def target(self, features: Collection[str]) -> Target:
        return Target(
            self.family,
            subgroup=_SUBGROUPS.get(self.family, 4) if "subgroups" in features else 1,
            f16="f16" in features,
            int8_dot="int8_dot" in features,
            shared_bytes=self.limits["max-compute-workgroup-storage-size"],
            binding_bytes=min(self.limits["max-storage-buffer-binding-size"], self.largest_buffer),
            bindings=min(self.limits["max-storage-buffers-per-shader-stage"], 28),  # Metal has 31 slots for all kinds
        )

    @property
    def is_usable(self) -> bool:
        return self.api in _APIS and self.limits["max-compute-invocations-per-workgroup"] >= MAX_THREADS


def ranked(adapters: Collection[Adapter]) -> list[Adapter]:
    """The usable ones, best first. Hardware that two APIs reach is listed under the better."""
    usable = sorted((each for each in adapters if each.is_usable), key=lambda each: _APIS.index(each.api))
    api_of: dict[tuple[int, int], str] = {}
    distinct = [each for each in usable if api_of.setdefault(each.hardware, each.api) == each.api]
    return sorted(distinct, key=lambda each: [*_KINDS.values()].index(each.kind))


def find_adapters() -> list[Adapter]:
    from wgpu.backends.wgpu_native.extras import set_instance_extras

    with contextlib.suppress(RuntimeError):  # the program already uses wgpu, and has made its own choice
        set_instance_extras(backends=["Primary"])  # starting OpenGL is slow, and may write to the terminal
    return ranked([Adapter(native) for native in wgpu.gpu.enumerate_adapters_sync()])
