"""Decides, from the last node to the first, which pieces of each node are computed, and where it is needed whole."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import Literal, NamedTuple, cast

from ggjit.backends.device import Device
from ggjit.buffers.divided import DividedBuffer
from ggjit.graph.leaves import Constant
from ggjit.graph.state import State, Write
from ggjit.graph.tensor import Tensor
from ggjit.scheduler.tensor_parallel.cuts import Cuts
from ggjit.scheduler.tensor_parallel.links import PRODUCTS, Link, Links, Piece, has_links, inner_links
from ggjit.scheduler.tensor_parallel.shares import Shares

Place = Device | None
"""None leaves the choice to the scheduler."""
Demand = Piece | Place
"""A piece of a tensor, or all of it in some place."""
Kind = Literal["whole", "pieces", "sum", "lookup"]


class Division(NamedTuple):
    """How one node is computed."""

    kind: Kind
    pieces: dict[Piece, list[Demand]]
    """What each piece needs of each operand. It is a piece of the result, of a sum's terms, or of a lookup's table."""
    places: list[Place]
    """Where the whole is computed, or is joined from its pieces."""


def divide(nodes: Sequence[Tensor], outputs: Sequence[Tensor], cuts: Cuts, shares: Shares) -> dict[Tensor, Division]:
    """A division for each node, in order, but for constants and their views, from which any piece can be taken."""
    divider = _Divider(nodes, cuts, shares)
    for output in outputs:
        divider.demands[output][None] = None
    wanted = [node for node in nodes if not (node.number or isinstance(node.base, Constant))]
    return dict(reversed([(node, divider.divide(node)) for node in reversed(wanted)]))


class _Divider:
    def __init__(self, nodes: Sequence[Tensor], cuts: Cuts, shares: Shares) -> None:
        self._cuts, self._shares = cuts, shares
        self.demands: dict[Tensor, dict[Demand, None]] = defaultdict(dict)
        self._state_pieces: dict[State, list[Piece]] = {}
        self._everywhere = {*cuts.of_results, *cuts.of_sums, *cuts.of_tables}
        for node in nodes:
            if self._is_light(node) and not self._everywhere.isdisjoint(node.inputs):
                self._everywhere.add(node)

    def _is_light(self, node: Tensor) -> bool:
        """Whether it is better for each device to compute a node than to wait for a copy, as with a norm."""
        if node.is_view:
            return True
        is_bound = any(isinstance(x.home, State) or self._cuts.is_heavy(x) for x in node.inputs)
        return has_links(node) and node.op not in (*PRODUCTS, "attention") and node.pin is None and not is_bound

    def divide(self, node: Tensor) -> Division:
        demands = list(self.demands.pop(node, ()))
        kind, pieces = self._pieces(node, demands)
        unmet = [each for each in demands if kind != "pieces" or each not in pieces]
        devices = [each.device if isinstance(each, Piece) else each for each in unmet]
        places: list[Place] = [*dict.fromkeys(filter(None, devices))] if pieces or node in self._everywhere else []
        if not places and (unmet or not pieces):
            places = [None]
        for needs in pieces.values() or [[place] * len(node.inputs) for place in places]:
            for operand, demand in zip(node.inputs, needs, strict=True):
                self.demands[operand][demand] = None
        if kind == "lookup":  # a join reads the indices too
            self.demands[node.inputs[1]].update(dict.fromkeys(places))
        for earlier in node.after:
            self.demands[earlier][None] = None
        return Division(kind, pieces, places)

    def _pieces(self, node: Tensor, demands: Sequence[Demand]) -> tuple[Kind, dict[Piece, list[Demand]]]:
        cuts, shares = self._cuts, self._shares
        asked = sorted((each for each in demands if isinstance(each, Piece)), key=lambda piece: piece.start)
        if isinstance(node, State | Write):
            pieces = self._pieces_of_state(node.state if isinstance(node, Write) else node, asked)
            needs = {piece: [] for piece in pieces} if isinstance(node, State) else self._along(node, pieces)
        elif cut := cuts.of_sums.get(node):
            needs = _needs(node, shares.pieces(node.inputs[0], cut), inner_links(node))
            return "sum" if needs else "whole", needs
        elif cut := cuts.of_tables.get(node):
            return "lookup", _needs(node, shares.pieces(node.inputs[0], cut), [Link(0), None])
        elif cut := cuts.of_results.get(node):
            will_do = _cover(asked, node) or (len(asked) == len(demands) and _are_apart(asked))
            needs = self._along(node, asked) if will_do and asked[0].axis == cut.axis else {}
            needs = needs or self._along(node, shares.pieces(node, cut))
        else:
            needs = self._along(node, asked) if len(asked) == len(demands) and _are_apart(asked) else {}
        return "pieces" if needs else "whole", needs

    def _along(self, node: Tensor, pieces: Sequence[Piece]) -> dict[Piece, list[Demand]]:
        links = self._cuts.links(node, pieces[0].axis) if pieces else None
        return _needs(node, pieces, links) if links else {}

    def _pieces_of_state(self, state: State, asked: list[Piece]) -> list[Piece]:
        """All versions of a state have the parts that it already lives in, or else those asked of its last."""
        if state not in self._state_pieces:
            if isinstance(state.storage, DividedBuffer):
                axis, sizes, devices = state.storage.division
                ranges = itertools.pairwise(itertools.accumulate(sizes, initial=0))
                asked = [Piece(cast(Device, d), axis, *ends) for d, ends in zip(devices, ranges, strict=True)]
                is_possible = all(device in self._shares.devices for device in devices)
            else:
                is_possible = state in self._cuts.divisible and len(asked) > 1 and _cover(asked, state)
            is_possible = is_possible and all(self._along(write, asked) for write in self._cuts.writes[state])
            self._state_pieces[state] = asked if is_possible else []
        return self._state_pieces[state]


def _needs(node: Tensor, pieces: Sequence[Piece], links: Links) -> dict[Piece, list[Demand]]:
    """What each piece needs of each operand; or nothing, if an operand cannot be divided there."""
    needs: dict[Piece, list[Demand]] = {
        piece: [link.needed(piece, x) if link else piece.device for x, link in zip(node.inputs, links, strict=True)]
        for piece in pieces
    }
    return needs if all(None not in each for each in needs.values()) else {}


def _are_apart(pieces: Sequence[Piece]) -> bool:
    return bool(pieces) and all(a.axis == b.axis and a.stop <= b.start for a, b in itertools.pairwise(pieces))


def _cover(pieces: Sequence[Piece], tensor: Tensor) -> bool:
    return _are_apart(pieces) and sum(piece.stop - piece.start for piece in pieces) == tensor.shape[pieces[0].axis]
