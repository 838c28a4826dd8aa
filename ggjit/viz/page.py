"""Writes a diagram as one HTML file: the data here, and the style and scripts from `assets`."""

from __future__ import annotations

import html
import json
import unicodedata
from collections.abc import Iterator, Sequence
from importlib.resources import files
from pathlib import PurePath
from string import Template
from typing import Any

from ggjit.graph.origins import source_line
from ggjit.graph.tensor import Tensor
from ggjit.reports.comparison import Comparison
from ggjit.reports.description import Record, describe_timeline
from ggjit.reports.memory import Place, places_of
from ggjit.reports.wording import node_text, printable, shortened, sizes_text, type_text
from ggjit.scheduler.variant import Variant
from ggjit.viz.cards import Card, label
from ggjit.viz.charts import lanes_of
from ggjit.viz.diagram import Diagram
from ggjit.viz.groups import CardOrBox, ScopeBox
from ggjit.viz.page_layout import End, PageLayout, Point, Port, lay_out
from ggjit.viz.page_steps import step_records

_SCRIPTS = ("elements", "scopes", "geometry", "scene", "viewport", "details", "timeline", "memory", "search", "main")
_ROW_HEIGHT, _SMALL_ROW_HEIGHT = 19, 16  # as in page.css


def _asset(name: str) -> str:
    return (files("ggjit.viz") / "assets" / name).read_text(encoding="utf-8")


def to_html(diagram: Diagram, title: str, view: str) -> str:
    data = _Page(diagram).data() | {"view": view}
    return Template(_asset("page.html")).substitute(
        title=html.escape(printable(title)),
        style=_asset("page.css"),
        script="\n".join(_asset(f"{name}.js") for name in _SCRIPTS),
        data=json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
    )


def pair_to_html(diagrams: Sequence[Diagram], comparison: Comparison, title: str, view: str) -> str:
    """A table of the differences, above a whole page for each plan."""

    def text(content: str) -> str:
        return html.escape(printable(content))

    a, b = (html.escape(to_html(diagram, name, view)) for name, diagram in zip("AB", diagrams, strict=True))
    rows = ("".join(f"<td>{text(cell)}</td>" for cell in row) for row in comparison.totals)
    return Template(_asset("pair.html")).substitute(
        title=text(title),
        style=_asset("page.css"),
        totals="\n".join(f"<tr>{row}</tr>" for row in rows),
        changes="\n".join(map(text, comparison.changes)),
        a=a,
        b=b,
    )


