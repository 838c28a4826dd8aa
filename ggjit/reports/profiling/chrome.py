"""Lays a call's spans out as a Chrome trace: a process for each device, and a track for each of its threads."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from ggjit.backends.timing import Trace
from ggjit.reports.profiling.steps import spans_by_step
from ggjit.reports.repeats import scope_of
from ggjit.reports.wording import node_text, printable, results_text


class _TraceEvent(NamedTuple):
    process: str
    track: str
    name: str
    start: int
    end: int
    details: dict[str, object]


def chrome_trace(trace: Trace) -> dict[str, Any]:
    tracks: dict[tuple[str, str], list[_TraceEvent]] = defaultdict(list)
    for each in sorted((*_compute(trace), *_copies(trace)), key=lambda each: each.start):
        tracks[each.process, each.track].append(each)
    origin, _ = trace.extent
    events: list[dict[str, Any]] = []
    processes: dict[str, int] = {}
    for number, ((process, track), slices) in enumerate(sorted(tracks.items()), len(tracks) + 1):
        where = {"pid": processes.setdefault(process, len(processes) + 1), "tid": number}
        events.append({"ph": "M", "name": "process_name", **where, "args": {"name": printable(process)}})
        events.append({"ph": "M", "name": "thread_name", **where, "args": {"name": printable(track)}})
        for each in slices:
            times = {"ts": (each.start - origin) / 1e3, "dur": (each.end - each.start) / 1e3}
            events.append({"ph": "X", "name": printable(each.name), **where, **times, "args": each.details})
    return {"traceEvents": events, "displayTimeUnit": "ns"}


def _compute(trace: Trace) -> Iterator[_TraceEvent]:
    numbers = {step: number for number, step in enumerate(trace.variant.steps)}
    for position, (split, spans) in enumerate(spans_by_step(trace).items()):
        for span in spans:
            step = span.step or split.steps[0]
            name = ", ".join(map(node_text, step.nodes))
            details = {"split": position, "step": numbers[step], "kernel": step.kernel, "launch": span.name}
            details |= {"scope": "/".join(scope_of(step.nodes)), "result": results_text(step.nodes[-1])}
            yield _TraceEvent(split.device.name, f"thread {span.thread}", name, span.start, span.end, details)


def _copies(trace: Trace) -> Iterator[_TraceEvent]:
    for copy, start, end in trace.copies:
        route = f"{copy.source} → {copy.target}"
        yield _TraceEvent("copies", route, node_text(copy.tensor), start, end, {"tensor": results_text(copy.tensor)})
