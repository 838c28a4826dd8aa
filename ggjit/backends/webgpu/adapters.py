"""Finds the adapters, and says what each is and what its kernels may use."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Any

from ggjit.backends.registry import UnavailableError
from ggjit.backends.webgpu import probe
from ggjit.cgroups import total_memory
from ggjit.errors import DeviceError
from ggjit.kernels.gpu.launch import ALIGNMENT
from ggjit.kernels.gpu.target import MAX_THREADS, Target

FEATURES = {"f16": "shader-f16", "subgroups": "subgroup", "int8_dot": None, "mappable": "mappable-primary-buffers"}
"""The optional features, and what wgpu calls those that must be asked for."""

_APIS = ("Metal", "Vulkan", "D3D12")
_KINDS = {"DiscreteGPU": "discrete", "IntegratedGPU": "integrated", "Unknown": "virtual", "CPU": "software"}
_FAMILIES = {0x10DE: "nvidia", 0x1002: "amd", 0x8086: "intel", 0x106B: "apple"}
_FAMILIES |= dict.fromkeys((0x13B5, 0x5143, 0x1010), "mobile")  # Arm, Qualcomm, Imagination
_BASIC_RENDER_DRIVER = 0x1414, 0x8C  # Windows' software renderer, which calls itself an integrated GPU
_PROBE_SECONDS = 60

# wgpu does not report the sizes of subgroups. These are each family's smallest; WebGPU's smallest is 4.
_SUBGROUPS = {"nvidia": 32, "amd": 32, "apple": 32, "intel": 8}
_LARGEST_BUFFER = 1 << 32  # some drivers state a limit far above what they can allocate at once
_DISCRETE_BUDGET = 4 << 30  # WebGPU does not say how much memory a card has


class Adapter:
    """A GPU as one graphics API offers it, from a description by `probe`.

    `duplicates` counts the earlier adapters that have the same description.
    """

    def __init__(self, description: Mapping[str, Any], duplicates: int = 0) -> None:
        self._info, self._duplicates = description["info"], duplicates
        info = self._info
        self.title, self.api = info["device"], info["backend_type"]
        self.hardware = info["vendor_id"], info["device_id"]
        self.kind = _KINDS.get("CPU" if self.hardware == _BASIC_RENDER_DRIVER else info["adapter_type"], "virtual")
        self.limits: dict[str, int] = description["limits"]
        self.native_features = frozenset(description["features"])
        self.is_unified = self.kind in ("integrated", "software")
        vendor = "apple" if self.title.startswith("Apple") else _FAMILIES.get(info["vendor_id"], "generic")
        self.family = "software" if self.kind == "software" else vendor

    @cached_property
    def native(self) -> Any:
        """wgpu's adapter. Asking for it loads the graphics drivers into this process."""
        alike = [each for each in probe.native_adapters() if dict(each.info) == self._info]
        if len(alike) <= self._duplicates:
            raise DeviceError(f"wgpu does not offer {self.title} through {self.api} in this process")
        return alike[self._duplicates]

    @property
    def features(self) -> frozenset[str]:
        offered = {name for name, native in FEATURES.items() if native is None or native in self.native_features}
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
    command = [sys.executable, "-P", probe.__file__]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))}
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, env=environment, timeout=_PROBE_SECONDS
        )
    except subprocess.TimeoutExpired:
        raise UnavailableError(f"the graphics drivers did not list their adapters in {_PROBE_SECONDS} s") from None
    if done.returncode:
        last_words = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise UnavailableError(f"the search for adapters ended with status {done.returncode} {last_words}".strip())
    found = json.loads(done.stdout.splitlines()[-1])
    infos = [each["info"] for each in found]
    return ranked([Adapter(each, infos[:number].count(each["info"])) for number, each in enumerate(found)])
