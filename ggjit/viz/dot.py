"""Writes a diagram in Graphviz's DOT language. Users' text stands only in HTML-like labels, escaped."""

from __future__ import annotations

import html
import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator

from ggjit.reports.wording import time_text
from ggjit.viz.cards import Card, CardRow, label
from ggjit.viz.diagram import Diagram, Share
from ggjit.viz.groups import CardOrBox, ScopeBox

_INK, _MUTED, _LINE, _FRAME, _PAPER = "#1f2933", "#5f6b7a", "#8793a1", "#c9d1da", "#f6f8fa"
_FONT = 'fontname="Helvetica,Arial,sans-serif"'
_DEFAULTS = f"""\
graph [{_FONT} fontsize=11 bgcolor=white pad=0.25 nodesep=0.3 ranksep=0.32 labelloc=t labeljust=l newrank=true]
node [{_FONT} fontsize=11 fontcolor="{_INK}" shape=box style="rounded,filled" margin="0.1,0.055" height=0.3]
edge [color="{_LINE}" penwidth=1.1 arrowsize=0.6]"""


def to_dot(diagram: Diagram) -> str:
    return "\n".join(_DotWriter(diagram).lines()) + "\n"


class _DotWriter:
    def __init__(self, diagram: Diagram) -> None:
        self._diagram = diagram
        self._numbers = itertools.count()
        self._names: dict[CardOrBox, str] = defaultdict(lambda: f"n{next(self._numbers)}")

    def lines(self) -> Iterator[str]:
        diagram = self._diagram
        yield from ("digraph {", _DEFAULTS, f"label=<{self._legend()}>", *self._contents(diagram.root))
        for source, target in dict.fromkeys(tuple(map(diagram.visible, edge)) for edge in diagram.edges):
            if source is not target:
                yield f"{self._names[source]} -> {self._names[target]}"
        yield "}"

    def _legend(self) -> str:
        shares = self._diagram.shares(self._diagram.cards)
        cells = [self._share(share) + _cell(" ", 'width="8"') for share in shares]
        return _table(["".join(cells) + _cell(_text(self._diagram.summary, _MUTED)), _cell(" ", 'height="8"')])

    def _share(self, share: Share) -> str:
        swatch = _text("■", self._diagram.colours[share.device], 13) if share.device is not None else ""
        return _cell(swatch) + _cell(_text(f" {share.text}" if swatch else share.text))

    def _contents(self, group: ScopeBox) -> Iterator[str]:
        outlines = group.outlines()
        outlined = {item for items in outlines.values() for item in items}
        for split, items in outlines.items():
            colour = self._diagram.colours[self._diagram.subject.splits[split].device.name]
            style = f'style="rounded,dashed" color="{colour}" margin=10'
            yield from self._cluster(_text(f"split {split}", _dark(colour), 10), style, self._items(items))
        yield from self._items(item for item in group.items if item not in outlined)

    def _cluster(self, title: str, style: str, contents: Iterable[str]) -> Iterator[str]:
        yield f"subgraph cluster_{next(self._numbers)} {{"
        yield f"  graph [label=<{title}> {style}]"
        yield from (f"  {line}" for line in contents)
        yield "}"

    def _items(self, items: Iterable[CardOrBox]) -> Iterator[str]:
        for item in items:
            if isinstance(item, Card):
                yield f"{self._names[item]} [{self._card(item)}]"
            elif item.is_open:
                style = f'style="rounded,filled" color="{_FRAME}" fillcolor="{_PAPER}" margin=14'
                yield from self._cluster(_title(item) + _total(item), style, self._contents(item))
            else:
                yield f"{self._names[item]} [{self._closed(item)}]"

    def _closed(self, group: ScopeBox) -> str:
        shares = map(self._share, self._diagram.shares(group.all_cards))
        rows = _table([_cell(_title(group), 'colspan="2"'), *shares])
        return f'label=<{rows}> color="{_FRAME}" fillcolor="{_PAPER}" penwidth=1.5 margin="0.25,0.12"'

    def _card(self, card: Card) -> str:
        if card.kind == "copy":
            cells = _cell(_text(card.rows[0].op, "white", bold=True)) + _cell(
                _text(f"  {card.rows[0].type}", _FRAME, 10)
            )
            return f'label=<{_table([cells])}> color="{_INK}" fillcolor="{_INK}" margin="0.08,0.02"'
        rows = list(map(_row, card.rows))
        if card.device is None or card.heading is None:
            fill = "white" if card.kind == "node" else "#e8ecf0"
            return f'label=<{_table(rows)}> color="{_LINE}" fillcolor="{fill}"'
        colour = self._diagram.colours[card.device]
        left, right = (_text(text, _dark(colour), 9.5, bold=True) for text in card.heading)
        rows.insert(0, _cell(left) + _cell(right, align="right"))
        return f'label=<{_table(rows)}> color="{colour}" fillcolor="{_mixed(colour, 255, 0.9)}" penwidth=1.3'


def _title(group: ScopeBox) -> str:
    count = _text(f"  × {len(group.instances)}", _MUTED, 13, bold=True) if group.repeats else ""
    return _text(label(group.title), size=13, bold=True) + count


def _total(group: ScopeBox) -> str:
    seconds = sum(card.seconds or 0 for card in group.all_cards)
    return _text(f"   {time_text(seconds)} in all", _MUTED) if seconds else ""


def _row(row: CardRow) -> str:
    if row.is_operand:
        left = _text(" ".join(filter(None, ["  ‹", row.op, row.name])), _MUTED, 9.5)
    else:
        left = _text(row.op, bold=True) + _text(row.name and f"  {row.name}")
    return _cell(left) + _cell(_text(f"  {row.type}", _MUTED, 9.5), align="right")


def _text(text: str, colour: str = _INK, size: float = 11, bold: bool = False) -> str:
    if not text:
        return ""  # Graphviz refuses an empty element
    escaped = html.escape(text).replace("\\", "\\\\")
    return f'<font color="{colour}" point-size="{size}">{f"<b>{escaped}</b>" if bold else escaped}</font>'


def _cell(content: str, attributes: str = "", align: str = "left") -> str:
    return f'<td align="{align}" {attributes}>{content}</td>'


def _table(rows: Iterable[str]) -> str:
    body = "".join(f"<tr>{row}</tr>" for row in rows)
    return f'<table border="0" cellspacing="0" cellpadding="1">{body}</table>'


def _dark(colour: str) -> str:
    """Dark enough to read as text."""
    return _mixed(colour, 0, 0.35)


def _mixed(colour: str, grey: int, share: float) -> str:
    return "#" + bytes(round(part + (grey - part) * share) for part in bytes.fromhex(colour[1:])).hex()
