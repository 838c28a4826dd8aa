"""Chooses the nodes that share a loop.

Going from the last node to the first, a node is inlined into its readers' loop if they all share one, and if computing
it there costs less than storing it. Then loops over the same axes are joined, if they touch the same elements.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from ggjit.graph.dims import product, same, upper
from ggjit.graph.ops.updates import is_lasting
from ggjit.graph.tensor import Tensor
from ggjit.loops.assemble import Group
from ggjit.loops.expressions import Axis
from ggjit.loops.ir import Indices, most_turns
from ggjit.loops.lowering import Signatures

# Costs are in flops for one element.
_STORING = 8  # a store and a load, in cache
_HIDDEN = 4  # so much repeated work hides behind a loop's own loads and stores
_LONGEST = 2048  # a loop's body. Cutting one there costs under 1%, and LLVM's time grows faster than its length.
_LONGEST_CHAIN = 1024  # of that, the part outside reductions
_LONGEST_CACHED, _CACHED = 256, 1 << 14  # the same, in a loop over so few elements that a cut stays in the cache
_LONGEST_SERIAL = 8  # the same, in a loop that has no vectors
_WORTH_A_STEP = 1 << 16  # repeated flops, of a node so small that storing it costs nothing else
_LONGEST_EPILOGUE = 512  # a tuned kernel holds several copies of it
_MOST_PLACES = 16  # different indices at which one node is computed
_FEW_POSITIONS = 4  # such as the coordinates of a point
_MOST_STORES = 8
_PASS = 192  # what a reduction adds to a loop's length, as its sweep has code of its own and repeats cheap work
_MOST_DIMS = 8  # a loop in more takes in no other node, as each of its offsets may be a sum of them all
_SCANS = ("cumsum", "cumulative_prod")

Grouping = TypeVar("Grouping")


class Limits(NamedTuple):
    """How many tensors a target's loop can reach. A tensor may count as several."""

    tensors: float = float("inf")
    weight: Callable[[Tensor], int] = lambda tensor: 1


class Readers:
    """Who reads each of a split's nodes, directly or through views, and which nodes must reach memory."""

    def __init__(self, nodes: Sequence[Tensor], kept: Iterable[Tensor]) -> None:
        self.of: dict[Tensor, list[Tensor]] = defaultdict(list)
        self.kept = {x.base for x in kept}
        self.viewed: set[Tensor] = set()
        for node in nodes:
            for x in (*node.inputs, *node.after):
                self.of[x.base].append(node)
            self.viewed.update(x.base for x in node.inputs if x.is_view)
            self.kept.update(x.base for x in node.after)
        self.deadlines: dict[Tensor, Tensor] = {}
        """For a node that reads an old tensor, itself or through nodes that may be inlined: the update that ends it."""
        if updates := [node for node in nodes if node.definition.updates]:
            self._keep_before(updates, nodes)

    def _keep_before(self, updates: Sequence[Tensor], nodes: Sequence[Tensor]) -> None:
        """Keeps what fusion could move past an update, whose old tensor would then be alive and have to be copied."""
        position = {node: number for number, node in enumerate(nodes)}
        self.kept.update(update.inputs[0].base for update in updates)
        ends = {x.inputs[0].base: x for x in reversed(updates) if not is_lasting(x.inputs[0])}
        for node in (node for node in nodes if not node.definition.updates):
            sources = [x.base for x in node.inputs]
            due = [*map(ends.get, sources), *(self.deadlines.get(x) for x in sources if x not in self.kept)]
            later = (update for update in due if update is not None and position[update] > position[node])
            if (update := min(later, key=position.__getitem__, default=None)) is not None:
                self.deadlines[node] = update
                last = position[update] - bool(update.definition.indices)  # a scatter may write any element early
                if node.max_bytes <= update.max_bytes and any(position[reader] > last for reader in self.of[node]):
                    self.kept.add(node)

    def sole_group(self, node: Tensor, groups: Mapping[Tensor, Grouping]) -> Grouping | None:
        """The group of all of a node's readers, if they have one and nothing else needs the node."""
        readers = self.of[node]
        group = groups.get(readers[0]) if readers and node not in self.kept else None
        return group if all(groups.get(reader) is group for reader in readers) else None


class Chain(NamedTuple):
    """Elementwise nodes of one shape, of which only the last is needed elsewhere, and the nodes that only they read."""

    nodes: list[Tensor]
    sources: list[Tensor]


def chains(nodes: Sequence[Tensor], readers: Readers, is_member: Callable[[Tensor], bool]) -> list[Chain]:
    """The chains that could be the epilogue of a source. Only an elementwise node may be a member."""
    found: list[Chain] = []
    chain_of: dict[Tensor, Chain] = {}
    for node in reversed(nodes):
        chain = None if node in readers.viewed else readers.sole_group(node, chain_of)
        chain = chain if chain and same(node.shape, chain.nodes[0].shape) else None
        if is_member(node):
            if chain is None or node.definition.writes_state:
                found.append(chain := Chain([], []))
            chain.nodes.append(node)
            chain_of[node] = chain
        elif chain:
            chain.sources.append(node)
    return [Chain(nodes[::-1], sources[::-1]) for nodes, sources in found if sources]


