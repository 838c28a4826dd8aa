"""The CPU as a device. What it supports is what the kernel registry holds for it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ggjit.backends.backend import Backend
from ggjit.backends.costs import CostModel
from ggjit.backends.cpu import control  # noqa: F401  # it registers its kernel
from ggjit.backends.cpu.backend import CpuBackend, cpu_steps
from ggjit.backends.cpu.costs import MachineModel
from ggjit.backends.cpu.listing import listing
from ggjit.backends.cpu.machine import processor_name, thread_count
from ggjit.backends.cpu.rates import rates_for
from ggjit.backends.device import Device
from ggjit.backends.split import Split, Step
from ggjit.buffers.buffer import BufferType
from ggjit.buffers.host import HOST
from ggjit.buffers.packed import PackedBufferType
from ggjit.cgroups import total_memory
from ggjit.discovery import load_package
from ggjit.graph.tensor import Tensor
from ggjit.kernels import registry
from ggjit.kernels.cpu.isa import Isa
from ggjit.kernels.cpu.launch import Target


class CpuDevice(Device):
    name = "cpu"
    type = "cpu"
    buffer_type = HOST

    def __init__(self, isa: Isa) -> None:
        load_package("ggjit.kernels.cpu.ops")
        self.isa = isa
        self.features = frozenset(isa.features)
        """LLVM's names for the instructions that kernels may use."""
        self.kernel_target = Target(isa, device=self)
        self.description = f"{processor_name()}, {isa}"
        self.memory = total_memory()

    def supports_op(self, node: Tensor) -> registry.Support:
        if node.is_leaf or node.is_view:
            return registry.YES
        return registry.supports(node, "cpu", self.kernel_target)

    def supports_buffer_type(self, buffer_type: BufferType) -> bool:
        return buffer_type.is_host or isinstance(buffer_type, PackedBufferType)

    def generated_code_for_step(self, step: Step, language: str) -> str:
        return listing(step, self.isa, language)

    def model_of_this_machine(self, params: Mapping[str, Any]) -> CostModel:
        return MachineModel(rates_for(self.isa), thread_count(params.get("threads")), self._target(params).exact)

    def _target(self, params: Mapping[str, Any]) -> Target:
        return Target(self.isa, exact=params.get("precision") == "exact", device=self)

    def optimize_without_a_backend(self, split: Split, params: Mapping[str, Any]) -> None:
        split.steps = cpu_steps(split.nodes, split.outputs, self._target(params), params["fuse"], split.viewed)

    def init_backend(self, **params: Any) -> Backend:
        return CpuBackend(self, self._target(params), thread_count(params.get("threads")), params.get("fuse", True))
