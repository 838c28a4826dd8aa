"""Answers the scheduler's questions about time, and remembers the answers, since several stages ask."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ggjit.backends import costs
from ggjit.backends.device import Device, IsSimulated
from ggjit.backends.split import Step
from ggjit.graph.dims import Sizes
from ggjit.graph.tensor import Tensor


def model_for(devices: Sequence[Device], nodes: Sequence[Tensor], params: Mapping[str, Any]) -> costs.CostModel:
    """If any device is simulated, the nominal CPU prices them all, so that the plan is the same on every machine."""
    cpu = next((device for device in devices if isinstance(device, costs.ModelsThisMachine)), None)
    if cpu is None or any(isinstance(device, IsSimulated) for device in devices):
        return costs.NOMINAL
    return cpu.model_of_this_machine(params).for_graph(nodes)


class Estimates:
    """The seconds that a graph's nodes and steps take on each device, at one set of sizes."""

    def __init__(self, sizes: Sizes, model: costs.CostModel = costs.NOMINAL) -> None:
        self.sizes, self.model = sizes, model
        self._on_cpu: dict[Tensor | Step, float] = {}
        self._asked: dict[tuple[Device, Tensor], float] = {}

    def at(self, sizes: Sizes) -> Estimates:
        return self if sizes == self.sizes else Estimates(sizes, self.model)

    def seconds(self, device: Device, node: Tensor) -> float:
        """Of a node that is a step of its own."""
        if _has_own_estimate(device):
            return self._ask(device, node)
        if (seconds := self._on_cpu.get(node)) is None:
            results = node.results
            seconds = self._on_cpu[node] = self.model.seconds(results, results, self.sizes)
        return seconds / device.speed

    def step_seconds(self, step: Step, device: Device | None = None) -> float:
        """Of a step on its own device, or on another that fuses the same nodes."""
        device, nodes = device or step.device, [node for node in step.nodes if not (node.is_view or node.is_leaf)]
        if len(nodes) < 2 or self.model is costs.NOMINAL or _has_own_estimate(device):
            return sum([self.seconds(device, node) for node in nodes if not node.number])
        if (seconds := self._on_cpu.get(step)) is None:
            seconds = self._on_cpu[step] = self.model.seconds(nodes, (*step.outputs, nodes[-1]), self.sizes)
        return seconds / device.speed

    def limits(self, step: Step) -> tuple[float, float]:
        """The flops and the bytes a second that its device could reach. A much slower one has the CPU's limits."""
        flops, size = self.model.limits(step.nodes, (*step.outputs, step.nodes[-1]), self.sizes)
        speed = step.device.speed if step.device.type != "cpu" else 1
        return flops * speed, size * speed

    def task_seconds(self, device: Device) -> float:
        """What it costs the host to give a device one more split or copy."""
        return self.model.task_seconds * device.asynchronous

    def _ask(self, device: Device, node: Tensor) -> float:
        if (seconds := self._asked.get((device, node))) is None:
            token = costs.plans_model.set(self.model)
            try:
                seconds = self._asked[device, node] = device.estimate(node, self.sizes)
            finally:
                costs.plans_model.reset(token)
        return seconds


def _has_own_estimate(device: Device) -> bool:
    return getattr(device.estimate, "__func__", None) is not Device.estimate
