"""Finds the nodes that are worth splitting, and follows their pieces forward until a device needs another's."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import NamedTuple

from ggjit.buffers.divided import DividedBuffer
from ggjit.graph.dims import product, upper
from ggjit.graph.leaves import Constant
from ggjit.graph.state import State, Write
from ggjit.graph.tensor import Tensor
from ggjit.scheduler.tensor_parallel.links import PRODUCTS, Link, Links, block_along, inner_links, links_of

LARGE_WEIGHTS = 1 << 14  # elements; smaller ones are not worth a copy between devices, for time or for memory
LARGE_FLOPS = 1 << 26  # a fraction of a millisecond on a CPU
_ENOUGH_GRAINS = 4  # for each device, so that none gets over a quarter more than its share
_MOST_GROWTH = 2  # of a product's result over its inner size; beyond it, partial sums cost more than a gather


class Cut(NamedTuple):
    """An axis that may be divided at any multiple of `grain`."""

    axis: int
    grain: int
    origin: Tensor
    """The weights, or else the node, that the cut starts from. Cuts of one origin are divided alike."""


class Cuts:
    """The ways in which the nodes of one graph can be split among some number of devices."""

    def __init__(self, nodes: Sequence[Tensor], devices: int) -> None:
        self.of_results: dict[Tensor, Cut] = {}
        """For the nodes whose pieces lie side by side."""
        self.of_sums: dict[Tensor, Cut] = {}
        """For the products that sum a partial result from each device: the cut of their first operand."""
        self.of_tables: dict[Tensor, Cut] = {}
        """For the lookups in which each device has some rows: the cut of their table."""
        self.writes: dict[State, list[Tensor]] = defaultdict(list)
        self._devices = devices
        key_heads = (node.inputs[1].shape[-3] for node in nodes if node.op == "attention")
        self._fewest_grains = min([devices, *(n for n in key_heads if isinstance(n, int) and n > 1)])
        self._weights: set[Tensor] = set()
        for node in nodes:
            if isinstance(node, Write):
                self.writes[node.state].append(node)
            if isinstance(node, Constant | State | Write) or (node.inputs and self._weights.issuperset(node.inputs)):
                self._weights.add(node)
        read = {x for node in nodes for x in node.inputs}
        self.divisible = {node for node in nodes if isinstance(node, State) and self._may_divide(node, read)}
        """The states that may live in parts."""
        for node in nodes:
            if not isinstance(node, Write):
                self._visit(node)

    def _may_divide(self, state: State, read: set[Tensor]) -> bool:
        """The readers of a state's last version choose its parts, so it must have some."""
        versions = [state, *self.writes[state]]
        is_free = state.storage is None or isinstance(state.storage, DividedBuffer)
        return is_free and versions[-1] in read and all(version.pin is None for version in versions)

    def is_heavy(self, tensor: Tensor) -> bool:
        """Whether a tensor is large and lasts from call to call, so that no two devices should both hold it."""
        return tensor in self._weights and upper(product(tensor.base.shape)) >= LARGE_WEIGHTS

    def links(self, node: Tensor, axis: int) -> Links | None:
        """A node's links along an axis, unless its pieces would break a pin, or copy weights or a cache."""
        links = links_of(node, axis) if node.pin is None or node.is_view else None
        return links if links and self._keeps_to_shares(node, links) else None

    def _keeps_to_shares(self, node: Tensor, links: Links) -> bool:
        held = (1, 2) if node.op == "attention" else (1,) if node.op in PRODUCTS else (0,) if node.op == "take" else ()
        for operand, link in ((node.inputs[position], links[position]) for position in held):
            if isinstance(state := operand.home, State):
                if link is None or state not in self.divisible:
                    return False
            elif self.is_heavy(operand) and (link is None or operand.base.pin is not None):
                return False
        return True

    def _visit(self, node: Tensor) -> None:
        if node.op in PRODUCTS and (cut := self._cut_of_sum(node)):
            self.of_sums[node] = cut
        elif node.op == "take" and (cut := self._cut_of_table(node)):
            self.of_tables[node] = cut
        elif cut := next(self._inherited(node), None) or next(self._own(node), None):
            self.of_results[node] = cut

    def _is_large(self, node: Tensor) -> bool:
        if node.op in PRODUCTS and self.is_heavy(node.inputs[1]):
            return upper(product(node.inputs[1].shape)) >= LARGE_WEIGHTS
        return node.op in (*PRODUCTS, "attention") and upper(node.flops) >= LARGE_FLOPS

    def _is_even(self, size: int, grain: int) -> bool:
        grains = size // grain
        return grains >= _ENOUGH_GRAINS * self._devices or (grains > 0 and grains % self._devices == 0)

    def _cut_of_sum(self, node: Tensor) -> Cut | None:
        """A product whose input is already in pieces multiplies each by the matching rows of its weights."""
        (x, w), links = node.inputs, inner_links(node)
        cut = self.of_results.get(x)
        if cut is None or cut.axis != x.ndim - 1 or node.pin is not None or not self._is_large(node):
            return None
        inner, grain = int(x.shape[-1]), math.lcm(cut.grain, block_along(w, links[1].axis))
        fits = isinstance(w.shape[links[1].axis], int) and self._keeps_to_shares(node, links)
        pays = upper(node.shape[-1]) <= _MOST_GROWTH * inner and (grain == cut.grain or self._is_even(inner, grain))
        return Cut(cut.axis, grain, w.base) if fits and pays else None

    def _cut_of_table(self, node: Tensor) -> Cut | None:
        """By rows, as a product by the same table is, so that tied embeddings are held once."""
        table = node.inputs[0]
        is_free = isinstance(table, Constant) and table.pin is None and node.pin is None
        is_lookup = node.attrs["axis"] == 0 and table.ndim > 1 and self._devices <= upper(table.shape[0]) < 2**31
        return Cut(0, 1, table) if is_free and is_lookup and self.is_heavy(table) else None

    def _inherited(self, node: Tensor) -> Iterator[Cut]:
        """The cuts that let a node use an operand's pieces where they are."""
        if not any(x in self.of_results for x in node.inputs):
            return
        for axis in range(node.ndim):
            if links := self.links(node, axis):
                found = (self._followed(x, link) for x, link in zip(node.inputs, links, strict=True) if link)
                if (first := next(filter(None, found), None)) and (cut := self._cut(node, axis, links, first.origin)):
                    yield cut

    def _own(self, node: Tensor) -> Iterator[Cut]:
        """The cuts of a large node that divide its second operand: by heads or batches if even, or by columns."""
        if not self._is_large(node):
            return
        w, last = node.inputs[1], node.ndim - 1
        for axis in [*reversed(range(last - 1)), last]:
            links = self.links(node, axis)
            if links and (links[1] or node.op == "attention"):
                cut = self._cut(node, axis, links, w.base if self.is_heavy(w) else node)
                if cut and (axis == last or node.op == "attention" or self._is_even(int(node.shape[axis]), cut.grain)):
                    yield cut

    def _followed(self, operand: Tensor, link: Link) -> Cut | None:
        cut = self.of_results.get(operand)
        return cut if cut and cut.axis == link.axis and not link.offset % cut.grain else None

    def _cut(self, node: Tensor, axis: int, links: Links, origin: Tensor) -> Cut | None:
        """The finest cut that suits every operand, unless it is too coarse."""
        grain = 1
        for operand, link in zip(node.inputs, links, strict=True):
            if link:
                cut = self._followed(operand, link)
                theirs = math.lcm(cut.grain if cut else 1, block_along(operand, link.axis))
                grain = math.lcm(grain, (Fraction(theirs) / link.scale).numerator)
        return Cut(axis, grain, origin) if int(node.shape[axis]) // grain >= self._fewest_grains else None
