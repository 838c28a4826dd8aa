"""Puts each node on a device, within the share of the graph that each device has room for."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

from ggjit.backends.device import Device
from ggjit.buffers.buffer import BufferType
from ggjit.buffers.host import HOST
from ggjit.graph.dims import Sizes
from ggjit.graph.leaves import Constant, Source
from ggjit.graph.state import State, Write
from ggjit.graph.tensor import Tensor
from ggjit.scheduler.choices import Choice, Choices, Homes, at_home, footprint, may_keep, operands
from ggjit.scheduler.devices import Fleet, pool
from ggjit.scheduler.layers import Shares
from ggjit.scheduler.preparation import Prepared
from ggjit.scheduler.search import Problem, search

_TRIFLE_BYTES = 1 << 16  # a bias or a norm's weights, which go along with any node that is offloaded


class Placement(NamedTuple):
    devices: dict[Tensor, Device]
    choices: Choices
    """What the devices were chosen from."""
    offered: Sequence[Device]


class Division(NamedTuple):
    shares: Shares
    full: Collection[BufferType]
    """The pools that have room for nothing outside their share."""
    is_balanced: bool
    """Whether a device gets all of its share, rather than only the nodes on which it wins."""


class Placer:
    """Places one graph at any sizes, with its weights and states always in the same places."""

    def __init__(self, prepared: Prepared, fleet: Fleet, choices: Choices, homes: Homes, division: Division) -> None:
        self.homes = dict(homes)
        self._fleet, self._all_choices, self._division = fleet, choices, division
        self._results = {result.base for result in prepared.results}
        self._choices = dict(choices)
        self._kept: dict[BufferType, set[Source]] = {memory: set() for memory in division.full}
        if division.shares:
            for position, node in enumerate(choices):
                self._confine(position, node)

    def _confine(self, position: int, node: Tensor) -> None:
        shares, full, is_balanced = self._division
        choice, owners = (self._choices[node], [device for device, share in shares.items() if position in share])
        if is_balanced and owners:
            choice = choice.narrowed(owners.__contains__, f"balancing gave the layer to {owners[0].name}")
        self._choices[node] = choice = choice.narrowed(
            lambda device: pool(device) not in full or pool(device) in map(pool, owners),
            "its memory is taken by other layers",
        )
        for memory in self._kept.keys() & map(pool, choice.devices):
            self._kept[memory].update(x._source for x in operands(node) if isinstance(x, Constant))

    def keeps(self, device: Device, constant: Constant) -> bool:
        """Whether the device reads the constant in place or from a lasting copy, with no upload in each call."""
        if device.supports_buffer_type(HOST):
            return True
        kept = self._kept.get(pool(device))
        return may_keep(device, constant, self._fleet) and (kept is None or constant._source in kept)

    @property
    def has_alternatives(self) -> bool:
        return any(len(choice.devices) > 1 for choice in self._all_choices.values())

    def place(self, sizes: Sizes, spare: dict[Device, int] | None = None) -> Placement:
        """`spare` is the memory, by device, in which it may work on nodes whose weights it does not keep.

        The first call settles where the states live.
        """
        choices = self._choices
        if self.has_alternatives:
            offloaders = {device: room for device, room in (spare or {}).items() if self.offloads(device, sizes)}
            choices = {node: self._choice(node, sizes, offloaders) for node in choices}
        devices = search(Problem(choices, self._results, self.homes, self.keeps, sizes))
        writes_first = sorted(devices, key=lambda node: not isinstance(node, Write))
        for node in writes_first:
            for state in operands(node):
                if isinstance(state, State):
                    self.homes.setdefault(state, devices[node].buffer_type)
        return Placement(devices, choices, self._fleet.general)

    def uploads(self, device: Device, node: Tensor) -> int:
        return sum(x.max_bytes for x in operands(node) if isinstance(x, Constant) and not self.keeps(device, x))

    def offloads(self, device: Device, sizes: Sizes) -> bool:
        return any(
            device in choice.devices and self.uploads(device, node) and device.offload_op(node, sizes)
            for node, choice in self._all_choices.items()
        )

    def _choice(self, node: Tensor, sizes: Sizes, offloaders: dict[Device, int]) -> Choice:
        def can_offload(device: Device) -> bool:
            return (
                device in offloaders
                and sum(footprint(node, device.buffer_type)) <= offloaders[device]
                and (self.uploads(device, node) <= _TRIFLE_BYTES or device.offload_op(node, sizes))
            )

        choice = self._choices[node]
        if not any(isinstance(x, State | Write) for x in operands(node)):
            lent = [d for d in self._all_choices[node].devices if d not in choice.devices and can_offload(d)]
            exclusions = {device: reason for device, reason in choice.exclusions.items() if device not in lent}
            choice = Choice((*choice.devices, *lent), choice.refusals, exclusions)
        if isinstance(node, Write) and node._state in self.homes:
            choice = at_home(choice, self.homes[node._state])
        return choice.narrowed(
            lambda device: not self.uploads(device, node) or can_offload(device),
            "the weights live elsewhere, and are not offloaded",
        )
