"""Adds variants that are faster than the first at other sizes, or by offloading weights, as far as memory allows."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ggjit.buffers.host import HOST
from ggjit.graph.dims import Dim, Sizes
from ggjit.scheduler.devices import pool
from ggjit.scheduler.fitting import Fitted
from ggjit.scheduler.needs import MemoryNeeds
from ggjit.scheduler.options import CompileOptions
from ggjit.scheduler.placement import Placement
from ggjit.scheduler.variant import Optimizer, Variant, build_variant

_MOST_VARIANTS = 4
_WORTH_A_VARIANT = 0.95  # of the estimate of the best variant so far


def with_alternatives(
    fitted: Fitted, options: CompileOptions, optimize: Optimizer
) -> tuple[list[Variant], MemoryNeeds]:
    """All the variants, and the memory that they need together."""
    first, needs, placer, in_flight = fitted
    variants, devices, bounds = [first], placer.devices, first.sizes
    if options.balance or options.policy != "default" or not placer.has_alternatives:
        return variants, needs
    used = needs.by_pool(in_flight)
    separate = [device for device in devices.general if pool(device) is not HOST]
    free = {device: devices.room[pool(device)] - used[pool(device)] for device in separate}
    spare = {device: free[device] + needs.arena_sizes.get(device.buffer_type, 0) for device in separate}
    may_offload = any(placer.offloads(device, bounds) for device in separate)
    tried = [first.placement]

    def consider(sizes: Sizes) -> bool:
        """Whether the best placement at these sizes is much faster than the variants so far."""
        nonlocal variants, needs
        placement = placer.place(sizes, first.placement.homes, spare)
        if any(_agree(placement, old) for old in tried):
            return False
        tried.append(placement)
        for staging in ({device: size // 2 for device, size in free.items()}, None):
            variant = build_variant(placer, placement, staging, options, optimize, is_roomy=staging is not None)
            if variant.makespan >= _WORTH_A_VARIANT * min(old.simulation_at(sizes).makespan for old in variants):
                return False
            together = MemoryNeeds([each.memory_plan for each in (*variants, variant)])
            if not together.excess(devices.room, in_flight):
                variants, needs = [*variants, variant], together
                break
        return True

    differs = may_offload and consider(bounds)
    for sizes in map(placer.graph.with_counts, _smaller_sizes(placer.graph.input_dims)):
        differs |= consider(sizes)
        if not differs or len(variants) == _MOST_VARIANTS:  # what serves both ends serves the sizes between them
            break
    return variants, needs


def _agree(a: Placement, b: Placement) -> bool:
    return all(device is b.devices[node] for node, device in a.devices.items())


def _smaller_sizes(dims: Sequence[Dim]) -> Iterator[Sizes]:
    """Sizes below the bounds, from the smallest up by factors of four, with all Dims growing together."""
    size = 1
    while any(size < dim.max for dim in dims):
        yield {dim.name: min(max(size, dim.min), dim.max) for dim in dims}
        size *= 4
