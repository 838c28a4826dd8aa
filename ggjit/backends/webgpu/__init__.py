"""GPUs through WebGPU: wgpu runs the generated WGSL on Metal, Vulkan or D3D12."""

from __future__ import annotations

import importlib.util
import os
import sys

from ggjit.backends.device import Device
from ggjit.backends.registry import UnavailableError, register_costly_backend

INSTALL = 'pip install "wgpu>=0.33,<0.34"'  # all of the webgpu extra, and right however ggjit was installed

_LINUX_GPUS = ("/dev/dri", "/dev/nvidiactl", "/dev/dxg")


def _is_promising() -> bool:
    may_have_gpu = sys.platform != "linux" or any(map(os.path.exists, _LINUX_GPUS))
    return may_have_gpu and importlib.util.find_spec("wgpu") is not None


def _list_devices() -> list[Device]:
    if importlib.util.find_spec("wgpu") is None:
        raise UnavailableError(f"it needs wgpu: {INSTALL}")
    from ggjit.backends.webgpu.device import list_devices

    return list_devices()


register_costly_backend("webgpu", _list_devices, _is_promising)