def is_short(chain: Sequence[Tensor], signatures: Signatures) -> bool:
    return sum(signatures[node].flops for node in chain) <= _LONGEST_EPILOGUE


class _Visit(NamedTuple):
    """How a loop needs a node at one index."""

    times: float
    is_guarded: bool


class _Draft:
    """A group while it grows."""

    def __init__(self, root: Tensor, position: int, signatures: Signatures) -> None:
        self.signatures, self.position = signatures, position
        self.nodes: list[Tensor] = []
        self.stored = [root]
        self.visits: dict[Tensor, dict[Indices, _Visit]] = {}
        """Of the nodes outside it that it reads."""
        self.operands: dict[Tensor, None] = {}
        own = signatures[root]
        self.axes, self.turns = frozenset(own.axes), own.size
        self.rows: frozenset[Axis] | None = next(iter(own.at(own.index).rows), None)
        """The axes along which its reductions start afresh."""
        self.outer = frozenset(own.axes[:-1])
        self.length, self.waste = 0, 0.0
        self.passes = 0
        """The part of its length that stands for reductions."""
        self.add(root, {own.index: _Visit(own.size, False)})

    def add(self, node: Tensor, visits: Mapping[Indices, _Visit]) -> None:
        self.nodes.append(node)
        self.length += self.length_of(node) * len(visits)
        self.passes += _PASS * len(visits) * self.signatures[node].reduces
        self.operands = self.operands_with(node)
        for index, visit in visits.items():
            for load, turns, share in self.signatures[node].at(index).reads:
                x = node.inputs[load.buffer.number]
                places = self.visits.setdefault(x.base, {})
                place = self.signatures.index_in_base(x, load.operands)
                new = _Visit((visit.times if turns is None else turns) * (share or 1), visit.is_guarded or share > 0)
                old = places.get(place, new)
                places[place] = _Visit(max(old.times, new.times), old.is_guarded or new.is_guarded)
                self.turns = max(self.turns, int(new.times))

    def length_of(self, node: Tensor) -> int:
        own = self.signatures[node]
        return _PASS if own.reduces else max(len(node.inputs) - 1, min(own.flops, 64))

    def has_room_for(self, length: int, passes: int) -> bool:
        most = (
            _LONGEST_SERIAL
            if _is_serial(self.stored[0])
            else _LONGEST_CHAIN
            if self.turns > _CACHED
            else _LONGEST_CACHED
        )
        return self.length + length <= _LONGEST and self.length + length - self.passes - passes <= most

    def operands_with(self, node: Tensor) -> dict[Tensor, None]:
        return {x: None for x in (*self.operands, *node.inputs) if x.base is not node}


def _is_alone(node: Tensor) -> bool:
    """Blocks of quantised weights are decoded whole, which sets the shape of the loop."""
    return any(x.dtype.is_quantized for x in node.inputs)


def _is_serial(node: Tensor) -> bool:
    """Whether a node must take neighbouring elements one after another."""
    return node.op in (*_SCANS, "put") and same(product(node.shape[node.attrs["axis"] % node.ndim + 1 :]), 1)


def _picks_a_slice(node: Tensor, places: Collection[Indices]) -> bool:
    """Whether a node is needed both whole and at one position of a long axis, as in `x - x[k]`.

    Inlining it would put that position into the code, so the steps of a Python loop over `k` could not share theirs.
    """
    long = [axis for axis, size in enumerate(node.shape) if upper(size) > _FEW_POSITIONS]
    return any(len({bool(index[axis].free) for index in places}) == 2 for axis in long)


def _sets_the_order(node: Tensor) -> bool:
    """Such a node is the one result of its loop."""
    writes_parts = node.definition.writes_state or node.definition.updates or node.op == "inset"
    return writes_parts or node.op in _SCANS or _is_alone(node)


