"""A variant: one placement of a graph, with the splits, steps, copies and memory plan that follow from it."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from ggjit.backends.device import Device
from ggjit.backends.split import Copy, Split, Step
from ggjit.caching import cached_property
from ggjit.graph.dims import Sizes, data_dims_in
from ggjit.graph.tensor import Tensor
from ggjit.scheduler import splitting, timeline
from ggjit.scheduler.hazards import find_waits
from ggjit.scheduler.memory import MemoryPlan, plan_memory
from ggjit.scheduler.needs import MemoryNeeds
from ggjit.scheduler.options import CompileOptions
from ggjit.scheduler.ordering import in_issuing_order
from ggjit.scheduler.placement import Placement, Placer
from ggjit.scheduler.reasons import record_estimates, record_reason
from ggjit.scheduler.routing import Computation, MemoryCell, Routing, Transfer, route
from ggjit.scheduler.simulation import Simulation
from ggjit.scheduler.stages import StagedGraph
from ggjit.scheduler.timeline import Interval

PrefetchBytes = Mapping[Device, int]
"""By device, the bytes of weights that a split may upload in each call, while the split before it runs."""
Optimizer = Callable[[Split], None]
"""Turns a split into steps."""


@dataclass(frozen=True, eq=False, repr=False)
class Variant:
    """A variant gives right results at any sizes. A call takes the one with the shortest makespan at its own."""

    graph: StagedGraph
    placement: Placement
    splits: tuple[Split, ...]
    routing: Routing
    memory_plan: MemoryPlan
    waits: Sequence[Sequence[int]]
    """For each task, those on other streams that it waits for."""
    sizes: Sizes
    """The sizes at which its steps' estimates and its copies' bytes hold."""

    @cached_property
    def steps(self) -> tuple[Step, ...]:
        return tuple(step for split in self.splits for step in split.steps)

    @property
    def memory(self) -> dict[str, int]:
        """The bytes that this variant alone would use, by the name of the buffer type."""
        return MemoryNeeds([self.memory_plan]).by_name(in_flight=1)

    def simulation_at(self, sizes: Sizes) -> Simulation:
        estimates, tasks = self.placement.estimates.at(sizes), self.routing.tasks
        return timeline.simulate(tasks, self.waits, [timeline.task_seconds(task, estimates) for task in tasks])

    @cached_property
    def makespan(self) -> float:
        """The predicted seconds to the last result."""
        return self.simulation_at(self.sizes).makespan

    @cached_property
    def work(self) -> list[Split | Copy]:
        """What each task does, with its estimates and bytes at this variant's sizes."""
        splits = iter(self.splits)
        copies = {(each.tensor, each.target): each for split in self.splits for each in split.copies}
        tasks = self.routing.tasks
        return [copies[x.copy.tensor, x.copy.target] if isinstance(x, Transfer) else next(splits) for x in tasks]

    @cached_property
    def timeline(self) -> tuple[Interval, ...]:
        found = timeline.intervals(self.routing.tasks, self.work, self.simulation_at(self.sizes))
        return tuple(sorted(found, key=lambda interval: interval.start))

    def at(self, sizes: Sizes) -> Variant:
        """The same variant, for display, with its steps' estimates and its copies' bytes at other sizes."""
        if sizes == self.sizes:
            return self
        copies = {task.copy: task.at(sizes) for task in self.routing.tasks if isinstance(task, Transfer)}
        splits, estimates = tuple(map(copy.copy, self.splits)), self.placement.estimates.at(sizes)
        for split in splits:
            split.steps = [copy.copy(step) for step in split.steps]
            split.copies = tuple(copies[each] for each in split.copies)
            for step in split.steps:
                record_estimates(step, self.placement, estimates)
        return replace(self, splits=splits, sizes=sizes)

    def cell(self, tensor: Tensor, step: Step) -> MemoryCell:
        """The memory in which a step reads or writes a tensor."""
        return self._cells_by_step[step][tensor.home]

    @cached_property
    def _cells_by_step(self) -> dict[Step, dict[Tensor, MemoryCell]]:
        computations = (task for task in self.routing.tasks if isinstance(task, Computation))
        return {step: task.cells for task, split in zip(computations, self.splits, strict=True) for step in split.steps}


def build_variant(
    placer: Placer,
    placement: Placement,
    staging: PrefetchBytes | None,
    options: CompileOptions,
    optimize: Optimizer,
    is_roomy: bool,
) -> Variant:
    """Carries a placement through the later stages. With no `staging`, weights are uploaded only when they are due.

    If it `is_roomy`, it takes more memory wherever that lets a copy run beside other work.
    """
    graph, estimates, prefetch = placer.graph, placement.estimates, staging is not None
    runs = graph.by_stage(placement.runs)
    runs = [[node] for run in runs for node in run] if options.callback else _cut(runs, placer, placement, staging)
    splits = _optimized(splitting.splits_of(runs, graph, placement.devices), placement, optimize)
    splits = [_alone(step) for split in splits for step in split.steps] if options.after_step else splits
    routing = route(splits, placer, placement, prefetch)
    routing = in_issuing_order(routing, lambda task: timeline.task_seconds(task, estimates), is_roomy)
    memory_plan = plan_memory(routing, _hosts(graph, options.donated), options.reuse_memory)
    issued = tuple(task.split for task in routing.tasks if isinstance(task, Computation))
    waits = find_waits(routing.tasks, memory_plan)
    return Variant(graph, placement, issued, routing, memory_plan, waits, estimates.sizes)


def _hosts(graph: StagedGraph, donated: Mapping[int, str]) -> dict[Tensor, str | None]:
    """The outputs whose arrays should also hold the tensors that they overwrite, each with its donated input."""
    return {
        result.base: donated.get(number)
        for number, (result, own) in enumerate(zip(graph.results, graph.original.results, strict=True))
        if (number in donated or result.base.definition.updates) and not data_dims_in(own.shape)
    }


def _cut(
    runs: list[splitting.Run], placer: Placer, placement: Placement, staging: PrefetchBytes | None
) -> list[splitting.Run]:
    """Cuts runs into pieces whose weights can be uploaded together."""

    def pieces(run: splitting.Run, device: Device) -> Iterator[splitting.Run]:
        start = total = 0
        most = (staging or {}).get(device, 0)
        for index, node in enumerate(run):
            if (more := placer.uploads(device, node)) and total and total + more > most:
                yield run[start:index]
                start, total = index, 0
            total += more
        yield run[start:]

    if placer.keeps_all_weights:
        return runs
    return [piece for run in runs for piece in pieces(run, placement.devices[run[0]])]


def _optimized(splits: list[Split], placement: Placement, optimize: Optimizer) -> list[Split]:
    """Has each device's backend choose the steps of its splits, and records on each step why it is there."""
    for split in splits:
        optimize(split)
        for step in split.steps:
            record_estimates(step, placement, placement.estimates)
            record_reason(step, placement)
    return splits


def _alone(step: Step) -> Split:
    split = Split(step.device, step.nodes, step.outputs)
    split.steps = [step]
    return split
