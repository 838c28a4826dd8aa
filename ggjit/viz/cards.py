"""Makes a card for each step of a plan, or each node of a graph, and links the cards.

Weights, state and any value that is read all along the graph are written on each card that reads them.
Drawn as nodes, their long edges hide the flow and slow the layout.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from ggjit.backends.split import Copy, Step
from ggjit.graph.bodies import Body, bodies_of, parameter
from ggjit.graph.dims import renamed
from ggjit.graph.graph import ordered
from ggjit.graph.ops import control
from ggjit.graph.tensor import Tensor
from ggjit.reports.repeats import likeness, scope_of
from ggjit.reports.wording import printable, shortened, size_text, time_text, type_text
from ggjit.viz.subject import Subject

_MOST_LINKED_DEPTHS = 5
_LONGEST_TEXT = 56


def label(text: str | None) -> str:
    return shortened(printable(text or ""), _LONGEST_TEXT)


class CardRow(NamedTuple):
    """One line of a card: a node, or something that the node above it reads."""

    op: str
    name: str
    type: str
    is_operand: bool = False


@dataclass(eq=False)
class Card:
    kind: Literal["step", "node", "input", "output", "copy"]
    nodes: tuple[Tensor, ...] = ()
    rows: list[CardRow] = field(default_factory=list)
    scope: tuple[str, ...] = ()
    links: list[Card] = field(default_factory=list)
    """The cards whose results it reads."""
    seconds: float | None = None
    copy: Copy | None = None
    route: tuple[str, str] | None = None
    """The memories that a copy goes from and to."""

    # Of a step:
    step: int | None = None
    split: int | None = None
    device: str | None = None
    kernel: str = ""
    note: str = ""
    """How it differs in the plan that this one is compared with."""

    @property
    def heading(self) -> tuple[str, str] | None:
        """What stands to the left and to the right, above the rows."""
        if self.device is None:
            return None
        return label(f"{self.device} · {self.kernel}"), "" if self.seconds is None else time_text(self.seconds)


def _copy_card(subject: Subject, copy: Copy, source: Card) -> Card:
    seconds, route = subject.copy_times.get(copy), (subject.place(copy.source), subject.place(copy.target))
    time = "" if seconds is None else f" in {time_text(seconds)}"
    row = CardRow(f"copy {size_text(copy.bytes)}{time}", "", label(f"{copy.source} → {copy.target}"))
    return Card("copy", (copy.tensor,), [row], source.scope, [source], seconds, copy, route)


def cards_of(subject: Subject, notes: Mapping[Step, str]) -> list[Card]:
    """The inputs, then what is computed, in order, then the outputs. Each is followed by the copies of its results."""
    own = _step_cards(subject, notes) if subject.variant else _node_cards(subject.nodes)
    computed = list(_with_bodies(subject, own, Counter()))
    owners = {node: card for card in computed for node in card.nodes}
    shared = _widely_shared(subject, computed, owners)
    results = {subject.origin(result) for _, result in subject.outputs}
    inputs = [
        Card("input", (node,), [_row(node)])
        for node in subject.nodes
        if (node.op == "input" and node not in shared) or (node.is_leaf and node in results)
    ]
    owners |= {card.nodes[0]: card for card in inputs}

    copies: dict[Card, dict[Copy, Card]] = defaultdict(dict)

    def linked(source: Card, copy: Copy | None) -> Card:
        if copy and copy not in copies[source]:
            copies[source][copy] = _copy_card(subject, copy, source)
        return copies[source][copy] if copy else source

    marked: set[Copy | None] = set()  # a copy is written only where it is first read
    for card in computed:
        for node in card.nodes:
            card.rows.append(_row(node))
            is_last_result = node.number == node.result_count - 1
            for operand in dict.fromkeys(map(subject.origin, _shown_inputs(node))) if is_last_result else ():
                source, copy = owners.get(operand), subject.copy_to(card.device or "", operand)
                if source is None or (source is not card and operand in shared):
                    card.rows.append(_operand_row(operand, None if copy in marked else copy))
                    marked.add(copy)
                elif source is not card:
                    card.links.append(linked(source, copy))
            if node in shared:
                card.rows.append(CardRow("shown at each use", "", "", is_operand=True))
        if card.note:
            card.rows.append(CardRow(label(card.note), "", "", is_operand=True))
    outputs = []
    for name, result in subject.outputs:
        row = CardRow("output", label(name), label(type_text(result)))
        link = linked(owners[subject.origin(result)], subject.copy_to("host", result))
        outputs.append(Card("output", (result,), [row], links=[link]))
    cards = [each for card in (*inputs, *computed, *outputs) for each in (card, *copies[card].values())]
    _lift_lone_copies(cards)
    return cards


def _lift_lone_copies(cards: Sequence[Card]) -> None:
    """A copy stands in its source's scope, so that each repeat has its own. One of a kind stands between scopes."""
    kinds = {card: (card.route, likeness(card.nodes[0])) for card in cards if card.copy}
    counts = Counter(kinds.values())
    for reader in cards:
        for card in (card for card in reader.links if card.copy and counts[kinds[card]] == 1):
            while card.scope != reader.scope[: len(card.scope)]:
                card.scope = card.scope[:-1]


