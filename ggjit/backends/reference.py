"""The reference device: plain NumPy, from each op's own definition. It is slow, and supports everything."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ggjit.backends.arrays import ArrayBackend
from ggjit.backends.backend import Backend
from ggjit.backends.device import Device
from ggjit.backends.registry import register_backend
from ggjit.backends.split import Split
from ggjit.cgroups import total_memory
from ggjit.graph.tensor import Tensor
from ggjit.kernels.registry import YES, Support


def name_steps(split: Split) -> None:
    for step in split.steps:
        step.kernel, step.reason = "numpy", "the op's own definition"


class ReferenceBackend(ArrayBackend):
    def graph_optimize(self, split: Split) -> None:
        name_steps(split)


class ReferenceDevice(Device):
    name = "reference"
    type = "cpu"
    description = "NumPy in float64"
    priority = -100
    speed = 0.01

    def __init__(self) -> None:
        self.memory = total_memory()

    def supports_op(self, node: Tensor) -> Support:
        return YES

    def optimize_without_a_backend(self, split: Split, params: Mapping[str, Any]) -> None:
        name_steps(split)

    def init_backend(self, **params: Any) -> Backend:
        return ReferenceBackend(self)


_DEVICES = [ReferenceDevice()]
register_backend("reference", lambda: _DEVICES)
