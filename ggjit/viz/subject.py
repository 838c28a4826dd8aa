"""Gives one form to the things that can be shown: tensors, graphs, plans and profiles."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from ggjit.backends.split import Copy, Split, Step
from ggjit.errors import ArgumentError
from ggjit.graph.graph import Graph, Outputs
from ggjit.graph.tensor import Tensor
from ggjit.reports.comparison import Side
from ggjit.reports.profiling import Profile
from ggjit.reports.profiling.steps import StepTime
from ggjit.reports.variants import VariantReport
from ggjit.runtime.plan import Plan
from ggjit.scheduler.timeline import Interval
from ggjit.scheduler.variant import Variant

Drawable: TypeAlias = Graph | Outputs | Plan | VariantReport | Profile


class Subject:
    """The nodes to show and, for a plan or a profile, their steps, copies and times."""

    def __init__(self, caller: str, shown: Any) -> None:
        self.profile = shown if isinstance(shown, Profile) else None
        self.times: dict[Step, StepTime] = {}
        self.copy_times: dict[Copy, float] = {}
        if self.profile:
            shown = VariantReport(self.profile.trace.shown, self.profile.trace.memory)
            self.times = dict(zip(shown.steps, self.profile.steps, strict=True))
            self.copy_times = {x.copy: x.end - x.start for x in self.profile.timeline if x.copy}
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
        self.title, self._caller = graph.title, caller
        self.nodes: Sequence[Tensor] = self.variant.graph.nodes if self.variant else graph.nodes
        """For a plan, the nodes as they are after rewriting."""
        results = self.variant.graph.results if self.variant else graph.results
        self.outputs: list[tuple[str, Tensor]] = list(zip(_output_names(graph), results, strict=True))
        self.splits: Sequence[Split] = self.variant.splits if self.variant else ()
        self.steps = [(step, number) for number, split in enumerate(self.splits) for step in split.steps]
        """Each with the number of its split."""
        self._memories = {split.device.name: "host" for split in self.splits if split.device.buffer_type.is_host}
        self._copies = {self._arrival(c.target, c.tensor): c for split in self.splits for c in split.copies}

    @property
    def timelines(self) -> dict[str, Sequence[Interval]]:
        predicted = {"predicted": self.variant.timeline} if self.variant else {}
        return {"measured": self.profile.timeline, **predicted} if self.profile else {**predicted}

    @property
    def side(self) -> Side:
        """Its part in a comparison."""
        if self.variant is None:
            raise ArgumentError(f"{self._caller}: only plans, schedules and profiles can be compared, and not graphs")
        return Side(self.variant, self.memory, self.profile.seconds if self.profile else None)

    def place(self, name: str) -> str:
        """The memory of a device, by their names."""
        return self._memories.get(name, name)

    def _arrival(self, place: str, tensor: Tensor) -> tuple[str, Tensor]:
        """A key for a copy's destination. One copy serves every device that computes in the host's memory."""
        return self.place(place), tensor.base

    def origin(self, operand: Tensor) -> Tensor:
        """The tensor that an operand's link comes from. A view is no step of a plan, so there it is the view's base."""
        return operand.base if self.variant else operand

    def copy_to(self, place: str, tensor: Tensor) -> Copy | None:
        """The copy, if any, that brings a tensor to a device or to "host"."""
        return self._copies.get(self._arrival(place, tensor))


def is_pair(shown: Any) -> bool:
    """Whether it is a list of two plans. A list of tensors is a graph's outputs."""
    if not (
        isinstance(shown, list | tuple) and any(isinstance(x, Graph | Plan | VariantReport | Profile) for x in shown)
    ):
        return False
    if len(shown) != 2:
        raise ArgumentError(f"draw: a list of plans is drawn side by side, so it must have two, not {len(shown)}")
    return True


def _output_names(graph: Graph) -> list[str]:
    if isinstance(outputs := graph.outputs, dict):
        return list(map(str, outputs))
    return [""] if isinstance(outputs, Tensor) else list(map(str, range(len(outputs))))
