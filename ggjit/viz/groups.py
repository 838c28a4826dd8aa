"""Nests cards in their scopes, folds the scopes that repeat, and chooses which of them are open."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from ggjit.reports.repeats import likeness, range_text, stem
from ggjit.viz.cards import Card

_MOST_SHOWN = 200
"""A folded picture closes scopes until it has no more cards and boxes than this, if it can."""


@dataclass(eq=False)
class ScopeBox:
    """A scope. If it has `repeats`, it stands for them too."""

    name: str
    cards: list[Card]
    """All that it holds, at any depth. The cards of its repeats correspond to these, one by one."""
    items: list[CardOrBox]
    repeats: list[ScopeBox] = field(default_factory=list)
    is_open: bool = True

    @property
    def title(self) -> str:
        return range_text(self.name, self.repeats[-1].name) if self.repeats else self.name

    @property
    def instances(self) -> list[ScopeBox]:
        return [self, *self.repeats]

    @property
    def all_cards(self) -> list[Card]:
        return [card for instance in self.instances for card in instance.cards]

    @property
    def children(self) -> list[ScopeBox]:
        return [item for item in self.items if isinstance(item, ScopeBox)]

    def walk(self) -> Iterator[ScopeBox]:
        """Itself and the groups within, each before its own children."""
        yield self
        for child in self.children:
            yield from child.walk()

    @property
    def shown(self) -> int:
        """The number of cards and closed boxes that it is drawn with."""
        return sum(item.shown if isinstance(item, ScopeBox) and item.is_open else 1 for item in self.items)

    def outlines(self) -> dict[int, list[CardOrBox]]:
        """If it spans several splits, its items that lie wholly in each."""
        members: dict[int, list[CardOrBox]] = defaultdict(list)
        if len(_splits(self.cards)) > 1:
            for item in self.items:
                if len(splits := _splits(item.all_cards if isinstance(item, ScopeBox) else [item])) == 1:
                    members[splits.pop()].append(item)
        return members


CardOrBox: TypeAlias = Card | ScopeBox


def _splits(cards: Sequence[Card]) -> set[int]:
    return {card.split for card in cards if card.split is not None}


def nest(cards: list[Card], fold: bool) -> ScopeBox:
    root = _group("", cards, 0, fold)
    if fold:
        _close_some(root)
    return root


def _group(name: str, cards: list[Card], depth: int, fold: bool) -> ScopeBox:
    parts: dict[Card | str, list[Card]] = defaultdict(list)
    for card in cards:
        parts[card.scope[depth] if len(card.scope) > depth else card].append(card)
    items = [key if isinstance(key, Card) else _group(key, part, depth + 1, fold) for key, part in parts.items()]
    return ScopeBox(name, cards, list(_folded(items)) if fold else items)


def _folded(items: Sequence[CardOrBox]) -> Iterator[CardOrBox]:
    for _, (first, *repeats) in itertools.groupby(items, _likeness):
        if isinstance(first, ScopeBox):
            first.repeats = [repeat for repeat in repeats if isinstance(repeat, ScopeBox)]
        yield first


def _likeness(item: CardOrBox) -> Hashable:
    """The same for scopes that do the same work in the same places, linked in the same way."""
    if isinstance(item, Card):
        return item
    positions = {card: position for position, card in enumerate(item.cards)}
    first_split = min(_splits(item.cards), default=0)
    return tuple(
        (
            (card.device, card.kernel, card.note, card.route, None if card.split is None else card.split - first_split),
            tuple(map(likeness, card.nodes)),
            tuple(map(positions.get, card.links)),
        )
        for card in item.cards
    )


def _close_some(root: ScopeBox) -> None:
    """Among scopes that differ only in a number, keeps open the one with most repeats. Then closes the deepest."""
    for group in root.walk():
        by_stem: dict[str, list[ScopeBox]] = defaultdict(list)
        for child in group.children:
            by_stem[stem(child.name)].append(child)
        for alike in by_stem.values():
            typical = max(alike, key=lambda child: len(child.repeats))
            for child in alike:
                child.is_open = child is typical
    levels = [root.children]
    while levels[-1]:
        levels.append([child for group in levels[-1] for child in group.children])
    while levels and root.shown > _MOST_SHOWN:
        for group in levels.pop():
            group.is_open = False
