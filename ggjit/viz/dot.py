"""Writes a diagram in Graphviz's DOT language. Users' text stands only in HTML-like labels, escaped."""

from __future__ import annotations

import html
import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from ggjit.reports.comparison import Comparison
from ggjit.reports.wording import printable, time_text
from ggjit.viz.cards import Card, CardRow, label
from ggjit.viz.colours import FRAME, INK, LINE, MUTED, PAPER, mixed
from ggjit.viz.diagram import Diagram, Share
from ggjit.viz.groups import CardOrBox, ScopeBox

FONT = 'fontname="Helvetica,Arial,sans-serif"'
_DEFAULTS = f"""\
graph [{FONT} fontsize=11 bgcolor=white pad=0.25 nodesep=0.3 ranksep=0.32 labelloc=t labeljust=l newrank=true]
node [{FONT} fontsize=11 fontcolor="{INK}" shape=box style="rounded,filled" margin="0.1,0.055" height=0.3]
edge [color="{LINE}" penwidth=1.1 arrowsize=0.6]"""


def to_dot(diagrams: Sequence[Diagram], comparison: Comparison | None) -> str:
    numbers = itertools.count()
    first, *second = (_DotWriter(diagram, numbers) for diagram in diagrams)
    if comparison is None:
        return "\n".join(["digraph {", _DEFAULTS, *first.lines(), "}\n"])
    sides = (
        line
        for name, writer in zip("AB", (first, *second), strict=True)
        for line in (f'subgraph cluster_{name} {{ color="{FRAME}" margin=16', *writer.lines(name), "}")
    )
    return "\n".join(["digraph {", _DEFAULTS, f"label=<{_differences(comparison)}>", *sides, "}\n"])


def _differences(comparison: Comparison) -> str:
    def cells(row: Sequence[str]) -> str:
        return _cell(styled(printable(row[0]), MUTED)) + "".join(
            _cell(styled(f"   {x}"), align="right") for x in row[1:]
        )

    totals = _table(map(cells, comparison.totals))
    changes = "".join(
        styled(printable(line), bold=line[0] != " ") + '<br align="left"/>' for line in comparison.changes
    )
    return _table([_cell(totals, 'valign="top"') + _cell(" ", 'width="24"') + _cell(changes, 'valign="top"')])


class _DotWriter:
    def __init__(self, diagram: Diagram, numbers: Iterator[int]) -> None:
        self._diagram, self._numbers = diagram, numbers
        self._names: dict[CardOrBox, str] = defaultdict(lambda: f"n{next(self._numbers)}")

    def lines(self, name: str = "") -> Iterator[str]:
        diagram = self._diagram
        yield from (f"label=<{self._legend(name)}>", *self._contents(diagram.root))
        for source, target in dict.fromkeys(tuple(map(diagram.visible, edge)) for edge in diagram.edges):
            if source is not target:
                yield f"{self._names[source]} -> {self._names[target]}"

    def _legend(self, name: str) -> str:
        shares = (self._swatch(x) + styled(f"{x.text}    ") for x in self._diagram.contents(self._diagram.root))
        rows = styled(name and f"{name}   ", size=15, bold=True) + "".join(shares), styled(self._diagram.summary, MUTED)
        return _table([*map(_cell, rows), _cell(" ", 'height="8"')])

    def _swatch(self, share: Share) -> str:
        return "" if share.device is None else styled("■", self._diagram.colours[share.device], 13) + styled(" ")

    def _share(self, share: Share) -> str:
        return _cell(self._swatch(share)) + _cell(styled(share.text))

    def _contents(self, group: ScopeBox) -> Iterator[str]:
        outlines = group.outlines()
        outlined = {item for items in outlines.values() for item in items}
        for split, items in outlines.items():
            colour = self._diagram.colours[self._diagram.subject.splits[split].device.name]
            style = f'style="rounded,dashed" color="{colour}" margin=10'
            yield from self._cluster(styled(f"split {split}", _dark(colour), 10), style, self._items(items))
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
                style = f'style="rounded,filled" color="{FRAME}" fillcolor="{PAPER}" margin=14'
                yield from self._cluster(_title(item) + _total(item), style, self._contents(item))
            else:
                yield f"{self._names[item]} [{self._closed(item)}]"

    def _closed(self, group: ScopeBox) -> str:
        shares = map(self._share, self._diagram.contents(group))
        rows = _table([_cell(_title(group), 'colspan="2"'), *shares])
        return f'label=<{rows}> color="{FRAME}" fillcolor="{PAPER}" penwidth=1.5 margin="0.25,0.12"'

    def _card(self, card: Card) -> str:
        if card.kind == "copy":
            cells = _cell(styled(card.rows[0].op, "white", bold=True)) + _cell(
                styled(f"  {card.rows[0].type}", FRAME, 10)
            )
            return f'label=<{_table([cells])}> color="{INK}" fillcolor="{INK}" margin="0.08,0.02"'
        rows = list(map(_row, card.rows))
        if card.device is None or card.heading is None:
            fill = "white" if card.kind == "node" else "#e8ecf0"
            return f'label=<{_table(rows)}> color="{LINE}" fillcolor="{fill}"'
        colour = self._diagram.colours[card.device]
        left, right = (styled(text, _dark(colour), 9.5, bold=True) for text in card.heading)
        rows.insert(0, _cell(left) + _cell(right, align="right"))
        fill, width = mixed(colour, 255, 0.9), 4 if card.note else 1.3
        return f'label=<{_table(rows)}> color="{colour}" fillcolor="{fill}" penwidth={width}'


def _title(group: ScopeBox) -> str:
    count = styled(f"  × {len(group.instances)}", MUTED, 13, bold=True) if group.repeats else ""
    return styled(label(group.title), size=13, bold=True) + count


def _total(group: ScopeBox) -> str:
    seconds = sum(card.seconds or 0 for card in group.all_cards)
    return styled(f"   {time_text(seconds)} in all", MUTED) if seconds else ""


def _row(row: CardRow) -> str:
    if row.is_operand:
        left = styled(" ".join(filter(None, ["  ‹", row.op, row.name])), MUTED, 9.5)
    else:
        left = styled(row.op, bold=True) + styled(row.name and f"  {row.name}")
    return _cell(left) + _cell(styled(f"  {row.type}", MUTED, 9.5), align="right")


def styled(text: str, colour: str = INK, size: float = 11, bold: bool = False) -> str:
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
    return mixed(colour, 0, 0.35)
