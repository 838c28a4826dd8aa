"""Lays out each scope by itself, with the scopes within it closed. The page makes room when one opens.

An edge that crosses a scope's frame does so at a *port*, of which there is one for each value and direction.
"""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

from ggjit.viz import graphviz
from ggjit.viz.cards import Card
from ggjit.viz.diagram import Diagram, shared_path
from ggjit.viz.groups import CardOrBox, ScopeBox


class Port(NamedTuple):
    side: str
    """"in" or "out"."""
    value: Card


End: TypeAlias = CardOrBox | Port
Point: TypeAlias = tuple[float, float]


class Wire(NamedTuple):
    """The part of an edge that lies in one scope."""

    tail: End
    head: End
    value: Card


class PageLayout(NamedTuple):
    """The places of a scope's cards and wires, in pixels from the top left corner."""

    size: Point
    centres: dict[End, Point]
    curves: dict[Wire, list[Point]]
    """The control points of a chain of cubic Bézier curves."""


def lay_out(diagram: Diagram, sizes: Mapping[CardOrBox, Point]) -> dict[ScopeBox, PageLayout]:
    wires = _wires(diagram)
    scopes = {group: _ScopeGraph(group, list(wires[group]), sizes) for group in diagram.root.walk()}
    sources = list(dict.fromkeys(scope.source for scope in scopes.values()))
    results = dict(zip(sources, graphviz.render(sources, "json0"), strict=True))
    return {group: scope.read(json.loads(results[scope.source])) for group, scope in scopes.items()}


def _wires(diagram: Diagram) -> dict[ScopeBox, dict[Wire, None]]:
    wires: dict[ScopeBox, dict[Wire, None]] = defaultdict(dict)
    for source, target in diagram.edges:
        shared = shared_path(diagram.paths[source], diagram.paths[target])
        tail: CardOrBox = source
        head: CardOrBox = target
        for group in reversed(diagram.paths[source][len(shared) :]):
            wires[group][Wire(tail, Port("out", source), source)], tail = None, group
        for group in reversed(diagram.paths[target][len(shared) :]):
            wires[group][Wire(Port("in", source), head, source)], head = None, group
        wires[shared[-1]][Wire(tail, head, source)] = None
    return wires


class _ScopeGraph:
    """Graphviz sees only numbers and sizes, so scopes of one form share a layout."""

    def __init__(self, group: ScopeBox, wires: list[Wire], sizes: Mapping[CardOrBox, Point]) -> None:
        self._ends: list[End] = list(dict.fromkeys([*group.items, *(end for w in wires for end in w[:2])]))
        self._wires = wires
        self.source = "\n".join(self._lines(group, sizes))

    def _lines(self, group: ScopeBox, sizes: Mapping[CardOrBox, Point]) -> Iterator[str]:
        numbers = {end: number for number, end in enumerate(self._ends)}
        yield 'digraph { nodesep=0.4 ranksep=0.42 node [shape=box fixedsize=true label=""] edge [dir=none]'
        for end, number in numbers.items():
            if not isinstance(end, Port):
                yield f"{number} [width={sizes[end][0] / 72} height={sizes[end][1] / 72}]"
        for side, rank in (("in", "source"), ("out", "sink")):
            ports = " ".join(str(n) for end, n in numbers.items() if isinstance(end, Port) and end.side == side)
            yield f"{{ rank={rank} node [shape=point width=0.01] {ports} }}"
        for split, items in group.outlines().items():
            yield f"subgraph cluster_{split} {{ margin=20 {' '.join(str(numbers[item]) for item in items)} }}"
        for number, wire in enumerate(self._wires):
            tail = f"{numbers[wire.tail]}{':s' if isinstance(wire.tail, Port) else ''}"
            head = f"{numbers[wire.head]}{':n' if isinstance(wire.head, Port) else ''}"
            yield f"{tail} -> {head} [id={number}]"
        yield "}"

    def read(self, drawn: dict[str, Any]) -> PageLayout:
        *_, width, height = map(float, drawn["bb"].split(","))

        def point(text: str) -> Point:
            x, y = map(float, text.split(","))
            return round(x, 1), round(height - y, 1)

        nodes = (node for node in drawn.get("objects", ()) if "pos" in node)
        centres = {self._ends[int(node["name"])]: point(node["pos"]) for node in nodes}
        curves = {self._wires[int(e["id"])]: list(map(point, e["pos"].split())) for e in drawn.get("edges", ())}
        return PageLayout((width, height), centres, curves)