class _Page:
    """Cards and groups are in one list, and refer to each other by their places in it."""

    def __init__(self, diagram: Diagram) -> None:
        self._diagram, self._subject = diagram, diagram.subject
        self._items: list[CardOrBox] = [*diagram.cards, *diagram.root.walk()]
        self._numbers = {item: number for number, item in enumerate(self._items)}
        self._sizes = {item: self._size(item) for item in self._items}
        for group in reversed(list(diagram.root.walk())):  # a card has room for those of each repeat
            for repeats in zip(*(instance.cards for instance in group.instances), strict=True):
                self._sizes[repeats[0]] = max(self._sizes[repeat] for repeat in repeats)
        self._layouts = lay_out(diagram, self._sizes)

    def data(self) -> Record:
        diagram, subject, variant = self._diagram, self._subject, self._subject.variant
        data = {
            "items": [self._card(item) if isinstance(item, Card) else self._group(item) for item in self._items],
            "root": self._numbers[diagram.root],
            "colours": list(diagram.colours.items()),
            "summary": diagram.summary,
        }
        if variant is None:
            return data | {key: [] for key in ("steps", "copies", "timelines", "places")}
        steps, code = step_records(subject, variant)
        return data | {
            "sizes": printable(sizes_text(variant.sizes)),
            "steps": steps,
            "code": code,
            "copies": list(self._copies(variant)),
            "lanes": [(name, printable(name), device) for name, device in lanes_of(subject.timelines)],
            "timelines": [(kind, describe_timeline(variant, each)) for kind, each in subject.timelines.items()],
            "places": [_place(place) for place in places_of(variant, subject.memory)],
        }

    def _copies(self, variant: Variant) -> Iterator[Record]:
        """A copy that has no card of its own is written on the card of its first reader."""
        cards = {card.copy: card for card in self._diagram.cards if card.copy}
        steps = iter(card for card in self._diagram.cards if card.kind == "step")
        for split in variant.splits:
            own = [(step, next(steps)) for step in split.steps]
            for copy in split.copies:
                readers = (card for step, card in own if any(x.base is copy.tensor for x in step.inputs))
                yield {
                    "card": self._numbers[cards.get(copy) or next(readers, own[0][1])],
                    "name": printable(f"{node_text(copy.tensor)} → {copy.target}"),
                    "bytes": copy.bytes,
                    "estimate": copy.estimate,
                }

    def _size(self, item: CardOrBox) -> Point:
        """Wide enough for most fonts. The page cuts off what does not fit."""
        if isinstance(item, ScopeBox):
            lines = [share.text for share in self._diagram.contents(item)]
            width = max([_width(label(item.title), 14) + 60, *(_width(line, 12) for line in lines)])
            return max(width + 56, 200), 46 + _ROW_HEIGHT * len(lines)
        widths = [_width(f"{r.op} {r.name}", 11 if r.is_operand else 13) + _width(r.type, 11) for r in item.rows]
        height = sum(_SMALL_ROW_HEIGHT if row.is_operand else _ROW_HEIGHT for row in item.rows)
        if item.heading:
            widths.append(_width(" ".join(item.heading), 11))
            height += _SMALL_ROW_HEIGHT + 2
        return max(widths) + 44, height + 12

    def _card(self, card: Card) -> Record:
        return {
            "kind": card.kind,
            "size": self._sizes[card],
            "heading": card.heading,
            "rows": card.rows,
            "device": card.device,
            "step": card.step,
            "split": card.split,
            "seconds": card.seconds,
            "note": card.note,
            "scope": printable("/".join(card.scope)),
            "nodes": [_node(node) for node in card.nodes],
        }

    def _group(self, group: ScopeBox) -> Record:
        layout = self._layouts[group]
        return {
            "kind": "scope",
            "size": self._sizes[group],
            "title": label(group.title),
            "open": group.is_open,
            "shares": self._diagram.contents(group),
            "instances": [
                {"name": label(instance.name), "cards": [self._numbers[card] for card in instance.cards]}
                for instance in group.instances
            ],
            "outlines": [[self._numbers[item] for item in items] for items in group.outlines().values()],
            "extent": layout.size,
            "members": [(self._numbers[item], *layout.centres[item]) for item in group.items],
            "wires": self._wires(layout),
        }

    def _wires(self, layout: PageLayout) -> list[Record]:
        def end(end: End) -> int | None:
            return None if isinstance(end, Port) else self._numbers[end]

        return [
            {"tail": end(tail), "head": end(head), "value": self._numbers[value], "points": points}
            for (tail, head, value), points in layout.curves.items()
        ]


def _place(place: Place) -> Record:
    tenants = [
        {**tenant._asdict(), "tensor": printable(f"{'copy of ' * tenant.is_copy}{_tensor_text(tenant.tensor)}")}
        for tenant in place.tenants
    ]
    return {**place._asdict(), "label": printable(place.name), "tenants": tenants, "peak": place.peak_step}


def _node(node: Tensor) -> Record:
    attrs: dict[str, Any] = {} if node.op == "input" else dict(node.attrs)
    return {
        "op": printable(node.op_label),
        "name": printable(node.name or ""),
        "type": printable(type_text(node)),
        "source": _source(node),
        "inputs": [(printable(node_text(x)), printable(type_text(x))) for x in node.inputs],
        "attrs": [(printable(name), _value_text(value)) for name, value in attrs.items()],
    }


def _value_text(value: object) -> str:
    return f"{value:g}" if isinstance(value, float) else shortened(printable(str(value)), 60)


def _source(node: Tensor) -> tuple[str, str] | None:
    """The place and the text of the line that built a node. The file's folder is left out, as pages get shared."""
    if (origin := node.node.origin or node.original.node.origin) is None:
        return None
    file, number, function, text = source_line(origin)
    return printable(f"{PurePath(file).name}:{number}, in {function}"), printable(shortened(text, 200))


def _tensor_text(tensor: Tensor) -> str:
    return f"{node_text(tensor)} {type_text(tensor)}"


def _width(text: str, font_size: int) -> int:
    return round(font_size * sum(1 if unicodedata.east_asian_width(c) in "WF" else 0.56 for c in text))
