"""A diagram: all that a picture shows, before it has a layout or a format."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from ggjit.backends.split import Step
from ggjit.reports.wording import counted, size_text, sizes_text, time_text
from ggjit.viz.cards import Card, cards_of, label
from ggjit.viz.groups import CardOrBox, ScopeBox, nest
from ggjit.viz.subject import Subject

_MOST_UNFOLDED = 40


class Edge(NamedTuple):
    source: Card
    target: Card


class Share(NamedTuple):
    """One line of a closed scope, or of the legend."""

    device: str | None
    text: str


class Diagram:
    def __init__(self, subject: Subject, fold: bool | None, colours: dict[str, str], notes: Mapping[Step, str]) -> None:
        self.subject, self.colours = subject, colours
        self.cards = cards_of(subject, notes)
        self.root = nest(self.cards[:], len(self.cards) > _MOST_UNFOLDED if fold is None else fold)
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
        """Links into and out of a repeat join the cards that stand for its own. Those between repeats are left out."""
        drawn_as, folds = self._representatives()
        for card in self.cards:
            for source in card.links:
                if all(folds[source].get(group, own) is own for group, own in folds[card].items()):
                    yield Edge(drawn_as[source], drawn_as[card])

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

    def visible(self, card: Card) -> CardOrBox:
        """The card, or the closed scope that hides it."""
        return next((group for group in self.paths[card] if not group.is_open), card)

    def _shares(self, cards: Sequence[Card]) -> list[Share]:
        """What some cards amount to, device by device."""
        counts = Counter(card.device for card in cards if card.kind in ("step", "node"))
        shares = []
        for device, count in counts.items():
            text = counted(count, "node") if device is None else f"{label(device)} · {counted(count, 'step')}"
            if self.subject.profile:
                text += f" · {time_text(sum(card.seconds or 0 for card in cards if card.device == device))}"
            shares.append(Share(device, text))
        return shares

    def contents(self, group: ScopeBox) -> list[Share]:
        """The lines of a closed scope, or of the legend, whose summary counts the copies."""
        copies = [card.copy.bytes for card in group.all_cards if card.copy and group is not self.root]
        hidden = [Share(None, f"{_copies_text(len(copies))} ({size_text(sum(copies))})")] if copies else []
        return self._shares(group.all_cards) + hidden

    @property
    def summary(self) -> str:
        """What the legend says of a whole plan."""
        if not (variant := self.subject.variant):
            return ""
        subject, sizes = self.subject, label(sizes_text(variant.sizes))
        parts = [counted(len(variant.splits), "split")] if len(variant.splits) > 1 else []
        if copies := [copy.bytes for split in variant.splits for copy in split.copies]:
            time = f", {time_text(sum(subject.copy_times.values()))}" if subject.profile else ""
            parts.append(f"{_copies_text(len(copies))} ({size_text(sum(copies))}{time})")
        if subject.profile:
            parts.append(f"{time_text(subject.profile.seconds)} in all")
        parts.append(f"{time_text(variant.makespan)} predicted{sizes}")
        return " · ".join([*parts, f"{size_text(sum(subject.memory.values()))} of memory"])


def _copies_text(count: int) -> str:
    return "1 copy" if count == 1 else f"{count:,} copies"


def shared_path(a: tuple[ScopeBox, ...], b: tuple[ScopeBox, ...]) -> tuple[ScopeBox, ...]:
    return tuple(group for group, other in zip(a, b, strict=False) if group is other)
