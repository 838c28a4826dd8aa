"""Says what a plan runs where, and why: as a table for people, or as JSON."""

from __future__ import annotations

import itertools
import json
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

from ggjit.backends.split import Copy, Step
from ggjit.errors import ArgumentError
from ggjit.reports.description import describe
from ggjit.reports.repeats import likeness, range_text, scope_of
from ggjit.reports.wording import (
    counted,
    node_text,
    printable,
    results_text,
    shortened,
    size_text,
    sizes_text,
    table,
    time_text,
    type_text,
)
from ggjit.scheduler.variant import Variant

_MOST_UNFOLDED, _MOST_ROWS, _LAST_ROWS = 40, 200, 20
_WIDEST = 72


class _ListedStep(NamedTuple):
    number: int
    step: Step
    scope: tuple[str, ...]
    copies: Sequence[Copy]
    """The copies that it is the first to read, and those that send its result to the host."""


_Line = str | Copy | _ListedStep


def explain(variant: Variant, memory: Mapping[str, int], format: str) -> str:
    """`memory` is the bytes to report, by buffer type: the variant's own, or its whole plan's."""
    if format == "json":
        return json.dumps(describe(variant, memory))
    if format != "text":
        raise ArgumentError(f"explain: the format must be 'text' or 'json', not {format!r}")
    entries = list(_entries(variant))
    lines = list(_lines(entries, (), {} if len(entries) > _MOST_UNFOLDED else None))
    if (hidden := len(lines) - _MOST_ROWS) > 0:
        lines[_MOST_ROWS - _LAST_ROWS : -_LAST_ROWS] = [f'… {hidden:,} more rows; format="json" has every step']
    reasons: dict[str, int] = {}
    rows = [_row(line, reasons) for line in lines]
    notes = [printable(f"[{number}] {reason}") for reason, number in reasons.items()]
    heading = ["#", "nodes", "result", "device", "kernel", "why"]
    parts = table([heading, *rows], right={0}), notes, [printable(line) for line in _totals(variant, memory)]
    return "\n\n".join("\n".join(part) for part in parts if part)


def _entries(variant: Variant) -> Iterator[_ListedStep]:
    numbers = itertools.count()
    for split in variant.splits:
        waiting = {copy.tensor: copy for copy in split.copies}
        for step in split.steps:
            touched = (tensor.base for node in step.nodes for tensor in (*node.inputs, node))
            copies = [waiting.pop(tensor) for tensor in touched if tensor in waiting]
            if step is split.steps[-1]:
                copies += waiting.values()
            yield _ListedStep(next(numbers), step, scope_of(step.nodes), copies)


def _lines(
    entries: Sequence[_ListedStep], path: tuple[str, ...], listed: dict[Hashable, str] | None
) -> Iterator[_Line]:
    """The steps and copies of one scope, under headings.

    `listed` has the scopes so far, by their steps, if a repeat is only to refer to the first of its kind.
    """
    depth = len(path)
    runs = itertools.groupby(entries, lambda entry: entry.scope[depth : depth + 1])
    scopes = [(name, list(run)) for name, run in runs]
    for _, group in itertools.groupby(scopes, lambda scope: object() if listed is None else _likeness(scope[1])):
        (name, run), *repeats = group
        if not name:
            if path or run is not scopes[0][1]:
                yield f"{'/'.join(path) or '(no scope)'}:"
            yield from (line for entry in run for line in _with_copies(entry))
            continue
        title = f"{range_text(name[0], repeats[-1][0][0])} ×{len(repeats) + 1}" if repeats else name[0]
        steps, _ = _likeness(run)
        if listed is not None and steps in listed:
            yield f"{'/'.join((*path, title))}: from step {run[0].number}, the same steps as {listed[steps]}"
            yield from (copy for entry in run for copy in entry.copies)
        else:
            yield from _lines(run, (*path, title), listed)
            if listed is not None:
                listed[steps] = "/".join((*path, name[0]))


def _likeness(entries: Sequence[_ListedStep]) -> tuple[Hashable, Hashable]:
    """A key for the steps and one for the copies, which are equal for scopes that do the same work."""
    steps = ((s.device, s.kernel, s.reason, *map(likeness, s.nodes)) for _, s, _, _ in entries)
    return tuple(steps), tuple(likeness(copy.tensor) for entry in entries for copy in entry.copies)


def _with_copies(entry: _ListedStep) -> list[_Line]:
    sent = [copy for copy in entry.copies if copy.source == entry.step.device.name]
    return [*(copy for copy in entry.copies if copy not in sent), entry, *sent]


def _row(line: _Line, reasons: dict[str, int]) -> list[str]:
    if isinstance(line, str):
        return [line]
    if isinstance(line, Copy):
        what, route = f"copy of {node_text(line.tensor)}", f"{line.source} → {line.target}"
        return ["", shortened(what, _WIDEST), type_text(line.tensor), route, size_text(line.bytes), ""]
    number, step, *_ = line
    nodes = shortened(", ".join(map(node_text, step.nodes)), _WIDEST)
    note = f"[{reasons.setdefault(step.reason, len(reasons) + 1)}]" if step.reason else ""
    return [str(number), nodes, results_text(step.nodes[-1]), step.device.name, step.kernel, note]


def _totals(variant: Variant, memory: Mapping[str, int]) -> Iterator[str]:
    devices = Counter(step.device.name for step in variant.steps)
    shares = ", ".join(f"{count:,} on {name}" for name, count in devices.items())
    yield f"{counted(len(variant.steps), 'step')} in {counted(len(variant.splits), 'split')}: {shares or 'no device'}"
    if copies := [copy.bytes for split in variant.splits for copy in split.copies]:
        yield f"copies: {len(copies):,}, of {size_text(sum(copies))} in all{sizes_text(variant.sizes)}"
    yield f"predicted time: {time_text(variant.makespan)}{sizes_text(variant.sizes)}"
    yield "memory: " + ", ".join(f"{size_text(size)} {name}" for name, size in memory.items())
