"""Lays out the measured steps and copies of a call in the form of a predicted timeline."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ggjit.backends.split import Step
from ggjit.backends.timing import Trace
from ggjit.reports.profiling.steps import StepTime
from ggjit.scheduler import timeline
from ggjit.scheduler.routing import Transfer
from ggjit.scheduler.timeline import Interval


def measured_timeline(trace: Trace, times: Sequence[StepTime]) -> Iterator[Interval]:
    """Its steps and copies are those of `trace.shown`."""
    (origin, _), tasks = trace.extent, trace.variant.routing.tasks
    copies = {copy: (start, end) for copy, start, end in trace.copies}
    seconds: dict[Step, float] = {shown: x.seconds for shown, x in zip(trace.shown.steps, times, strict=True)}
    extents = []
    for task in tasks:
        if isinstance(task, Transfer):
            first, last = copies[task.copy]
        else:
            spans = trace.spans[task.split]
            first, last = min([x.start for x in spans], default=origin), max([x.end for x in spans], default=origin)
        extents.append(((first - origin) * 1e-9, (last - origin) * 1e-9))
    critical = timeline.simulate(tasks, trace.variant.waits, [end - start for start, end in extents]).critical_path()
    for number, (task, work, (start, end)) in enumerate(zip(tasks, trace.shown.work, extents, strict=True)):
        if isinstance(task, Transfer):
            yield Interval(timeline.link_name(task), start, end, None, work, number in critical)
            continue
        for step in work.steps:
            yield Interval(work.device.name, start, start := start + seconds[step], step, None, number in critical)
