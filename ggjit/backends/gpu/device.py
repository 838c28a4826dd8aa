"""A GPU as a device. What it supports is what the kernel registry holds for its target."""

from __future__ import annotations

import re
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ggjit.backends.device import Device
from ggjit.backends.gpu.memory import GpuMemory
from ggjit.discovery import load_package
from ggjit.errors import ArgumentError
from ggjit.graph.tensor import Tensor
from ggjit.kernels import registry
from ggjit.kernels.gpu.target import Target

_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12, "ki": 2**10, "mi": 2**20, "gi": 2**30, "ti": 2**40}


class GpuDevice(Device):
    type = "gpu"
    asynchronous = True
    buffer_type: GpuMemory
    options: tuple[str, ...] = ("memory",)
    """What may follow its name."""

    def __init__(self, name: str, target: Target, buffer_type: GpuMemory) -> None:
        load_package("ggjit.kernels.gpu.ops")
        self.name, self.buffer_type, self.memory = name, buffer_type, buffer_type.budget
        self.kind = name.partition(":")[0]
        """The backend that its kernels are registered for."""
        self.kernel_target = replace(target, device=self)
        self._variants: dict[frozenset[tuple[str, str]], Device] = {}

    @property
    def free_memory(self) -> int:
        return self.memory - self.buffer_type.used

    def supports_op(self, node: Tensor) -> registry.Support:
        if node.is_leaf or node.is_view:
            return registry.YES
        return registry.supports(node, self.kind, self.kernel_target)

    def target_for(self, params: Mapping[str, Any]) -> Target:
        """What the kernels of a backend with these parameters are generated for."""
        return replace(self.kernel_target, exact=params.get("precision") == "exact")

    @abstractmethod
    def _variant(self, memory: int, options: Mapping[str, str]) -> Device:
        """A device on the same hardware, with a budget of its own."""

    def configured_with_options(self, options: Mapping[str, str]) -> Device:
        """The same options give the same device, so that plans share its weights, states and budget."""
        if unknown := [name for name in options if name not in self.options]:
            raise ArgumentError(f"{self.name} has no option {unknown[0]!r}; it has {' and '.join(self.options)}")
        key = frozenset(options.items())
        if key not in self._variants:
            memory = self._bytes(options["memory"]) if "memory" in options else self.memory
            self._variants.setdefault(key, self._variant(memory, options))
        return self._variants[key]

    def _bytes(self, text: str) -> int:
        found = re.fullmatch(r"(\d{1,18}(?:\.\d+)?) *([kmgt]i?|)b?", text.lower())
        if not found:
            raise ArgumentError(f"{self.name}: memory={text!r} is not a size such as 2GiB, 500MB or 1048576")
        return int(float(found[1]) * _UNITS[found[2]])
