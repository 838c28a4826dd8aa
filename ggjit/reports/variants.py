"""What `Plan.variant` and `schedule` give users: the parts of a variant that the docs promise."""

from __future__ import annotations

from ggjit.reports.explanation import explain
from ggjit.scheduler.timeline import Interval
from ggjit.scheduler.variant import Variant


class VariantReport:
    """The steps and splits that a call runs at some sizes."""

    def __init__(self, variant: Variant, memory: dict[str, int] | None = None) -> None:
        self.variant, self._memory = variant, memory
        self.graph, self.splits, self.steps = variant.graph.original, variant.splits, variant.steps

    @property
    def memory(self) -> dict[str, int]:
        """The bytes by the name of the buffer type: of a variant alone, or of all that a schedule's plan would hold."""
        return dict(self._memory or self.variant.memory)

    @property
    def makespan(self) -> float:
        """The predicted seconds to the last result."""
        return self.variant.makespan

    @property
    def estimate(self) -> float:
        """The predicted seconds of all its steps, copies and latencies, with no credit for overlap."""
        return sum(job.seconds for job in self.variant.simulation_at(self.variant.sizes).jobs)

    @property
    def timeline(self) -> tuple[Interval, ...]:
        """When each step and copy should run, in the order of their starts."""
        return self.variant.timeline

    def explain(self, format: str = "text") -> str:
        """What each step computes, where, with which kernel, and why: as a table, or as "json"."""
        return explain(self.variant, self.memory, format)

    def __repr__(self) -> str:
        devices = ", ".join(dict.fromkeys(split.device.name for split in self.splits))
        return f"<Schedule of {len(self.steps)} steps on {devices or 'no device'}>"
