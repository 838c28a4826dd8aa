"""Turns the spans of a call into a time for each step."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ggjit.backends.split import Split, Step
from ggjit.backends.timing import Span, Trace
from ggjit.reports.profiling.work import work_of


@dataclass(frozen=True)
class StepTime:
    step: Step
    op: str
    """The op that does most of its arithmetic."""
    seconds: float
    wait: float
    """The part of `seconds` for which a thread, on average, waited for the others."""
    flops: float
    bytes: float
    launches: dict[str, float]
    """The seconds of each part of the step, by the name of its code."""


def step_times(trace: Trace) -> Iterator[StepTime]:
    for split, spans in spans_by_step(trace).items():
        yield from _split_times(split, spans, trace)


def spans_by_step(trace: Trace) -> dict[Split, list[Span]]:
    pairs = zip(trace.spans.items(), trace.shown.splits, strict=True)
    return {split: [x for span in spans for x in _by_step(span, split, shown)] for (split, spans), shown in pairs}


def _by_step(span: Span, split: Split, shown: Split) -> Iterator[Span]:
    """A span of a whole split is shared out over its steps, by their estimates at the sizes of the call."""
    if span.step is not None:
        yield span
        return
    ends = list(itertools.accumulate(step.estimate or 1e-12 for step in shown.steps))
    times = [span.start + round((span.end - span.start) * end / ends[-1]) for end in (0, *ends) if ends]
    for step, (start, end) in zip(split.steps, itertools.pairwise(times), strict=True):
        yield Span(step.kernel, start, end, step)


def _split_times(split: Split, spans: Sequence[Span], trace: Trace) -> Iterator[StepTime]:
    """A launch lasts from the end of the one before it, so that the steps add up to the split."""
    threads = len({span.thread for span in spans}) or 1
    launches: dict[Step | None, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    busy: Counter[Step | None] = Counter()
    clock = min((span.start for span in spans), default=0)
    for span in sorted(spans, key=lambda span: span.end):
        launches[span.step][span.name] += (span.end - clock) * 1e-9
        busy[span.step] += span.end - span.start
        clock = span.end
    for step in split.steps:
        seconds, work = sum(launches[step].values()), work_of(step, trace.sizes, trace.arrays)
        wait = max(0.0, seconds - busy[step] * 1e-9 / threads) if threads > 1 else 0.0
        yield StepTime(step, work.op, seconds, wait, work.flops, work.bytes, dict(launches[step]))
