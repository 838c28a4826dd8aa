"""GPUs through WebGPU: wgpu runs the generated WGSL on Metal, Vulkan or D3D12."""

from __future__ import annotations

import importlib.util

from ggjit.backends.device import Device
from ggjit.backends.registry import UnavailableError, register_unverified_backend

INSTALL = 'pip install "wgpu>=0.33,<0.34"'  # all of the webgpu extra, and right however ggjit was installed


def _list_devices() -> list[Device]:
    if importlib.util.find_spec("wgpu") is None:
        raise UnavailableError(f"it needs wgpu: {INSTALL}")
    from ggjit.backends.webgpu.device import list_devices

    return list_devices()


register_unverified_backend("webgpu", _list_devices)
