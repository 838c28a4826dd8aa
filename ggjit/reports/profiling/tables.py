"""Adds up the times of steps by op, kernel, step or scope, and writes them as a table."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from ggjit.backends.split import Copy
from ggjit.errors import ArgumentError
from ggjit.reports.profiling.steps import StepTime
from ggjit.reports.repeats import scope_of, stem
from ggjit.reports.wording import shape_text, shortened, table, time_text


def _kernel(timed: StepTime) -> str:
    return f"{timed.step.device.name} {timed.step.kernel}"


def _step(timed: StepTime) -> str:
    """Steps that do the same work, as in each layer of a model, share a row."""
    nodes = timed.step.nodes
    main = next(node for node in nodes if node.op == timed.op)
    operands = " ".join(shape_text(operand.shape) for operand in main.inputs[:2])
    return f"{_kernel(timed)}: {shortened(', '.join(node.op for node in nodes if not node.number), 48)} on {operands}"


def _scope(timed: StepTime) -> str:
    return shortened(stem("/".join(scope_of(timed.step.nodes))), 72) or "(no scope)"


_GROUPINGS: dict[str, Callable[[StepTime], str]] = {
    "op": lambda timed: timed.op,
    "kernel": _kernel,
    "step": _step,
    "scope": _scope,
}


def time_table(steps: Sequence[StepTime], copies: Sequence[tuple[Copy, int, int]], by: str) -> str:
    if by not in _GROUPINGS:
        raise ArgumentError(f"table: by must be one of {list(_GROUPINGS)}, not {by!r}")
    groups: dict[str, list[StepTime]] = defaultdict(list)
    for timed in steps:
        groups[_GROUPINGS[by](timed)].append(timed)
    total = _seconds(steps)
    rows = [[by, "steps", "time", "share", "GFLOP/s", "GB/s", "wait"]]
    for name, group in sorted(groups.items(), key=lambda item: -_seconds(item[1])):
        rows.append(_row(name, group, total))
        if by in ("kernel", "step"):
            rows.extend(_launch_rows(group, total))
    rows += [_row("total", steps, total), *_copy_rows(copies)]
    return "\n".join(table(rows, right=range(1, 7)))


def _seconds(steps: Sequence[StepTime]) -> float:
    return sum(timed.seconds for timed in steps)


def _share(part: float, whole: float) -> str:
    return f"{part / whole:.1%}" if whole else "-"


def _row(name: str, group: Sequence[StepTime], total: float) -> list[str]:
    seconds = _seconds(group)
    amounts = sum(timed.flops for timed in group), sum(timed.bytes for timed in group)
    rates = [f"{amount / seconds / 1e9:,.1f}" if seconds else "-" for amount in amounts]
    wait = _share(sum(timed.wait for timed in group), seconds)
    return [name, f"{len(group):,}", time_text(seconds), _share(seconds, total), *rates, wait]


def _launch_rows(group: Sequence[StepTime], total: float) -> Iterator[list[str]]:
    launches: dict[str, float] = defaultdict(float)
    for timed in group:
        for name, seconds in timed.launches.items():
            launches[name] += seconds
    if len(launches) > 1:
        for name, seconds in launches.items():
            yield [f"  {name}", "", time_text(seconds), _share(seconds, total), "", "", ""]


def _copy_rows(copies: Sequence[tuple[Copy, int, int]]) -> Iterator[list[str]]:
    """Copies can overlap steps, so they are no part of the total."""
    routes: dict[str, list[float]] = defaultdict(list)
    for copy, start, end in copies:
        routes[f"copies {copy.source} → {copy.target}"].append((end - start) * 1e-9)
    for route, times in routes.items():
        yield [route, f"{len(times):,}", time_text(sum(times)), "", "", "", ""]
