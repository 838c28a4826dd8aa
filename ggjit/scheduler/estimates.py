"""Remembers how long devices estimate that nodes take, since several stages ask."""

from __future__ import annotations

from ggjit.backends.costs import cpu_seconds
from ggjit.backends.device import Device
from ggjit.graph.dims import Sizes
from ggjit.graph.tensor import Tensor


class Estimates:
    """Gives `device.estimate(node, sizes)` for one set of sizes. Devices with the default model share its work."""

    def __init__(self, sizes: Sizes) -> None:
        self.sizes = sizes
        self._on_cpu: dict[Tensor, float] = {}

    def seconds(self, device: Device, node: Tensor) -> float:
        if getattr(device.estimate, "__func__", None) is not Device.estimate:
            return device.estimate(node, self.sizes)
        if (seconds := self._on_cpu.get(node)) is None:
            seconds = self._on_cpu[node] = cpu_seconds(node, self.sizes)
        return seconds / device.speed
