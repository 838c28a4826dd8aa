"""Answers the scheduler's questions about time, and remembers the answers, since several stages ask."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from ggjit.backends import costs
from ggjit.backends.device import Device
from ggjit.backends.split import Step
from ggjit.graph.dims import Sizes
from ggjit.graph.tensor import Tensor


class Estimates:
    """The seconds that a graph's nodes and steps take on each device, at one set of sizes."""

    def __init__(self, sizes: Sizes, cpu: costs.CpuModel = costs.NOMINAL_CPU, nodes: Sequence[Tensor] = ()) -> None:
        self.sizes = sizes
        self._machine, self._nodes = cpu, nodes
        self._cpu = cpu.running(nodes, sizes)
        self._on_cpu: dict[Tensor, float] = {}

    @classmethod
    def for_plan(
        cls, nodes: Sequence[Tensor], devices: Iterable[Device], params: Mapping[str, Any], sizes: Sizes
    ) -> Estimates:
        """`nodes` is the whole graph, with its leaves, and `params` is what backends get.

        If any device is simulated, the nominal CPU prices them all, so that the plan is the same on every machine.
        """
        is_nominal = any(device.is_simulated for device in devices)
        return cls(sizes, costs.NOMINAL_CPU if is_nominal else costs.this_cpu(params), nodes)

    def at(self, sizes: Sizes) -> Estimates:
        return self if sizes == self.sizes else Estimates(sizes, self._machine, self._nodes)

    def seconds(self, device: Device, node: Tensor) -> float:
        """Of a node that is a step of its own."""
        if _has_own_estimate(device):
            return self._asked(device, node)
        if (seconds := self._on_cpu.get(node)) is None:
            results = node.results
            seconds = self._on_cpu[node] = self._cpu.seconds(results, results, self.sizes)
        return seconds / device.speed

    def step_seconds(self, step: Step) -> float:
        return self.fused_seconds(step.device, step.nodes, (*step.outputs, *step.nodes[-1].results))

    def fused_seconds(self, device: Device, nodes: Sequence[Tensor], stored: Collection[Tensor]) -> float:
        """Of some nodes in one kernel, with all their results. Only those that are `stored` reach memory."""
        nodes = [node for node in nodes if not (node.is_view or node.is_leaf)]
        if len(nodes) == 1 or _has_own_estimate(device):
            return sum([self.seconds(device, node) for node in nodes if not node.number])
        return self._cpu.seconds(nodes, stored, self.sizes) / device.speed if nodes else 0.0

    def handoff_seconds(self, tensor: Tensor) -> float:
        """Of a tensor that passes between two devices which share its memory, so that no kernel can fuse it away."""
        return costs.handoff_seconds(tensor, self.sizes, self._cpu)

    def _asked(self, device: Device, node: Tensor) -> float:
        token = costs.plans_cpu.set(self._cpu)
        try:
            return device.estimate(node, self.sizes)
        finally:
            costs.plans_cpu.reset(token)


def _has_own_estimate(device: Device) -> bool:
    return getattr(device.estimate, "__func__", None) is not Device.estimate
