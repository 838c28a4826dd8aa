"""A variant: one placement of a plan's graph, with its splits, copies and arenas."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from functools import cached_property

from ggjit.backends.costs import handoff_seconds
from ggjit.backends.split import Split, Step
from ggjit.buffers.bindings import Slot
from ggjit.graph.dims import Sizes
from ggjit.graph.graph import Graph
from ggjit.graph.tensor import Tensor
from ggjit.reports.explanation import explain
from ggjit.runtime.allocation import Needs
from ggjit.scheduler.memory import MemoryPlan
from ggjit.scheduler.placement import Placement
from ggjit.scheduler.preparation import Prepared
from ggjit.scheduler.reasons import record_estimates
from ggjit.scheduler.routing import Cell, Computation, Route, Transfer


class Variant:
    """It is right at any sizes, and a call takes the variant with the lowest estimate for its own."""

    def __init__(
        self,
        graph: Graph,
        prepared: Prepared,
        placement: Placement,
        splits: Sequence[Split],
        route: Route,
        memory: MemoryPlan,
        sizes: Sizes,
    ) -> None:
        self.graph = graph
        self.splits = tuple(splits)
        self.steps: tuple[Step, ...] = tuple(step for split in splits for step in split.steps)
        self._prepared, self._placement, self._route, self._memory = prepared, placement, route, memory
        self._sizes = sizes
        """Those at which the estimates of its steps and copies hold."""
        self._slots: Mapping[Cell, Slot] = {}

    @property
    def memory(self) -> dict[str, int]:
        """The bytes that this variant alone would use, by the name of the buffer type."""
        return Needs([self._memory]).by_name(in_flight=1)

    @property
    def estimate(self) -> float:
        """The seconds of all its computing, launches and copies, with no credit for overlap."""
        return self._estimate_at(self._sizes)

    def _estimate_at(self, sizes: Sizes) -> float:
        return (
            sum(device.estimate(node, sizes) for node, device in self._placement.devices.items())
            + sum(split.device.latency for split in self.splits)
            + sum(task.at(sizes).estimate for task in self._route.tasks if isinstance(task, Transfer))
            + sum(handoff_seconds(tensor, sizes) for tensor, _ in self._route.handoffs)
        )

    def _at(self, sizes: Sizes) -> Variant:
        """The same variant, with its steps' estimates and its copies' bytes for other sizes."""
        if sizes == self._sizes:
            return self
        copies = {task.copy: task.at(sizes) for task in self._route.tasks if isinstance(task, Transfer)}
        splits = [copy.copy(split) for split in self.splits]
        for split in splits:
            split.steps = [copy.copy(step) for step in split.steps]
            split.copies = tuple(copies[each] for each in split.copies)
            for step in split.steps:
                record_estimates(step, self._placement, sizes)
        twin = Variant(self.graph, self._prepared, self._placement, splits, self._route, self._memory, sizes)
        twin._slots = self._slots
        return twin

    def explain(self, format: str = "text") -> str:
        """What each step computes, where, with which kernel, and why: as a table, or as "json"."""
        return explain(self, format)

    @cached_property
    def _cells_by_step(self) -> dict[Step, dict[Tensor, Cell]]:
        computations = (task for task in self._route.tasks if isinstance(task, Computation))
        pairs = zip(computations, self.splits, strict=True)
        return {step: task.cells for task, split in pairs for step in split.steps}

    def _slot(self, tensor: Tensor, step: Step) -> Slot:
        """Where a step reads or writes a tensor, in an ordinary call."""
        return self._slots[self._cells_by_step[step][tensor._home]]

    def __repr__(self) -> str:
        devices = ", ".join(dict.fromkeys(split.device.name for split in self.splits))
        return f"<Variant of {len(self.steps)} steps on {devices or 'no device'}>"
