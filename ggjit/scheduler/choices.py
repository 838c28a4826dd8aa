"""Finds which devices may take each node, whatever that costs, and why the others may not."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import NamedTuple

from ggjit.backends.device import Device
from ggjit.buffers.buffer import Buffer, BufferType
from ggjit.buffers.host import HOST
from ggjit.errors import DeviceError, OutOfMemoryError, warn
from ggjit.graph.state import State, Write
from ggjit.graph.tensor import Tensor
from ggjit.scheduler.devices import MUCH_SLOWER, DeviceSet, pool
from ggjit.scheduler.rewriting import RewrittenGraph


class DeviceChoice(NamedTuple):
    """The devices that a node may be placed on."""

    devices: tuple[Device, ...]
    refusals: Mapping[Device, str]
    """The devices that do not support the node, with their reasons."""
    exclusions: Mapping[Device, str] = {}
    """The devices that support it but are ruled out, with the reasons."""

    def narrowed(self, keep: Callable[[Device], object], reason: str) -> DeviceChoice:
        """The choice without the devices that fail a test, unless they all do."""
        kept = tuple(filter(keep, self.devices))
        if len(kept) in (0, len(self.devices)):
            return self
        lost = {device: reason for device in self.devices if device not in kept}
        return DeviceChoice(kept, self.refusals, {**self.exclusions, **lost})


Choices = dict[Tensor, DeviceChoice]
Homes = dict[State, BufferType]


def footprint(node: Tensor, buffer_type: BufferType) -> list[int]:
    """The bytes of each tensor that must be in memory for a node to run."""
    return list(map(buffer_type.alloc_size, {x.home: None for x in (*node.results, *node.inputs)}))


def settled_homes(graph: RewrittenGraph, devices: DeviceSet) -> Homes:
    """The memory of each state that already has one, through an earlier plan or a pin."""
    homes: Homes = {}
    for state in graph.nodes:
        if isinstance(state, State):
            pinned = devices.pin_of(state)
            if isinstance(state.storage, Buffer):
                homes[state] = state.storage.type
            elif pinned:
                homes[state] = pinned.buffer_type
    return homes


def find_choices(graph: RewrittenGraph, devices: DeviceSet, only_sensible: bool = True) -> Choices:
    """Nodes with equal choices share one object, so that most of the work is done once for each.

    With `only_sensible`, it also rules out devices that are much slower, lack a node's state, or are too small.
    """
    homes, has_own_memory = settled_homes(graph, devices), set(devices.owners) != {HOST}
    by_refusals: dict[Hashable, DeviceChoice] = {}
    finals: dict[int, DeviceChoice] = {}

    def choose(node: Tensor) -> DeviceChoice:
        pinned = devices.pin_of(node)
        offered = devices.general if pinned is None else devices.all
        reasons = [
            None if (verdict := devices.verdict(device, node)) else getattr(verdict, "reason", "no reason given")
            for device in offered
        ]
        if (shared := by_refusals.get(key := (pinned, *reasons))) is None:
            refusals = {device: reason for device, reason in zip(offered, reasons, strict=True) if reason is not None}
            shared = by_refusals[key] = _supporting(node, offered, refusals, pinned)
            finals[id(shared)] = _without_outclassed(shared)
        if not only_sensible:
            return shared
        choice = shared
        if isinstance(node, Write) and (home := homes.get(node.state)):
            if pinned and not pinned.supports_buffer_type(home):
                raise DeviceError(f"{node} is pinned to {pinned.name}, but its state lives in {home.name} memory")
            choice = at_home(choice, home)
        if has_own_memory:
            choice = _with_room(node, choice)
        return finals[id(shared)] if choice is shared else _without_outclassed(choice)

    return {node: choose(node) for node in graph.operands}


def _supporting(
    node: Tensor, offered: Sequence[Device], refusals: Mapping[Device, str], pinned: Device | None
) -> DeviceChoice:
    if pinned and pinned in refusals:
        raise DeviceError(f"{node} is pinned to {pinned.name}, which refuses it ({refusals[pinned]})")
    if len(refusals) == len(offered):
        raise DeviceError(f"no device supports {node}: {refusals_text(refusals)}")
    choice = DeviceChoice(tuple(device for device in offered if device not in refusals), refusals)
    return (
        choice.narrowed(lambda device: device is pinned, f"the node is pinned to {pinned.name}") if pinned else choice
    )


def at_home(choice: DeviceChoice, home: BufferType) -> DeviceChoice:
    """A write goes to its state. If no device there supports it, the state makes a round trip instead."""
    return choice.narrowed(lambda d: d.supports_buffer_type(home), f"the state lives in {home.name} memory")


def _with_room(node: Tensor, choice: DeviceChoice) -> DeviceChoice:
    """Rules out devices that are too small. All their memory counts, as other plans may hold the same weights there."""
    too_small = []
    for device in choice.devices:
        buffer_type = device.buffer_type
        if not buffer_type.is_host:
            sizes = footprint(node, buffer_type)
            if max(sizes) > buffer_type.max_size or sum(sizes) > device.memory:
                too_small.append(device)
    if not too_small:
        return choice
    choice = choice.narrowed(lambda device: device not in too_small, "the node's tensors do not fit in it")
    device = choice.devices[0]
    if (size := max(footprint(node, device.buffer_type))) > (most := device.buffer_type.max_size):
        raise OutOfMemoryError(f"{node} has a tensor of {size:,} bytes; a buffer of {device.name} holds {most:,}")
    return choice


def _without_outclassed(choice: DeviceChoice) -> DeviceChoice:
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


def report_slow_nodes(choices: Choices, devices: DeviceSet, strict: bool) -> None:
    """Warns once of the nodes that no fast device supports, unless the user pinned them."""
    slow = [
        node
        for node, choice in choices.items()
        if len(choice.refusals) >= len(devices.fast)
        and node.pin is None
        and all(device in choice.refusals for device in devices.fast)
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
