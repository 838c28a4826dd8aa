"""Presents the times of one call of a plan, step by step."""

from __future__ import annotations

import json
import os

from ggjit.backends.timing import Trace
from ggjit.caching import cached_property
from ggjit.reports.profiling.chrome import chrome_trace
from ggjit.reports.profiling.steps import StepTime, step_times
from ggjit.reports.profiling.tables import time_table
from ggjit.reports.profiling.timeline import measured_timeline
from ggjit.reports.wording import write_file
from ggjit.scheduler.timeline import Interval


class Profile:
    """The times of one call. Printed, it is a table by op and one by kernel."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace

    @cached_property
    def steps(self) -> tuple[StepTime, ...]:
        """The time of each step of the variant that ran."""
        return tuple(step_times(self.trace))

    @property
    def seconds(self) -> float:
        """The time from the start of the first step or copy to the end of the last."""
        start, end = self.trace.extent
        return (end - start) * 1e-9

    @cached_property
    def timeline(self) -> tuple[Interval, ...]:
        """When each step and copy ran. Their estimates and bytes are at the sizes of the call."""
        return tuple(sorted(measured_timeline(self.trace, self.steps), key=lambda interval: interval.start))

    def table(self, by: str = "op") -> str:
        """Time, GFLOP/s, GB/s and barrier wait, added up by "op", "kernel", "step" or "scope"."""
        return time_table(self.steps, self.trace.copies, by)

    def save_trace(self, path: str | os.PathLike[str]) -> None:
        """Writes a Chrome trace, which Perfetto opens."""
        write_file("save_trace", path, json.dumps(chrome_trace(self.trace)).encode())

    def __repr__(self) -> str:
        return f"{self.table('op')}\n\n{self.table('kernel')}"
