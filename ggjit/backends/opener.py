"""Opens the backends of one compile, so that the one that optimised a split can go on to run it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ggjit.backends.backend import Backend
from ggjit.backends.device import Device
from ggjit.backends.split import Split


class BackendOpener:
    """All its backends get the same parameters."""

    def __init__(self, params: Mapping[str, Any]) -> None:
        self._params = params
        self._open: dict[Device, Backend] = {}

    def optimize(self, split: Split) -> None:
        """Has a backend of the split's device choose its steps. The opener keeps that backend, to be taken."""
        if split.device not in self._open:
            self._open[split.device] = split.device.init_backend(**self._params)
        self._open[split.device].graph_optimize(split)

    def take(self, device: Device) -> Backend:
        """A backend of the device, which the caller must close."""
        return self._open.pop(device) if device in self._open else device.init_backend(**self._params)

    def close(self) -> None:
        """Closes the backends that nobody has taken. The opener can still open more."""
        while self._open:
            self._open.popitem()[1].close()
