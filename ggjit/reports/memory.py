"""Accounts for a plan's memory, place by place: what it holds all along, and which tensors are live at each step."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from ggjit.buffers.buffer import BufferType
from ggjit.buffers.host import HOST
from ggjit.graph.tensor import Tensor
from ggjit.scheduler.needs import MemoryNeeds
from ggjit.scheduler.routing import Transfer
from ggjit.scheduler.variant import Variant

LASTING = ("weights", "states", "outputs")


class Tenant(NamedTuple):
    """A tensor's stay in an arena. One that is overwritten in place ends at the step before the one that does it."""

    tensor: Tensor
    is_copy: bool
    first: int
    last: int
    offset: int
    size: int


class Place(NamedTuple):
    """The host's memory, or a device's. All sizes are in bytes, with every Dim at its bound."""

    name: str
    parts: dict[str, int]
    """They add up to the plan's memory there."""
    inputs: int
    """The caller's own arrays, which are no part of the plan's memory."""
    tenants: list[Tenant]
    """Of its arenas, which lie one above another."""
    live: list[int]
    """At each step, the inputs, the lasting parts and the live tenants together."""

    @property
    def peak_step(self) -> int:
        return max(range(len(self.live)), key=self.live.__getitem__, default=0)


def places_of(variant: Variant, memory: Mapping[str, int]) -> list[Place]:
    """`memory` is the bytes to account for, by buffer type: the variant's own, or its whole plan's."""
    plan, needs = variant.memory_plan, MemoryNeeds([variant.memory_plan])
    names = {split.device.buffer_type: split.device.name for split in variant.splits[::-1]}
    parts: dict[str, Counter[str]] = defaultdict(Counter, host=Counter())
    place_of: dict[str, str] = {}
    for item in needs.allocations(in_flight=1):
        place = "host" if item.pool is HOST else names.get(item.pool, item.pool.name)
        parts[place_of.setdefault(item.buffer_type.name, place)][item.role] += item.size
    own = needs.by_name(in_flight=1)
    for name, size in memory.items():
        place = place_of.get(name, "host" if name.startswith(("packed", "mapped")) or name.endswith("pinned") else name)
        parts[place]["other variants and calls"] += size - own.get(name, 0)
    inputs = sum(cell.tensor.max_bytes for cell in plan.cells if cell.kind == "caller" and cell.tensor.op == "input")

    places = []
    for name, sizes in sorted(parts.items(), key=lambda item: (item[0] != "host", item[0])):
        tenants: list[Tenant] = []
        floor = 0
        for buffer_type in (each for each in plan.arenas if place_of.get(each.name) == name):
            tenants += _tenants(variant, buffer_type, floor)
            floor += plan.arenas[buffer_type].size
        changes = [0] * (len(variant.steps) + 1)
        changes[0] = inputs * (name == "host") + sum(sizes[part] for part in LASTING)
        for tenant in tenants:
            changes[tenant.first] += tenant.size
            changes[tenant.last + 1] -= tenant.size
        live = list(itertools.accumulate(changes))[:-1]
        if (sizes := +sizes) or name == "host":
            places.append(Place(name, dict(sizes), inputs * (name == "host"), tenants, live))
    return places


def _tenants(variant: Variant, buffer_type: BufferType, floor: int) -> Iterator[Tenant]:
    plan, end = variant.memory_plan, len(variant.steps) - 1
    arena, copies = plan.arenas[buffer_type], {x.target for x in variant.routing.tasks if isinstance(x, Transfer)}
    by_block = defaultdict(list)
    for cell, number in plan.block_of.items():
        if cell.buffer_type == buffer_type:
            by_block[number].append(cell)
    for number, cells in by_block.items():
        block = arena.blocks[number]
        firsts = [block.first, *(plan.first_use[cell] for cell in cells[1:]), block.last + 1]
        for cell, (first, following) in zip(cells, itertools.pairwise(firsts), strict=True):
            if first < following and first <= end:
                where = floor + arena.offsets[number], block.size
                yield Tenant(cell.tensor, cell in copies, first, min(following - 1, end), *where)
