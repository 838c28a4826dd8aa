"""Writes a diagram as one HTML file: the data here, and the style and scripts from `assets`."""

from __future__ import annotations

import json
import unicodedata
from importlib.resources import files
from string import Template
from typing import Any

from ggjit.graph.tensor import Tensor
from ggjit.reports.description import Record, describe
from ggjit.reports.wording import node_text, printable, shortened, sizes_text, type_text
from ggjit.scheduler.variant import Variant
from ggjit.viz.cards import Card, label
from ggjit.viz.diagram import Diagram
from ggjit.viz.groups import CardOrBox, ScopeBox
from ggjit.viz.page_layout import End, PageLayout, Point, Port, lay_out

_SCRIPTS = ("elements", "scopes", "geometry", "scene", "viewport", "details", "arena", "main")
_ROW_HEIGHT, _SMALL_ROW_HEIGHT = 19, 16  # as in page.css


def to_html(diagram: Diagram) -> str:
    def asset(name: str) -> str:
        return (files("ggjit.viz") / "assets" / name).read_text(encoding="utf-8")

    return Template(asset("page.html")).substitute(
        style=asset("page.css"),
        script="\n".join(asset(f"{name}.js") for name in _SCRIPTS),
        data=json.dumps(_Page(diagram).data(), separators=(",", ":")).replace("<", "\\u003c"),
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
        diagram, variant = self._diagram, self._subject.variant
        return {
            "items": [self._card(item) if isinstance(item, Card) else self._group(item) for item in self._items],
            "root": self._numbers[diagram.root],
            "colours": list(diagram.colours.items()),
            "summary": diagram.summary,
            "sizes": printable(sizes_text(variant.sizes)) if variant else "",
            "steps": self._steps(variant) if variant else [],
            "arenas": _arenas(variant) if variant else [],
        }

    def _size(self, item: CardOrBox) -> Point:
        """Wide enough for most fonts. The page cuts off what does not fit."""
        if isinstance(item, ScopeBox):
            lines = [share.text for share in self._diagram.shares(item.all_cards)]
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
            "shares": self._diagram.shares(group.all_cards),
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

    def _steps(self, variant: Variant) -> list[Record]:
        records: list[Record] = describe(variant, self._subject.memory)["steps"]
        for record, (step, _) in zip(records, self._subject.steps, strict=True):
            del record["nodes"]  # its card has them
            if timed := self._subject.times.get(step):
                record["time"] = {key: getattr(timed, key) for key in ("seconds", "wait", "flops", "bytes", "launches")}
        return records


def _arenas(variant: Variant) -> list[Record]:
    owners = {split.device.buffer_type: split.device.name for split in reversed(variant.splits)}
    records = []
    for buffer_type, arena in variant.memory_plan.arenas.items():
        holders = {block: tensor for tensor, block in reversed(arena.block_of.items())}
        blocks = [
            {**block._asdict(), "offset": offset, "tensor": _tensor_text(holders.get(number))}
            for number, (block, offset) in enumerate(zip(arena.blocks, arena.offsets, strict=True))
        ]
        if arena.size:
            name, device = printable(buffer_type.name), owners.get(buffer_type)
            records.append({"name": name, "device": device, "size": arena.size, "blocks": blocks})
    return records


def _node(node: Tensor) -> Record:
    attrs: dict[str, Any] = {} if node.op == "input" else dict(node.attrs)
    return {
        "op": printable(node.op_label),
        "name": printable(node.name or ""),
        "type": printable(type_text(node)),
        "inputs": [(printable(node_text(x)), printable(type_text(x))) for x in node.inputs],
        "attrs": [(printable(name), _value_text(value)) for name, value in attrs.items()],
    }


def _value_text(value: object) -> str:
    return f"{value:g}" if isinstance(value, float) else shortened(printable(str(value)), 60)


def _tensor_text(tensor: Tensor | None) -> str:
    return "a copy" if tensor is None else printable(f"{node_text(tensor)} {type_text(tensor)}")


def _width(text: str, font_size: int) -> int:
    return round(font_size * sum(1 if unicodedata.east_asian_width(c) in "WF" else 0.56 for c in text))
