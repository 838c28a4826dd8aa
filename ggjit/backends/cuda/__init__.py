"""NVIDIA GPUs, through their driver alone: kernels are PTX, and a split is a CUDA graph."""

from ggjit.backends.device import Device
from ggjit.backends.registry import register_unverified_backend


def _devices() -> list[Device]:
    from ggjit.backends.cuda import driver

    count = driver.count_devices()
    from ggjit.backends.cuda.device import usable_devices

    return usable_devices(count)


register_unverified_backend("cuda", _devices)
