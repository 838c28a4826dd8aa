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
from ggjit.scheduler.choices import Choices, DeviceChoice, Homes, at_home, footprint
from ggjit.scheduler.devices import DeviceSet, pool
from ggjit.scheduler.estimates import Estimates, model_for
from ggjit.scheduler.layers import Shares
from ggjit.scheduler.options import CompileOptions
from ggjit.scheduler.policies import POLICIES, Policy
from ggjit.scheduler.policies.users import ask
from ggjit.scheduler.splitting import Run
from ggjit.scheduler.stages import StagedGraph
from ggjit.scheduler.task_graph import PlacementProblem, TaskGraph

_TRIFLE_BYTES = 1 << 16  # a bias or a norm's weights, which go along with any node that is offloaded


class Placement(NamedTuple):
    devices: dict[Tensor, Device]
    homes: Homes
    """The memory in which each state lives."""
    choices: Choices
    """What each node's device was chosen from."""
    offered: Sequence[Device]
    estimates: Estimates
    """The nodes' times, at the sizes that they were placed for."""
    runs: list[Run]
    """The nodes of each split, in an order that computes them."""
    policy: Policy


class LayerDivision(NamedTuple):
    """How the graph's layers are divided among devices, for lack of memory or for balance."""

    shares: Shares
    full: Collection[BufferType]
    """The pools that have room for nothing outside their share."""
    is_balanced: bool
    """Whether a device gets all of its share, rather than only the nodes on which it wins."""


class Placer:
    """Places one graph at any sizes, with its weights always kept on the same devices."""

    def __init__(
        self, graph: StagedGraph, devices: DeviceSet, choices: Choices, division: LayerDivision, options: CompileOptions
    ) -> None:
        self.graph, self.devices, self._policy = graph, devices, options.policy
        self._model = model_for(devices.all, graph.nodes, options.backend_params)
        self.has_alternatives = any(len(choice.devices) > 1 for choice in choices.values())
        self._all_choices, self._division = choices, division
        self._choices = dict(choices)
        self._kept: dict[BufferType, set[Source]] = {memory: set() for memory in division.full}
        if division.shares:
            for position, node in enumerate(choices):
                self._confine(position, node)
        constants = [node for node in graph.nodes if isinstance(node, Constant)]
        self.keeps_all_weights = all(self.keeps(device, x) for device in devices.all for x in constants)
        """Whether no placement could need to upload weights in each call."""

    def _confine(self, position: int, node: Tensor) -> None:
        """Limits a node to the devices that have its layer, and notes the weights that they must keep for it."""
        shares, full, is_balanced = self._division
        choice, owners = (self._choices[node], [device for device, share in shares.items() if position in share])
        if is_balanced and owners:
            choice = choice.narrowed(owners.__contains__, f"balancing gave the layer to {owners[0].name}")
        self._choices[node] = choice = choice.narrowed(
            lambda device: pool(device) not in full or pool(device) in map(pool, owners),
            "its memory is taken by other layers",
        )
        for memory in self._kept.keys() & map(pool, choice.devices):
            self._kept[memory].update(x.source for x in self.graph.operands[node] if isinstance(x, Constant))

    def keeps(self, device: Device, constant: Constant) -> bool:
        """Whether the device reads the constant in place or from a lasting copy, with no upload in each call."""
        if device.supports_buffer_type(HOST):
            return True
        kept = self._kept.get(pool(device))
        pinned = self.devices.pin_of(constant)
        return (pinned is None or pool(pinned) is pool(device)) and (kept is None or constant.source in kept)

    def place(self, sizes: Sizes, homes: Homes, spare: dict[Device, int] | None = None) -> Placement:
        """Places every node. A state that is not in `homes` goes to the device that writes it, or first reads it.

        `spare` is the memory, by device, in which it may work on nodes whose weights it does not keep.
        """
        choices, estimates = self._choices, Estimates(sizes, self._model)
        if self.has_alternatives and not callable(self._policy):
            offloaders = {device: room for device, room in (spare or {}).items() if self.offloads(device, sizes)}
            affected = [node for node in choices if isinstance(node, Write)] if self.keeps_all_weights else choices
            choices = choices | {node: self._choice(node, sizes, homes, offloaders) for node in affected}
        devices, runs = self._arranged(PlacementProblem(self.graph, choices, homes, self.keeps, estimates))
        offered = self.devices.general
        return Placement(devices, self._homes(devices, homes), choices, offered, estimates, runs, self._policy)

    def _arranged(self, problem: PlacementProblem) -> tuple[dict[Tensor, Device], list[Run]]:
        nodes, policy = list(problem.choices), self._policy
        offered = {device for choice in problem.choices.values() for device in choice.devices}
        is_one_lane = len(offered) == 1 and not any(device.asynchronous for device in offered)
        if not nodes or (is_one_lane and policy == "default"):
            return {node: choice.devices[0] for node, choice in problem.choices.items()}, [nodes] * len(offered)
        tasks = TaskGraph(problem)
        found = ask(policy, tasks, self.devices.general) if callable(policy) else POLICIES[policy](tasks)
        devices = {node: tasks.devices[place] for node, place in zip(nodes, found.places, strict=True)}
        return devices, [[nodes[number] for number in run] for run in found.ordered_runs]

    def _homes(self, devices: dict[Tensor, Device], settled: Homes) -> Homes:
        homes = dict(settled)
        if any(isinstance(node, State) and node not in homes for node in self.graph.nodes):
            for node in sorted(devices, key=lambda node: not isinstance(node, Write)):
                for state in self.graph.operands[node]:
                    if isinstance(state, State):
                        homes.setdefault(state, devices[node].buffer_type)
        return homes

    def uploads(self, device: Device, node: Tensor) -> int:
        """The bytes of weights that each call would upload if the node ran on the device."""
        operands = self.graph.operands[node]
        return sum(x.max_bytes for x in operands if isinstance(x, Constant) and not self.keeps(device, x))

    def offloads(self, device: Device, sizes: Sizes) -> bool:
        """Whether the device would take any node whose weights it does not keep."""
        return not self.keeps_all_weights and any(
            device in choice.devices and self.uploads(device, node) and device.offload_op(node, sizes)
            for node, choice in self._all_choices.items()
        )

    def _choice(self, node: Tensor, sizes: Sizes, homes: Homes, offloaders: dict[Device, int]) -> DeviceChoice:
        """Adds the devices that could offload a node, and rules out those that lack its state or its weights."""

        def can_offload(device: Device) -> bool:
            return (
                device in offloaders
                and sum(footprint(node, device.buffer_type)) <= offloaders[device]
                and (self.uploads(device, node) <= _TRIFLE_BYTES or device.offload_op(node, sizes))
            )

        choice = self._choices[node]
        if not any(isinstance(x, State | Write) for x in self.graph.operands[node]):
            lent = [d for d in self._all_choices[node].devices if d not in choice.devices and can_offload(d)]
            exclusions = {device: reason for device, reason in choice.exclusions.items() if device not in lent}
            choice = DeviceChoice((*choice.devices, *lent), choice.refusals, exclusions)
        if isinstance(node, Write) and node.state in homes:
            choice = at_home(choice, homes[node.state])
        return choice.narrowed(
            lambda device: not self.uploads(device, node) or can_offload(device),
            "the weights live elsewhere, and are not offloaded",
        )
