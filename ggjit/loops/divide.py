"""Cuts a simplified loop into several, when one launch could not share its work or reach all its operands."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ggjit.graph.dims import Shape, Size, lower, product, upper
from ggjit.graph.dtypes import DType
from ggjit.loops.expressions import Apply, Axis, Branch, Expression, constant, terms
from ggjit.loops.ir import Load, Loop, MemRef, Reduce, Store, fresh_axes, ravel, rewrite, walk
from ggjit.loops.passes import eagerly, reductions_in, shared_work
from ggjit.loops.simplify import stride_along, with_axes


class Temporary(NamedTuple):
    """Memory that one of the loops writes for a later one. Its buffer's number is negative: −1 for the first."""

    shape: Shape
    dtype: DType


class _Divider:
    def __init__(self, loop: Loop) -> None:
        self.rest = loop
        self.earlier: list[Loop] = []
        self.temporaries: list[Temporary] = []

    def stored(self, values: Sequence[Expression], first: Sequence[Expression] = ()) -> list[Load]:
        """Adds a loop that stores some values, and gives the loads that read them back. `first` axes lie outermost."""
        stores = []
        for value in values:
            accesses = [node for node in walk([value]) if isinstance(node, Load)]
            widths = {axis: max((abs(stride_along(x, axis) or 0) for x in accesses), default=0) for axis in value.free}
            axes = sorted(value.free, key=lambda axis: (axis not in first, -widths[axis], axis.digest))
            sizes = [axis.size for axis in axes]
            self.temporaries.append(Temporary((product(sizes),), value.dtype))
            buffer = MemRef(-len(self.temporaries), value.dtype, (1,), (1,))
            stores.append(Store(buffer(ravel(axes, sizes)), value, tuple(axes)))
        self.earlier += [Loop(tuple(stores))] if stores else []
        return [store.target for store in stores]

    def compute_first(self, values: Sequence[Expression]) -> None:
        self.rest = self.rest.rewritten(replaced=dict(zip(values, self.stored(values), strict=True)))

    def finish_plain_stores(self) -> None:
        """Runs the stores that need no reduction. The others then load what those stored."""
        plain = tuple(store for store in self.rest.stores if not reductions_in(Loop((store,)).roots))
        self.earlier += [Loop(plain)] if plain else []
        exact = {x.value: x.target for x in plain if x.target.buffer.dtype is x.value.dtype and x.value.free}
        self.rest = Loop(tuple(store for store in self.rest.stores if store not in plain)).rewritten(replaced=exact)

    def cut(self, reductions: Sequence[Reduce], elements: int) -> None:
        """Reduces pieces of about so many elements first. The reductions have the same axes."""
        longest, *others = sorted(reductions[0].axes, key=lambda axis: -upper(axis.size))
        length = max(2, elements // max(1, upper(product(axis.size for axis in others))))
        beside = [axis for node in reductions for axis in (*node.free, *node.axes)]
        piece, within = fresh_axes(((longest.size + length - 1) // length, length), beside)
        stop = (longest.size - piece * length).at_most(length)
        bodies = rewrite([node.body for node in reductions], replaced={longest: piece * length + within})
        partial = [Reduce.of(x.op, [within, *others], body, stop) for x, body in zip(reductions, bodies, strict=True)]
        totals: dict[Expression, Expression] = {
            x: Reduce.of(x.op, [piece], at) for x, at in zip(reductions, self.stored(partial, [piece]), strict=True)
        }
        self.rest = self.rest.rewritten(replaced=totals)


def in_pieces(loop: Loop, piece: Callable[[Reduce], int | None]) -> tuple[list[Loop], list[Temporary]]:
    """Cuts each reduction for which `piece` gives a count of elements, so that many threads can share it."""
    if not any(map(piece, reductions_in(loop.roots))):
        return [loop], []
    division = _Divider(loop)
    division.finish_plain_stores()
    while reductions := reductions_in(division.rest.roots):
        ready = [node for node in reductions if not reductions_in([node.body])]
        long = [node for node in ready if piece(node)]
        if not long:
            if ready == reductions and all(set(x.axes) == node.free for x in division.rest.stores for node in ready):
                break
            division.compute_first([node for node in ready if node.free == ready[0].free])
            continue
        long = [node for node in long if (node.axes, node.free) == (long[0].axes, long[0].free)]
        if shared := shared_work([node.body for node in long], division.rest.roots, long[0].axes, long):
            division.compute_first(shared)
        else:
            division.cut(long, piece(long[0]) or 1)
    return [*division.earlier, division.rest], division.temporaries


def _boundary(store: Store) -> tuple[Axis, Size] | None:
    """An axis, and the position along it at which the store's value takes another branch."""
    for node in eagerly([store.value]):
        if isinstance(node, Branch) and isinstance(test := node.operands[0], Apply) and test.op == "less":
            factors, position = terms(test.operands[1] - test.operands[0])
            for axis in store.axes:
                is_alone = list(factors) == [axis] and isinstance(factors[axis], int) and factors[axis] == -1
                if is_alone and lower(position) >= 0 and lower(axis.size - position) >= 0:
                    return axis, position
    return None


def by_branches(loop: Loop) -> list[Loop]:
    """A loop for each part of a concatenation, so that each reads only its own operands."""
    if len(loop.stores) > 1 or reductions_in(loop.roots) or loop.stores[0].ordered:
        return [loop]
    if (boundary := _boundary(loop.stores[0])) is None:
        return [loop]
    axis, position = boundary
    beside = [other for other in loop.stores[0].axes if other != axis]
    ranges = (constant(0), position), (constant(position), axis.size - position)
    sides = [with_axes(loop, {axis: start + fresh_axes((size,), beside)[0]}) for start, size in ranges]
    return [part for side in sides for part in by_branches(side)]
