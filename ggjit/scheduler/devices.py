"""The devices of one compile: which are fast, which share memory, and which one a pin means."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from ggjit.backends import registry
from ggjit.backends.device import Device
from ggjit.buffers.buffer import BufferType
from ggjit.buffers.host import HOST
from ggjit.cgroups import total_memory
from ggjit.errors import ArgumentError, DeviceError
from ggjit.graph.scopes import Pin
from ggjit.graph.tensor import Tensor

Devices = Sequence[str | Device] | str | Device | None

MUCH_SLOWER = 10


def pool(device: Device) -> BufferType:
    """Stands for the memory that a device draws on. Devices that compute in host memory share one."""
    return HOST if device.buffer_type.is_host else device.buffer_type


def fastest(devices: Iterable[Device]) -> list[Device]:
    """Those that are not much slower than the best. An accelerator does too little to set the pace."""
    devices = list(devices)
    pace = max((device.speed for device in devices if device.type != "accelerator"), default=0)
    return [device for device in devices if device.speed * MUCH_SLOWER > pace]


class Fleet:
    def __init__(self, asked: Devices, nodes: Iterable[Tensor]) -> None:
        self.general = _resolved(asked)
        """The devices that may take any node, by priority."""
        self._pins: dict[Pin, Device] = {}
        for node in nodes:
            if node._pin is not None and node._pin not in self._pins and not node.is_view and node.op != "input":
                self._pins[node._pin] = self._find(node, open_ended=asked is None)
        self.devices = list(dict.fromkeys([*self.general, *self._pins.values()]))
        self.fast = fastest(self.general)
        ranked = sorted(self.devices, key=lambda device: (device.type != "accelerator", device.speed))
        self.owners = {pool(device): device for device in ranked}
        """The main device on each pool."""
        self.room = {
            memory: total_memory() if memory is HOST else device.free_memory for memory, device in self.owners.items()
        }
        self.room.setdefault(HOST, total_memory())

    def _find(self, node: Tensor, open_ended: bool) -> Device:
        pin = node._pin
        assert isinstance(pin, str | Device)
        for device in self.general:
            if device is pin or device.name == pin:
                return device
        if open_ended:
            try:
                return registry.device(pin)
            except DeviceError as error:
                raise DeviceError(f"{node} is pinned to {pin!r}, but {error}") from None
        name, names = getattr(pin, "name", pin), [device.name for device in self.general]
        raise DeviceError(f"{node} is pinned to {name}, which is not among the plan's devices {names}")

    def pin_of(self, node: Tensor) -> Device | None:
        return self._pins.get(node._pin)


def _resolved(asked: Devices) -> list[Device]:
    if asked is None:
        return registry.automatic_devices()
    several = isinstance(asked, Iterable) and not isinstance(asked, str)
    devices = list(dict.fromkeys(map(registry.device, asked if several else [asked])))  # type: ignore[arg-type]
    if len({device.name for device in devices}) < len(devices):
        raise ArgumentError(f"devices must have different names, not {[device.name for device in devices]}")
    if not devices:
        raise ArgumentError("devices is empty; name at least one, or leave it out to use them all")
    return sorted(devices, key=lambda device: -device.priority)
