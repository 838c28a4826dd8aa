"""A GPU as a device. What it supports is what the kernel registry holds for its target."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ggjit.backends.covering import cover
from ggjit.backends.device import Device
from ggjit.backends.gpu.memory import GpuMemory
from ggjit.backends.gpu.siblings import merge_siblings
from ggjit.backends.split import Split, Step
from ggjit.discovery import load_package
from ggjit.errors import ArgumentError
from ggjit.graph.tensor import Tensor
from ggjit.kernels import registry
from ggjit.kernels.gpu.target import Target
from ggjit.kernels.selection import Selection
from ggjit.quantities import parse_bytes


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

    def optimize_without_a_backend(self, split: Split, params: Mapping[str, Any]) -> None:
        target = self.target_for(params)
        split.steps = gpu_steps(self, split.nodes, split.outputs, target, params["fuse"], split.viewed)

    @abstractmethod
    def _variant(self, memory: int, options: Mapping[str, str]) -> Device:
        """A device on the same hardware, with a budget of its own."""

    def configured_with_options(self, options: Mapping[str, str]) -> Device:
        """The same options give the same device, so that plans share its weights, states and budget."""
        if unknown := [name for name in options if name not in self.options]:
            raise ArgumentError(f"{self.name} has no option {unknown[0]!r}; it has {' and '.join(self.options)}")
        key = frozenset(options.items())
        if key not in self._variants:
            memory = parse_bytes(f"{self.name}: memory", options["memory"]) if "memory" in options else self.memory
            self._variants.setdefault(key, self._variant(memory, options))
        return self._variants[key]


def gpu_steps(
    device: GpuDevice,
    nodes: Sequence[Tensor],
    kept: Iterable[Tensor],
    target: Target,
    fuse: bool,
    viewed: Iterable[Tensor] = (),
) -> list[Step]:
    """Covers some nodes with steps. Those that are `kept` reach memory."""
    steps = cover(Selection(nodes, kept, device.kind, target, fuse, viewed), device)
    return merge_siblings(steps, target) if fuse else steps
