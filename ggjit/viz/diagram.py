"""A diagram: all that a picture shows, before it has a layout or a format."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ggjit.reports.wording import counted, size_text, sizes_text, time_text
from ggjit.viz.cards import Card, cards_of, copy_card, label
from ggjit.viz.groups import CardOrBox, ScopeBox, nest
from ggjit.viz.subject import Subject

_MOST_UNFOLDED = 40

# Okabe and Ito's colours, which readers with any common kind of colour blindness can tell apart.
_PALETTE = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#F0E442")


class Edge(NamedTuple):
    source: Card
    target: Card


class Share(NamedTuple):
    """One line of a closed scope, or of the legend."""

    device: str | None
    text: str


class Diagram:
    def __init__(self, subject: Subject, fold: bool | None) -> None:
        self.subject = subject
        self.cards = cards_of(subject)
        self.root = nest(self.cards[:], len(self.cards) > _MOST_UNFOLDED if fold is None else fold)
        devices = sorted({split.device.name for split in subject.splits}, key=lambda name: (name != "cpu", name))
        self.colours = {name: _PALETTE[number % len(_PALETTE)] for number, name in enumerate(devices)}
        self.paths: dict[Card, tuple[ScopeBox, ...]] = {}
        """For each card that is drawn, the groups around it, from the root inward."""
        self._place(self.root, ())
        self.edges = list(dict.fromkeys(self._edges()))

    def _place(self, group: ScopeBox, path: tuple[ScopeBox, ...]) -> None:
        for item in group.items:
            if isinstance(item, ScopeBox):
                self._place(item, (*path, group))
            else:
                self.paths[item] = (*path, group)

    def _edges(self) -> Iterator[Edge]:
        """Links into and out of a repeat join the cards that stand for its own. A copy gets a card on the way."""
        drawn_as, folds = self._representatives()
        copies: dict[tuple[Card, str], Card] = {}
        for card in self.cards[:]:
            for source, copy in card.links:
                if any(folds[source].get(group, own) is not own for group, own in folds[card].items()):
                    continue  # from one repeat to another
                start, target = drawn_as[source], drawn_as[card]
                if copy is not None:
                    if (start, copy.target) not in copies:
                        copies[start, copy.target] = self._between(copy_card(copy), start, target)
                    yield Edge(start, copies[start, copy.target])
                    start = copies[start, copy.target]
                yield Edge(start, target)

    def _representatives(self) -> tuple[dict[Card, Card], dict[Card, dict[ScopeBox, ScopeBox]]]:
        """Maps each card to the card that is drawn for it, and to the repeat of each folded scope that holds it."""
        drawn_as = {card: card for card in self.cards}
        folds: dict[Card, dict[ScopeBox, ScopeBox]] = {card: {} for card in self.cards}
        for group in (group for group in self.root.walk() if group.repeats):
            firsts = {
                card: (first, instance)
                for instance in group.instances
                for card, first in zip(instance.cards, group.cards, strict=True)
            }
            for card, drawn in drawn_as.items():
                if drawn in firsts:
                    drawn_as[card], folds[card][group] = firsts[drawn]
        return drawn_as, folds

    def _between(self, card: Card, source: Card, target: Card) -> Card:
        self.paths[card] = path = shared_path(self.paths[source], self.paths[target])
        path[-1].items.append(card)
        self.cards.append(card)
        return card

    def visible(self, card: Card) -> CardOrBox:
        """The card, or the closed scope that hides it."""
        return next((group for group in self.paths[card] if not group.is_open), card)

    def shares(self, cards: Sequence[Card]) -> list[Share]:
        """What some cards amount to, device by device."""
        counts = Counter(card.device for card in cards if card.kind in ("step", "node"))
        shares = []
        for device, count in counts.items():
            text = counted(count, "node") if device is None else f"{label(device)} · {counted(count, 'step')}"
            if self.subject.profile:
                text += f" · {time_text(sum(card.seconds or 0 for card in cards if card.device == device))}"
            shares.append(Share(device, text))
        return shares

    @property
    def summary(self) -> str:
        """What the legend says of a whole plan."""
        if not (variant := self.subject.variant):
            return ""
        parts = [counted(len(variant.splits), "split")] if len(variant.splits) > 1 else []
        if copied := sum(copy.bytes for split in variant.splits for copy in split.copies):
            parts.append(f"{size_text(copied)} copied{label(sizes_text(variant.sizes))}")
        return " · ".join([*parts, f"{size_text(sum(self.subject.memory.values()))} of memory"])


def shared_path(a: tuple[ScopeBox, ...], b: tuple[ScopeBox, ...]) -> tuple[ScopeBox, ...]:
    return tuple(group for group, other in zip(a, b, strict=False) if group is other)