class Fusion:
    def __init__(self, nodes: Sequence[Tensor], readers: Readers, limits: Limits, signatures: Signatures) -> None:
        """`nodes` are those that loops are to compute, in order."""
        self._nodes, self._readers, self._limits, self._signatures = nodes, readers, limits, signatures
        self._draft_of: dict[Tensor, _Draft] = {}
        self._statistics: set[Tensor] = set()
        """The results of reductions, and what is made from them without growing."""
        for node in nodes:
            own = signatures[node]
            follows = any(x.base in self._statistics and signatures[x.base].size == own.size for x in node.inputs)
            if follows or own.reduces:
                self._statistics.add(node)

    def groups(self, position: Mapping[Tensor, int], apart: Collection[Tensor] = ()) -> list[Group]:
        """Each runs where its last node stands. `position` says where the step of every other node runs.

        The loops of the nodes that are `apart` are joined with no other.
        """
        drafts = []
        for node in reversed(self._nodes):
            draft = self._readers.sole_group(node, self._draft_of)
            if draft is None or not self._inline(node, draft):
                drafts.append(draft := _Draft(node, position[node], self._signatures))
            self._draft_of[node] = draft
        nearest: dict[Tensor, _Draft] = {}  # for each tensor, the first of the later loops that reads it
        for draft in (x for x in drafts if x.stored[0] not in apart and not _sets_the_order(x.stored[0])):
            others = dict.fromkeys(nearest[x] for x in (*draft.stored, *draft.visits) if x in nearest)
            joined = next((other for other in others if self._join(draft, other, position)), draft)
            nearest.update(dict.fromkeys(joined.visits if joined is draft else draft.visits, joined))
        order = position.__getitem__
        return [
            Group(sorted(draft.nodes, key=order), sorted(draft.stored, key=order), self._signatures)
            for draft in drafts
            if self._draft_of[draft.stored[0]] is draft
        ]

    def _fits(self, tensors: Iterable[Tensor]) -> bool:
        limits = self._limits
        return limits.tensors == float("inf") or sum(map(limits.weight, tensors)) <= limits.tensors

    def _inline(self, node: Tensor, draft: _Draft) -> bool:
        """Adds a node to the loop of its readers, if that is allowed and pays."""
        own, visits, root = self._signatures[node], draft.visits.get(node, {}), draft.stored[0]
        if _sets_the_order(node) or _is_alone(root) or not 0 < len(visits) <= _MOST_PLACES:
            return False
        length = draft.length_of(node) * len(visits)
        if not draft.has_room_for(length, length * own.reduces) or self._signatures[root].dims > _MOST_DIMS:
            return False
        if len(visits) > 1 and _picks_a_slice(node, visits):
            return False
        rows, visits = draft.rows, dict(visits)
        for index, (count, is_guarded) in visits.items():
            free = frozenset().union(*(each.free for each in index))
            for reduced in own.at(index).rows:
                is_repeated = most_turns(reduced) > max(map(most_turns, own.at(own.index).rows), default=1)
                if is_guarded or is_repeated or root.op in ("set_rows", "put") or not reduced <= draft.axes:
                    return False
                if (rows := reduced if rows is None else rows) != reduced:
                    return False
            if rows is None and node in self._statistics and not is_guarded and free < draft.axes:
                rows = free  # so that the reduction behind it can follow
            outer = draft.outer if rows is None else rows
            if free <= outer and not is_guarded:  # it is computed once for a row
                visits[index] = _Visit(min(count, most_turns(outer) if free else 1), False)
        count = sum(visit.times for visit in visits.values())
        if own.flops > 1 and count > 16 * own.size and count * own.flops > _WORTH_A_STEP:
            return False
        waste = draft.waste + max(0, (count - own.size) * own.flops - own.size * _STORING)
        if waste > draft.turns * _HIDDEN or not self._fits((*draft.stored, *draft.operands_with(node))):
            return False
        if node.definition.indices and (
            root.definition.in_place or (count < own.size and not node.inputs[1].base.is_leaf)
        ):
            return False  # a bad index must be met, and before any state is written
        del draft.visits[node]
        draft.rows, draft.waste = rows, waste
        draft.add(node, visits)
        return True

    def _join(self, early: _Draft, late: _Draft, position: Mapping[Tensor, int]) -> bool:
        """Moves the work of one loop into a later one, if that is allowed and saves a pass over memory."""
        rows = late.rows if early.rows is None else early.rows
        if (
            early.axes != late.axes
            if rows is None
            else late.rows not in (None, rows) or not rows <= early.axes & late.axes
        ):
            return False
        if not late.has_room_for(early.length, early.passes) or len(early.stored) + len(late.stored) > _MOST_STORES:
            return False
        passed = {node for node in early.stored if node in late.visits}
        if any(
            [(x, v.is_guarded) for x, v in late.visits[node].items()] != [(self._signatures[node].index, False)]
            for node in passed
        ):
            return False
        shared = (visits.keys() & late.visits.get(x, {}).keys() for x, visits in early.visits.items())
        largest = max(
            (most_turns(frozenset().union(*(x.free for x in index))) for each in shared for index in each), default=0
        )
        if not passed and 2 * largest <= min(early.turns, late.turns):
            return False
        for reader in (reader for node in early.stored for reader in self._readers.of[node]):
            draft = self._draft_of.get(reader)
            if draft is not late and (position[reader] if draft is None else draft.position) <= late.position:
                return False
        updates = (self._readers.deadlines[node] for node in early.nodes if node in self._readers.deadlines)
        if any(position[update] < late.position for update in updates):
            return False
        operands = {x: None for x in (*early.operands, *late.operands) if x.base not in passed}
        if not self._fits((*early.stored, *late.stored, *operands)):
            return False
        for x, visits in early.visits.items():
            late.visits[x] = visits | late.visits.get(x, {})
        late.nodes += early.nodes
        late.passes += early.passes
        late.stored += early.stored
        late.operands, late.rows, late.axes = operands, rows, early.axes & late.axes
        late.length, late.turns = early.length + late.length, max(early.turns, late.turns)
        self._draft_of.update(dict.fromkeys(early.nodes, late))
        return True
