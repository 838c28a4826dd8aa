"""Schedules a graph. Each stage takes values and returns one, and none allocates memory for tensors."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ggjit.backends.opener import BackendOpener
from ggjit.buffers.buffer import BufferType
from ggjit.graph.graph import Graph
from ggjit.scheduler.alternatives import with_alternatives
from ggjit.scheduler.choices import find_choices, report_slow_nodes
from ggjit.scheduler.devices import DeviceSet
from ggjit.scheduler.fitting import fit
from ggjit.scheduler.needs import MemoryNeeds
from ggjit.scheduler.options import CompileOptions
from ggjit.scheduler.rewriting import rewrite_for
from ggjit.scheduler.stages import StagedGraph, in_stages
from ggjit.scheduler.variant import Variant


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


def schedule(graph: Graph, options: CompileOptions, backends: BackendOpener) -> Schedule:
    """`backends` are asked only to turn each split into steps."""
    devices = DeviceSet(options.devices, graph.nodes)
    rewritten = in_stages(
        graph, lambda whole: rewrite_for(whole, devices, options.callback is None, options.donated.values())
    )
    choices = find_choices(rewritten, devices)
    report_slow_nodes(choices, devices, options.strict)
    fitted = fit(rewritten, devices, choices, options, backends)
    variants, needs = with_alternatives(fitted, options, backends)
    return Schedule(rewritten, variants, needs, fitted.in_flight, devices.room)
