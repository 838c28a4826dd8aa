"""Registers a kernel that only CUDA has, above those that all GPUs share."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from ggjit.kernels.gpu.registration import gpu_kernel
from ggjit.kernels.gpu.target import Target
from ggjit.kernels.registry import Support, no


def needs(capability: int) -> Callable[[Target], Support | bool]:
    return lambda target: target.capability >= capability or no(f"it needs sm_{capability}")


cuda_kernel = partial(gpu_kernel, priority=110, requires=needs(75), backends=["cuda"])
