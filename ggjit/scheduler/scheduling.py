"""Schedules a graph. Each stage takes values and returns one, and none allocates memory for tensors."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ggjit.buffers.buffer import BufferType
from ggjit.errors import ShapeError, require_type
from ggjit.graph.dims import Dim, Sizes, checked_sizes
from ggjit.graph.graph import Graph
from ggjit.scheduler.alternatives import with_alternatives
from ggjit.scheduler.choices import find_choices, report_slow_nodes
from ggjit.scheduler.devices import DeviceSet
from ggjit.scheduler.fitting import fit
from ggjit.scheduler.needs import MemoryNeeds
from ggjit.scheduler.options import CompileOptions
from ggjit.scheduler.rewriting import rewrite_for
from ggjit.scheduler.stages import StagedGraph, in_stages
from ggjit.scheduler.variant import Optimizer, Variant


class Schedule(NamedTuple):
    """Everything that is decided about a graph before memory is allocated or code is loaded."""

    graph: StagedGraph
    variants: Sequence[Variant]
    """The first was placed for the Dims' bounds, and the others are faster at other sizes."""
    needs: MemoryNeeds
    """The memory of all the variants together."""
    in_flight: int
    """The number of simultaneous calls that there is memory for."""
    room: Mapping[BufferType, int]
    """The bytes that each memory pool had free."""

    def fastest(self, sizes: Sizes) -> Variant:
        """The variant with the shortest makespan at these sizes of the inputs."""
        if len(self.variants) == 1:
            return self.variants[0]
        sizes = self.graph.with_counts(sizes)
        return min(self.variants, key=lambda variant: variant.simulation_at(sizes).makespan)

    def shown_at(self, caller: str, sizes: Mapping[str, int] | Mapping[Dim, int]) -> Variant:
        """The fastest variant with its figures at a user's sizes. Other Dims are at their bounds."""
        require_type(caller, "sizes", sizes, Mapping, 'a mapping such as {"tokens": 1}')
        dims = self.graph.input_dims
        live = {dim.name: dim.max for dim in dims}
        for dim, size in sizes.items():
            if (name := getattr(dim, "name", dim)) not in live:
                raise ShapeError(f"{caller}: the graph has no Dim {name!r}; its Dims are {list(live)}")
            if not isinstance(size, int | np.integer):
                raise ShapeError(f"{caller}: the size of {name!r} must be an integer, not {size!r}")
            live[str(name)] = int(size)
        return self.fastest(checked_sizes(dims, live)).at(self.graph.with_counts(live))


def schedule(graph: Graph, options: CompileOptions, optimize: Optimizer) -> Schedule:
    devices = DeviceSet(options.devices, graph.nodes, options.driver)
    rewritten = in_stages(graph, lambda whole: rewrite_for(whole, devices, options))
    choices = find_choices(rewritten, devices, only_sensible=not callable(options.policy))
    report_slow_nodes(choices, devices, options.strict)
    fitted = fit(rewritten, devices, choices, options, optimize)
    variants, needs = with_alternatives(fitted, options, optimize)
    return Schedule(rewritten, variants, needs, fitted.in_flight, devices.room)
