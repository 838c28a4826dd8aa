"""Gives one form to the things that can be shown: tensors, graphs, plans and profiles."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from ggjit.backends.split import Copy, Split, Step
from ggjit.errors import ArgumentError
from ggjit.graph.graph import Graph, Outputs
from ggjit.graph.tensor import Tensor
from ggjit.reports.profiling import Profile
from ggjit.reports.profiling.steps import StepTime
from ggjit.reports.variants import VariantReport
from ggjit.runtime.plan import Plan
from ggjit.scheduler.variant import Variant

Drawable: TypeAlias = Graph | Outputs | Plan | VariantReport | Profile


class Subject:
    """The nodes to show and, for a plan or a profile, their steps, copies and times."""

    def __init__(self, caller: str, shown: Any) -> None:
        self.profile = shown if isinstance(shown, Profile) else None
        self.times: dict[Step, StepTime] = {}
        if self.profile:
            self.times = {timed.step: timed for timed in self.profile.steps}
            shown = VariantReport(self.profile.trace.variant)
        if isinstance(shown, Tensor | list | tuple | Mapping):
            shown = Graph(shown)
        if not isinstance(shown, Graph | Plan | VariantReport):
            raise ArgumentError(
                f"{caller}: expected tensors, a graph, a plan or a profile, not a {type(shown).__name__}"
            )

        self.variant: Variant | None = None
        self.memory: dict[str, int] = {}
        if not isinstance(shown, Graph):
            report = shown.variant({}) if isinstance(shown, Plan) else shown
            self.variant, self.memory = report.variant, shown.memory
        graph: Graph = shown if isinstance(shown, Graph) else shown.graph
        self.nodes: Sequence[Tensor] = self.variant.graph.nodes if self.variant else graph.nodes
        """For a plan, the nodes as they are after rewriting."""
        results = self.variant.graph.results if self.variant else graph.results
        self.outputs: list[tuple[str, Tensor]] = list(zip(_output_names(graph), results, strict=True))
        self.splits: Sequence[Split] = self.variant.splits if self.variant else ()
        self.steps = [(step, number) for number, split in enumerate(self.splits) for step in split.steps]
        """Each with the number of its split."""
        self._memories = {split.device.name: "host" for split in self.splits if split.device.buffer_type.is_host}
        self._copies = {self._arrival(c.target, c.tensor): c for split in self.splits for c in split.copies}

    def _arrival(self, place: str, tensor: Tensor) -> tuple[str, Tensor]:
        """A key for a copy's destination. One copy serves every device that computes in the host's memory."""
        return self._memories.get(place, place), tensor.base

    def origin(self, operand: Tensor) -> Tensor:
        """The tensor that an operand's link comes from. A view is no step of a plan, so there it is the view's base."""
        return operand.base if self.variant else operand

    def copy_to(self, place: str, tensor: Tensor) -> Copy | None:
        """The copy, if any, that brings a tensor to a device or to "host"."""
        return self._copies.get(self._arrival(place, tensor))


def _output_names(graph: Graph) -> list[str]:
    if isinstance(outputs := graph.outputs, dict):
        return list(map(str, outputs))
    return [""] if isinstance(outputs, Tensor) else list(map(str, range(len(outputs))))
