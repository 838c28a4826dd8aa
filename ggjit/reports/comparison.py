"""Says how two plans differ: what moved, what fused differently, and what that did to time, copies and memory."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import NamedTuple

from ggjit.backends.split import Step
from ggjit.graph.dims import key
from ggjit.graph.graph import computed
from ggjit.graph.tensor import Tensor
from ggjit.reports.repeats import scope_of, stem
from ggjit.reports.wording import counted, shortened, size_text, table, time_text
from ggjit.scheduler.variant import Variant

_MOST_ROWS = 12  # of each kind of change


class Side(NamedTuple):
    variant: Variant
    memory: Mapping[str, int]
    measured: float | None


class Comparison:
    """Printed, it is a table of totals and a list of the changes. Like changes in repeated scopes share a line."""

    def __init__(self, first: Side, second: Side) -> None:
        self._sides = first, second
        self.notes: tuple[dict[Step, str], dict[Step, str]] = {}, {}
        """For each side, what is different about each step that is."""
        self._changes: dict[str, Counter[str]] = defaultdict(Counter)
        shared = set.intersection(*({node.original for node in side.variant.graph.nodes} for side in self._sides))
        (a_keys, a_steps), (b_keys, b_steps) = (_matched(side.variant, shared) for side in self._sides)
        nodes = {identity: node for keys in (a_keys, b_keys) for node, identity in keys.items()}
        for identity, node in nodes.items():
            a, b = a_steps.get(identity), b_steps.get(identity)
            what = shortened("/".join([*map(stem, scope_of([node])), node.op]), 60)
            if a is None or b is None:
                if only := a or b:
                    self._note(f"only in {'B' if b else 'A'}", what, only, only, "only here", "only here")
            elif a.device.name != b.device.name:
                moved = f"{what}: {a.device.name} → {b.device.name}"
                self._note("moved", moved, a, b, f"moved to {b.device.name}", f"moved from {a.device.name}")
            elif {*map(a_keys.get, a.nodes)} - {None} != {*map(b_keys.get, b.nodes)} - {None}:
                fused = f"{what}: [{_ops(a)}] → [{_ops(b)}]"
                self._note("fused differently", fused, a, b, "fused differently", "fused differently")

    def _note(self, kind: str, line: str, a: Step, b: Step, *notes: str) -> None:
        self._changes[kind][line] += 1
        for side, step, note in zip(self.notes, (a, b), notes, strict=True):
            if kind == "moved" or step not in side:
                side[step] = note

    @property
    def totals(self) -> list[list[str]]:
        """Rows of a name, the two figures and their change."""

        def row(name: str, figure: Callable[[Side], float], text: Callable[[float], str] = "{:,}".format) -> list[str]:
            a, b = map(figure, self._sides)
            change = "" if a == b else f"{b / a - 1:+.0%}" if a else "new"
            return [name, text(a), text(b), change]

        def copies(side: Side) -> list[int]:
            return [copy.bytes for split in side.variant.splits for copy in split.copies]

        rows = [["", "A", "B", "change"], row("predicted time", lambda side: side.variant.makespan, time_text)]
        if all(side.measured is not None for side in self._sides):
            rows.append(row("measured time", lambda side: side.measured or 0, time_text))
        rows += [
            row("steps", lambda side: len(side.variant.steps)),
            row("splits", lambda side: len(side.variant.splits)),
        ]
        rows += [
            row("copies", lambda side: len(copies(side))),
            row("copied", lambda side: sum(copies(side)), size_text),
        ]
        rows.append(row("memory", lambda side: sum(side.memory.values()), size_text))
        for name in dict.fromkeys(name for side in self._sides for name in side.memory):
            rows.append(row(f"  {name}", lambda side: side.memory.get(name, 0), size_text))  # noqa: B023
        return rows

    @property
    def changes(self) -> list[str]:
        return list(self._lines()) or ["No node moved, and none fused differently."]

    def _lines(self) -> Iterator[str]:
        for kind, lines in self._changes.items():
            yield f"{counted(lines.total(), 'node')} {kind}:"
            for line, count in lines.most_common(_MOST_ROWS):
                yield f"  {line}" + f" ×{count}" * (count > 1)
            if len(lines) > _MOST_ROWS:
                yield f"  … and {len(lines) - _MOST_ROWS} more kinds"

    def __repr__(self) -> str:
        return "\n".join([*table(self.totals, right=(1, 2, 3)), "", *table([line] for line in self.changes)])


def _ops(step: Step) -> str:
    return shortened(", ".join(node.op for node in computed(step.nodes)), 40)


def _matched(variant: Variant, shared: set[Tensor]) -> tuple[dict[Tensor, Hashable], dict[Hashable, Step]]:
    """A key for each node that is the same in both plans, and the step of each key.

    Nodes of one graph are known by the user's tensor. Those of graphs that were built apart go by their order among
    the nodes that look alike.
    """
    seen: Counter[Hashable] = Counter()
    keys: dict[Tensor, Hashable] = {}
    for node in computed(variant.graph.nodes):
        if node.original in shared:
            keys[node] = node.original
        else:
            seen[look := (node.scope, node.op, node.name, key(node.shape))] += 1
            keys[node] = look, seen[look]
    return keys, {keys[node]: step for step in variant.steps for node in step.nodes if node in keys}
