"""Describes the steps of a plan for the page: their times, their share of the machine's limits, and their code."""

from __future__ import annotations

import re
from collections.abc import Iterator

from ggjit.backends.split import Step
from ggjit.errors import Error
from ggjit.graph.leaves import Constant
from ggjit.reports.description import Record, describe_steps
from ggjit.reports.profiling.work import work_of
from ggjit.reports.wording import node_text, printable, size_text
from ggjit.scheduler.variant import Variant
from ggjit.viz.subject import Subject

_MOST_LISTED_STEPS, _MOST_KERNELS = 2000, 48  # the slowest get their code; each kernel's assembly takes a compile
_SECTION = re.compile(r"^(?=# \S+: \w+, for )", re.MULTILINE)


def step_records(subject: Subject, variant: Variant) -> tuple[list[Record], list[str]]:
    """A record for each step, and the texts of code to which they refer by number."""
    records, texts = describe_steps(variant), dict[str, int]()
    estimates, arrays = (
        variant.placement.estimates.at(variant.sizes),
        subject.profile.trace.arrays if subject.profile else {},
    )
    for record, (step, _) in zip(records, subject.steps, strict=True):
        del record["nodes"]  # its card has them
        if timed := subject.times.get(step):
            record["time"] = {key: getattr(timed, key) for key in ("seconds", "wait", "launches")}
        flops, size, _ = work_of(step, variant.sizes, arrays)
        record["work"], record["limits"] = (flops, size), estimates.limits(step)
        record["uploads"] = list(_uploads(subject, step))
    by_time = sorted(zip(records, variant.steps, strict=True), key=lambda pair: -pair[1].estimate)
    kernels: set[str] = set()
    for record, step in by_time[:_MOST_LISTED_STEPS]:
        if step.loops:
            record["loops"] = [texts.setdefault(_as_text(step.code("loops")), len(texts))]
        if len(kernels) < _MOST_KERNELS:
            kernels.update(sections := _assembly(step))
            record["assembly"] = [texts.setdefault(section, len(texts)) for section in sections]
    return records, list(texts)


def _as_text(code: str) -> str:
    return "\n".join(printable(line.expandtabs(8)) for line in code.split("\n"))


def _assembly(step: Step) -> list[str]:
    """In sections, of which steps share many."""
    try:
        return [section for section in _SECTION.split(step.code("assembly")) if section]
    except Error:  # its device generates none
        return []


def _uploads(subject: Subject, step: Step) -> Iterator[tuple[str, str]]:
    for x in dict.fromkeys(x.base for x in step.inputs):
        if isinstance(x, Constant) and (copy := subject.copy_to(step.device.name, x)):
            yield printable(node_text(x)), size_text(copy.bytes)