def _widely_shared(subject: Subject, cards: Sequence[Card], owners: Mapping[Tensor, Card]) -> set[Tensor]:
    """The values that are read at many depths. Readers that stand side by side need no long edges."""
    depths: dict[Card | None, int] = {}
    read_at: dict[Tensor, set[int]] = defaultdict(set)
    for card in cards:
        operands = {subject.origin(operand) for node in card.nodes for operand in node.inputs}
        depths[card] = 1 + max((depths.get(owners.get(operand), 0) for operand in operands), default=0)
        for operand in operands:
            read_at[operand].add(depths[card])
    return {operand for operand, found in read_at.items() if len(found) > _MOST_LINKED_DEPTHS}


def _node_cards(nodes: Iterable[Tensor]) -> Iterator[Card]:
    return (Card("node", x.results, scope=scope_of([x])) for x in nodes if not (x.is_leaf or x.number))


def _shown_inputs(node: Tensor) -> Sequence[Tensor]:
    """What a body captures is linked to the cards that read it there."""
    return node.inputs[: control.own_operands(node)] if node.definition.has_bodies else node.inputs


def _with_bodies(subject: Subject, cards: Iterable[Card], counts: Counter[str]) -> Iterator[Card]:
    """Puts the cards of each body, in a scope of their own, before the card of the node that holds it."""
    for card in cards:
        holder = card.nodes[-1].first
        for name, body in bodies_of(holder).items():
            counts[name + holder.op] += 1
            results, nodes = _inlined(holder, body)
            inner = list(_node_cards(x for x in nodes if subject.origin(x) is x))
            for each in inner:
                each.scope = (
                    *card.scope,
                    f"{holder.op} {counts[name + holder.op]}: {name}",
                    *each.scope[len(holder.scope) :],
                )
            ends = set(map(subject.origin, results))
            card.links += [each for each in inner if not ends.isdisjoint(each.nodes)]
            yield from _with_bodies(subject, inner, counts)
        yield card


def _inlined(holder: Tensor, body: Body) -> tuple[list[Tensor], list[Tensor]]:
    """The results and the nodes of a body, on what it captures and on an input for each carry and entry."""
    captured, sizes = control.captured(holder), holder.attrs["sizes"]
    own, carries = (
        body.parameters[: len(body.parameters) - len(captured)],
        holder.attrs.get("carries", len(body.results)),
    )
    names = (f"carry {number}" if number < carries else f"entry {number - carries}" for number in range(len(own)))
    forms = (renamed(form, body.renaming(sizes)) for form in control.forms_of(own))
    given = [*(parameter(form, name).named(name) for form, name in zip(forms, names, strict=True)), *captured]
    results = body.inlined(sizes, *given)
    return results, ordered(results, given)


def _step_cards(subject: Subject, notes: Mapping[Step, str]) -> Iterator[Card]:
    for number, (step, split) in enumerate(subject.steps):
        timed = subject.times.get(step)
        yield Card(
            "step",
            step.nodes,
            scope=scope_of(step.nodes),
            step=number,
            split=split,
            device=step.device.name,
            kernel=step.kernel,
            note=notes.get(step, ""),
            seconds=timed.seconds if timed else None,
        )


def _row(node: Tensor) -> CardRow:
    return CardRow(label(node.op_label), label(node.name), label(type_text(node)))


def _operand_row(operand: Tensor, copy: Copy | None) -> CardRow:
    op, name, type, _ = _row(operand)
    copied = f" · copy {size_text(copy.bytes)}" if copy else ""
    return CardRow("" if name and op == "constant" else op, name, type + copied, is_operand=True)
