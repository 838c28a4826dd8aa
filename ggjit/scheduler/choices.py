"""Which devices may take each node, whatever that costs, and why the others may not."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from ggjit.backends.device import Device
from ggjit.buffers.buffer import Buffer, BufferType
from ggjit.buffers.host import HOST
from ggjit.errors import DeviceError, OutOfMemoryError, warn
from ggjit.graph.leaves import Constant
from ggjit.graph.state import State, Write
from ggjit.graph.tensor import Tensor
from ggjit.scheduler.devices import MUCH_SLOWER, Fleet, pool


class Choice(NamedTuple):
    devices: tuple[Device, ...]
    refusals: Mapping[Device, str]
    """The devices that do not support the node."""
    exclusions: Mapping[Device, str] = {}
    """Those that do, but are ruled out."""

    def narrowed(self, keep: Callable[[Device], object], reason: str) -> Choice:
        """Without the devices that fail a test, unless they all do."""
        kept = tuple(filter(keep, self.devices))
        if len(kept) in (0, len(self.devices)):
            return self
        lost = {device: reason for device in self.devices if device not in kept}
        return Choice(kept, self.refusals, {**self.exclusions, **lost})


Choices = dict[Tensor, Choice]
Homes = dict[State, BufferType]


def operands(node: Tensor) -> list[Tensor]:
    """The tensors whose memory a node reads, once each."""
    return list(dict.fromkeys([x.base for x in node.inputs]))


def footprint(node: Tensor, buffer_type: BufferType) -> list[int]:
    """The bytes of each tensor that must be in memory for a node to run."""
    return [buffer_type.alloc_size(x) for x in dict.fromkeys(x._home for x in (node, *node.inputs))]


def settled_homes(nodes: Iterable[Tensor], fleet: Fleet) -> Homes:
    """Where states already live, through an earlier plan or a pin."""
    homes: Homes = {}
    for state in nodes:
        if isinstance(state, State):
            pinned = fleet.pin_of(state)
            if isinstance(state._storage, Buffer):
                homes[state] = state._storage.type
            elif pinned:
                homes[state] = pinned.buffer_type
    return homes


def find_choices(nodes: Iterable[Tensor], fleet: Fleet, homes: Homes) -> Choices:
    computed = (node for node in nodes if not (node.is_leaf or node.is_view))
    return {node: _choice(node, fleet, homes) for node in computed}


def _choice(node: Tensor, fleet: Fleet, homes: Homes) -> Choice:
    pinned = fleet.pin_of(node)
    offered = fleet.general if pinned is None else fleet.devices
    verdicts = {device: device.supports_op(node) for device in offered}
    refusals = {d: getattr(no, "reason", "no reason given") for d, no in verdicts.items() if not no}
    if pinned in refusals:
        raise DeviceError(f"{node} is pinned to {pinned.name}, which refuses it ({refusals[pinned]})")
    if len(refusals) == len(offered):
        raise DeviceError(f"no device supports {node}: {refusals_text(refusals)}")
    choice = Choice(tuple(device for device in offered if device not in refusals), refusals)
    if pinned:
        choice = choice.narrowed(lambda device: device is pinned, f"the node is pinned to {pinned.name}")
    if isinstance(node, Write) and (home := homes.get(node._state)):
        if pinned and not pinned.supports_buffer_type(home):
            raise DeviceError(f"{node} is pinned to {pinned.name}, but its state lives in {home.name} memory")
        choice = at_home(choice, home)
    if len(fleet.owners) > 1 or HOST not in fleet.owners:
        choice = choice.narrowed(lambda device: _holds(device, node, fleet), "the node's tensors do not fit in it")
        _require_buffers(node, choice.devices[0])
    return _without_outclassed(choice) if len(choice.devices) > 1 else choice


def at_home(choice: Choice, home: BufferType) -> Choice:
    """A write goes to its state. If no device there supports it, the state makes a round trip instead."""
    return choice.narrowed(lambda d: d.supports_buffer_type(home), f"the state lives in {home.name} memory")


def _holds(device: Device, node: Tensor, fleet: Fleet) -> bool:
    """Against all of its memory, not what is free: other plans may hold the same weights there."""
    sizes = footprint(node, device.buffer_type)
    return pool(device) is HOST or (max(sizes) <= device.buffer_type.max_size and sum(sizes) <= device.memory)


def _require_buffers(node: Tensor, device: Device) -> None:
    if (size := max(footprint(node, device.buffer_type))) > (most := device.buffer_type.max_size):
        raise OutOfMemoryError(f"{node} has a tensor of {size:,} bytes; a buffer of {device.name} holds {most:,}")


def _without_outclassed(choice: Choice) -> Choice:
    """A much slower device on the same memory cannot win, so the search need not try it."""

    def has_a_chance(device: Device) -> bool:
        return not any(
            other.speed >= MUCH_SLOWER * device.speed
            and other.latency <= device.latency
            and pool(other) is pool(device)
            for other in choice.devices
        )

    return choice.narrowed(has_a_chance, "it is much slower")


def refusals_text(refusals: Mapping[Device, str]) -> str:
    return "; ".join(f"{device.name} refuses it ({reason})" for device, reason in refusals.items())


def may_keep(device: Device, constant: Constant, fleet: Fleet) -> bool:
    pinned = fleet.pin_of(constant)
    return pinned is None or pool(pinned) is pool(device)


def report_slow_nodes(choices: Choices, fleet: Fleet, strict: bool) -> None:
    """Warns once of the nodes that no fast device supports, unless the user pinned them."""
    slow = [
        node
        for node, choice in choices.items()
        if len(choice.refusals) >= len(fleet.fast)
        and node._pin is None
        and all(device in choice.refusals for device in fleet.fast)
    ]
    if slow:
        choice = choices[slow[0]]
        device = max(choice.devices, key=lambda device: device.speed)
        others = f" (and {len(slow) - 1} more nodes)" if slow[1:] else ""
        message = f"{slow[0]}{others} can run only on {device.name}, which is slow: "
        message += refusals_text(choice.refusals)
        if strict:
            raise DeviceError(message)
        warn(message)
