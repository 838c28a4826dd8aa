"""Finds a placement that fits the devices' memory with every Dim at its bound."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ggjit.backends.device import Device
from ggjit.buffers.buffer import BufferType
from ggjit.buffers.host import HOST
from ggjit.errors import OutOfMemoryError
from ggjit.graph.leaves import Constant
from ggjit.graph.state import State
from ggjit.graph.tensor import Tensor
from ggjit.scheduler.choices import Choices, footprint, settled_homes
from ggjit.scheduler.devices import DeviceSet, pool
from ggjit.scheduler.layers import Layers, Shares
from ggjit.scheduler.needs import MemoryNeeds
from ggjit.scheduler.options import CompileOptions
from ggjit.scheduler.placement import LayerDivision, Placer
from ggjit.scheduler.stages import StagedGraph
from ggjit.scheduler.variant import Optimizer, Variant, build_variant

_CUTBACKS = (0, 1 / 16, 1 / 8, 1 / 4, 1 / 2, 1)  # the least share of its budget that a pool loses at each overflow


class Fitted(NamedTuple):
    """A variant that fits, and the placer that keeps weights in the same places at other sizes."""

    variant: Variant
    needs: MemoryNeeds
    placer: Placer
    in_flight: int


def fit(
    graph: StagedGraph, devices: DeviceSet, choices: Choices, options: CompileOptions, optimize: Optimizer
) -> Fitted:
    """Finds a variant that fits. With `balance=True`, it leaves room for a call in flight on each device, if it can."""
    balanced = devices.peers if options.balance is True else []
    if len(balanced) > 1:
        try:
            return _fit(graph, devices, choices, options, optimize, balanced, in_flight=len(balanced))
        except OutOfMemoryError:
            pass
    return _fit(graph, devices, choices, options, optimize, balanced, in_flight=1)


def _fit(
    graph: StagedGraph,
    devices: DeviceSet,
    choices: Choices,
    options: CompileOptions,
    optimize: Optimizer,
    balanced: Sequence[Device],
    in_flight: int,
) -> Fitted:
    """Gives each pool that overflows a budget for a share of the layers, and shrinks that until everything fits."""

    def shares_within(budgets: Mapping[BufferType, int]) -> Shares:
        if not (choices and (budgets or balanced)):
            return {}
        layers, room = Layers(choices, graph.bounds, in_flight), {**devices.room, **budgets}
        if balanced:
            return layers.balanced({device: room[pool(device)] for device in balanced})
        owners = sorted((devices.owners[memory] for memory in budgets), key=lambda device: -device.speed)
        return layers.fitted({device: room[pool(device)] for device in owners})

    budgets: dict[BufferType, int] = {}
    cutbacks = {memory: list(_CUTBACKS) for memory in devices.owners}
    overflows: list[tuple[BufferType, int]] = []
    while True:
        shares = shares_within(budgets)
        placer = Placer(graph, devices, choices, LayerDivision(shares, {*budgets}, is_balanced=bool(balanced)), options)
        staging = None if shares else {device: devices.room[pool(device)] // 8 for device in devices.all}
        placement = placer.place(graph.bounds, settled_homes(graph, devices))
        for is_roomy in (True, False):
            variant = build_variant(placer, placement, staging, options, optimize, is_roomy)
            needs = MemoryNeeds([variant.memory_plan])
            if not (excess := needs.excess(devices.room, in_flight)):
                return Fitted(variant, needs, placer, in_flight)
            if not variant.routing.times or max(excess.values()) > in_flight * sum(needs.arena_sizes.values()):
                break
        overflows += excess.items()
        if callable(options.policy):
            raise _too_large_an_answer(variant, devices, *overflows[0])
        if not (placer.has_alternatives and len(devices.owners) > 1 and all(map(cutbacks.get, excess))):
            raise _out_of_memory(graph, devices, *overflows[0])
        for memory, size in excess.items():
            budget, cutback = budgets.get(memory, devices.room[memory]), cutbacks[memory].pop(0)
            if memory in budgets or balanced:
                budgets[memory] = budget - max(size, int(budget * cutback))
            else:
                budgets[memory] = budget - _offloading_room(graph, choices, devices.owners[memory], budget // 4)


def _offloading_room(graph: StagedGraph, choices: Choices, device: Device, most: int) -> int:
    """The bytes to leave free on a device, so that one node's weights can be uploaded while another's are used."""
    largest, sizes = 0, graph.bounds
    for node, choice in choices.items():
        size = sum(x.max_bytes for x in graph.operands[node] if isinstance(x, Constant))
        if largest < size <= most and device in choice.devices and device.offload_op(node, sizes):
            elsewhere = [other.estimate(node, sizes) for other in choice.devices if other is not device]
            if device.estimate_copy(size) + device.estimate(node, sizes) < min(elsewhere, default=0):
                largest = size
    return min(2 * largest, most)


def _out_of_memory(graph: StagedGraph, devices: DeviceSet, memory: BufferType, excess: int) -> OutOfMemoryError:
    room = devices.room[memory]
    where = "of host memory" if memory is HOST else f"on {devices.owners[memory].name}"
    message = f"the plan needs {room + excess:,} bytes {where} with every Dim at its bound, and there are {room:,}"
    if len(devices.owners) > 1:
        pins = " that its pins allow" * any(node.pin is not None for node in graph.nodes)
        message += f"; no split over the devices{pins} was found to fit"
    return OutOfMemoryError(message)


def _too_large_an_answer(variant: Variant, devices: DeviceSet, memory: BufferType, excess: int) -> OutOfMemoryError:
    """Names the node whose weights or state first overflow the pool, or else the one that needs the most."""
    placement, room, held = variant.placement, devices.room[memory], dict[Tensor, int]()
    there = [node for run in placement.runs for node in run if pool(placement.devices[node]) is memory]
    culprit, total = max(there or placement.devices, key=lambda node: sum(footprint(node, memory))), 0
    for node in there:
        for x in variant.graph.operands[node]:
            if isinstance(x, Constant | State) and x not in held:
                total += held.setdefault(x, x.max_bytes)
        if total > room:
            culprit = node
            break
    number = next(number for number, node in enumerate(placement.devices) if node is culprit)
    return OutOfMemoryError(
        f"the policy put node {number}, {culprit}, on {placement.devices[culprit].name}, "
        f"where there is no room for it: the answer needs {room + excess:,} bytes there, and there are {room:,}"
    )
