"""What the blas device supports, and what that costs."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ggjit.backends import costs
from ggjit.backends.backend import Backend
from ggjit.backends.blas.backend import BlasBackend, name_steps
from ggjit.backends.blas.routines import ROUTINES
from ggjit.backends.cpu.machine import thread_count
from ggjit.backends.device import Device
from ggjit.backends.split import Split
from ggjit.cgroups import total_memory
from ggjit.graph.dims import Sizes, resolve, upper
from ggjit.graph.dtypes import COMPLEX64, COMPLEX128, FLOAT32, FLOAT64
from ggjit.graph.tensor import Tensor
from ggjit.kernels.registry import YES, Support, no

_CALL_SECONDS = 10e-6  # of Python, for each node
_PRODUCT_SECONDS = 200e-6  # a product also holds back the library's threads, and starts its own
_LEAST_FLOPS = 1 << 24  # of a product; the CPU is estimated to do so few in less time than that


class BlasDevice(Device):
    name = "blas"
    type = "accelerator"
    priority = -10

    def __init__(self) -> None:
        dependencies = np.show_config(mode="dicts").get("Build Dependencies", {})
        library = dependencies.get("blas", {}).get("name", "an unknown library")
        self.description = f"large products, factorisations, FFTs and sorts, by NumPy on {library}"
        self.memory = total_memory()
        # Accelerate has Apple's matrix unit to itself. Other libraries run on the cpu device's vector units,
        # and pack the weights again in each call.
        self.speed = 3 if library == "accelerate" else 0.8

    def supports_op(self, node: Tensor) -> Support:
        if node.is_leaf or node.is_view or node.op in ROUTINES:
            return YES
        if node.op not in ("matmul", "linear"):
            return no("it computes only products, factorisations, FFTs and sorts")
        if node.dtype not in (FLOAT32, FLOAT64, COMPLEX64, COMPLEX128) or any(
            x.dtype is not node.dtype for x in node.inputs
        ):
            return no("the operands must both be float32, or both have one wider float or complex dtype")
        return YES if upper(node.flops) >= _LEAST_FLOPS else no("the product is too small")

    def estimate(self, node: Tensor, sizes: Sizes) -> float:
        if routine := ROUTINES.get(node.op):
            shape = resolve(node.inputs[0].shape, sizes)
            parts = math.prod(shape[: -routine.axes]) if math.prod(shape[-routine.axes :]) in routine.shared else 1
            model = costs.plans_model.get() or costs.NOMINAL
            return _CALL_SECONDS + model.library_seconds(routine.seconds(node, sizes), parts)
        return _PRODUCT_SECONDS + super().estimate(node, sizes)

    def optimize_without_a_backend(self, split: Split, params: Mapping[str, Any]) -> None:
        name_steps(split)

    def init_backend(self, **params: Any) -> Backend:
        return BlasBackend(self, thread_count(params.get("threads")))
