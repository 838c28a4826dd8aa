"""The CPU device: generated kernels, walked by a native loop on a shared pool of threads."""

from functools import cache

from ggjit.backends.cpu.device import CpuDevice
from ggjit.backends.registry import register_backend
from ggjit.kernels.cpu.isa import select_isa

_device_for = cache(CpuDevice)
register_backend("cpu", lambda: [_device_for(select_isa())])
