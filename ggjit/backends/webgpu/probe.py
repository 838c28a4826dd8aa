"""Asks wgpu for its adapters. Run as a script, it prints their descriptions as JSON.

To list adapters, wgpu loads every graphics driver on the machine, and a faulty one ends the process. So ggjit lists
them by running this script, and loads drivers into the user's process only when a plan uses an adapter.
"""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Iterator
from typing import Any

import wgpu


@contextlib.contextmanager
def _without_device_select() -> Iterator[None]:
    """Turns off Mesa's Vulkan layer that puts the display's GPU first; ggjit ranks the adapters itself.

    The layer connects to the X server. Where there is none, it frees an invalid pointer if the process holds two
    copies of libxcb, as it does once pygraphviz's wheel is imported.
    """
    is_ours = "NODEVICE_SELECT" not in os.environ
    os.environ.setdefault("NODEVICE_SELECT", "1")
    try:
        yield
    finally:
        if is_ours:
            os.environ.pop("NODEVICE_SELECT", None)


def native_adapters() -> list[Any]:
    from wgpu.backends.wgpu_native.extras import set_instance_extras

    with _without_device_select():
        with contextlib.suppress(RuntimeError):  # the program already uses wgpu, and has made its own choice
            set_instance_extras(backends=["Primary"])  # starting OpenGL is slow, and may write to the terminal
        return list(wgpu.gpu.enumerate_adapters_sync())


def described(native: Any) -> dict[str, Any]:
    return {"info": dict(native.info), "limits": dict(native.limits), "features": sorted(native.features)}


if __name__ == "__main__":
    print("\n" + json.dumps([described(each) for each in native_adapters()]), flush=True)
    os._exit(0)  # before a driver's exit handlers can print or fail
