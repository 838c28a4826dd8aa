"""The devices of one compile: which are fast, which share memory, which one a pin means, and what they support."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Sequence

from ggjit.backends import registry
from ggjit.backends.device import Device
from ggjit.buffers.buffer import BufferType
from ggjit.buffers.host import HOST
from ggjit.cgroups import total_memory
from ggjit.errors import ArgumentError, DeviceError
from ggjit.graph.bodies import nodes_within
from ggjit.graph.leaves import Placeholder
from ggjit.graph.scopes import Pin
from ggjit.graph.tensor import Tensor
from ggjit.kernels.registry import Support, no

Devices = Sequence[str | Device] | str | Device | None

MUCH_SLOWER = 10


def pool(device: Device) -> BufferType:
    """The memory pool that a device allocates from, named by a buffer type. All devices on host memory share one."""
    return HOST if device.buffer_type.is_host else device.buffer_type


def fastest(devices: Iterable[Device]) -> list[Device]:
    """The devices that are not much slower than the best. An accelerator runs too few ops to count as the best."""
    devices = list(devices)
    pace = max((device.speed for device in devices if device.type != "accelerator"), default=0)
    return [device for device in devices if device.speed * MUCH_SLOWER > pace]


class DeviceSet:
    """The devices that were asked for, or else the automatic ones, and any others that nodes are pinned to."""

    def __init__(
        self, asked: Devices, nodes: Sequence[Tensor], driver: Callable[[Sequence[Device]], Device] | None = None
    ) -> None:
        self.general = _resolved(asked)
        """The devices that may take any node, by priority."""
        self._pins: dict[Pin, Device] = {device: device for device in self.general}
        control = [node for node in nodes if node.definition.has_bodies and not node.number]
        for node in (*nodes, *(inner for holder in control for inner in nodes_within(holder))):
            if node.pin is not None and node.pin not in self._pins and not node.is_view and node.op != "input":
                self._pins[node.pin] = self._find(node, open_ended=asked is None)
        self._driver: Device | None = None
        best = max(self.general, key=lambda device: (device.type != "accelerator", device.speed))
        if driver and not all(self._asked(best, node) for node in control):
            self._driver = driver(self.general)
            self.general = [*self.general, self._driver]
        self.all = list(dict.fromkeys([*self.general, *self._pins.values()]))
        self.fast = fastest(self.general)
        self.peers = [device for device in self.fast if device.type != "accelerator"]
        """The devices among which `balance` shares out the work."""
        ranked = sorted(self.all, key=lambda device: (device.type != "accelerator", device.speed))
        self.owners = {pool(device): device for device in ranked}
        """The main device on each pool."""
        self.room = {memory: device.free_memory for memory, device in self.owners.items() if memory is not HOST}
        """The bytes that are free in each pool."""
        is_outline = any(isinstance(node, Placeholder) for node in nodes)  # it is not meant for this machine
        self.room[HOST] = sys.maxsize if is_outline else total_memory()
        self._verdicts: dict[Device, dict[Tensor, Support | bool]] = {device: {} for device in self.all}

    def _find(self, node: Tensor, open_ended: bool) -> Device:
        pin = node.pin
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
        return self._pins.get(node.pin)

    def verdict(self, device: Device, node: Tensor) -> Support | bool:
        """The answer of `device.supports_op(node)`, which is asked only once."""
        known = self._verdicts[device]
        if (verdict := known.get(node)) is None:
            verdict = known[node] = self._asked(device, node)
        return verdict

    def _asked(self, device: Device, node: Tensor) -> Support | bool:
        """A device runs the whole of a body, so it cannot take one with a node that is pinned to another."""
        if node.definition.has_bodies and device is not self._driver:
            for inner in nodes_within(node):
                if not inner.is_view and (pinned := self.pin_of(inner)) not in (None, device):
                    return no(f"{inner.op} in its body is pinned to {getattr(pinned, 'name', '')}")
        return device.supports_op(node)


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
