"""What `Plan.variant` gives users: the parts of a variant that the docs promise."""

from __future__ import annotations

from ggjit.reports.explanation import explain
from ggjit.scheduler.variant import Variant


class VariantReport:
    """The steps and splits that a call runs at some sizes."""

    def __init__(self, variant: Variant) -> None:
        self.variant = variant
        self.graph, self.splits, self.steps = variant.graph.original, variant.splits, variant.steps

    @property
    def memory(self) -> dict[str, int]:
        """The bytes that this variant alone would use, by the name of the buffer type."""
        return self.variant.memory

    @property
    def estimate(self) -> float:
        """The seconds of all its computing, launches and copies, with no credit for overlap."""
        return self.variant.estimate_at(self.variant.sizes)

    def explain(self, format: str = "text") -> str:
        """What each step computes, where, with which kernel, and why: as a table, or as "json"."""
        return explain(self.variant, self.memory, format)

    def __repr__(self) -> str:
        devices = ", ".join(dict.fromkeys(split.device.name for split in self.splits))
        return f"<Variant of {len(self.steps)} steps on {devices or 'no device'}>"
