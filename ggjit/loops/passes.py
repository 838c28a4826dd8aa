"""Orders the work on one row of a loop into passes. A softmax has three: its maximum, its sum and its stores."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Sequence
from typing import NamedTuple

from ggjit.loops.expressions import INDEX, Apply, Axis, Expression
from ggjit.loops.ir import Load, Lookup, Loop, Reduce, Store, While, most_turns, walk
from ggjit.loops.verify import FUNCTIONS

WORTH_KEEPING = 6  # the cost above which a value is stored for a later pass, and not computed again
_COSTS = dict.fromkeys((*FUNCTIONS, "quotient", "floor_divide"), 20)
_COSTS |= {"divide": 4, "sqrt": 4, "maximum": 2, "minimum": 2}


def cost(roots: Sequence[Expression], known: Container[Expression] = ()) -> int:
    """Roughly how many instructions some expressions take, once those that are `known` have been computed."""

    def own(node: Expression) -> int:
        if isinstance(node, Apply):
            return _COSTS.get(node.op, 1)
        return 20 if isinstance(node, While) else int(isinstance(node, Load | Lookup))

    def outside_reductions(roots: Iterable[Expression]) -> int:
        return sum(map(own, walk(roots, lambda node: () if isinstance(node, Reduce) else node.operands, known)))

    sweeps = (most_turns(node.axes) * (1 + outside_reductions([node.body])) for node in reductions_in(roots, known))
    return outside_reductions(roots) + sum(sweeps)


def eagerly(roots: Iterable[Expression], known: Container[Expression] = ()) -> list[Expression]:
    """The expressions that are sure to be computed with these, once each."""
    return list(walk(roots, lambda node: node.eager, known))


def reductions_in(roots: Iterable[Expression], known: Container[Expression] = ()) -> list[Reduce]:
    return [node for node in walk(roots, known=known) if isinstance(node, Reduce)]


def rows_of(loop: Loop) -> frozenset[Axis]:
    """The axes that can be shared among threads: all the stores run over them, and no reduction does."""
    common = frozenset.intersection(*(frozenset(store.axes) - store.ordered for store in loop.stores))
    candidates = [node.free for node in reductions_in(loop.roots) if node.free <= common]
    return max(candidates, key=len, default=common)


def shared_work(
    early: Sequence[Expression], later: Sequence[Expression], axes: Iterable[Axis], known: Container[Expression]
) -> list[Expression]:
    """The largest costly expressions along some axes that `early` computes, and that `later` would compute again."""
    axes, computed = set(axes), eagerly(early, known)
    invariant = {node for node in walk(early, lambda node: node.eager) if node.free.isdisjoint(axes)}
    varying = {node for node in computed if node not in invariant and node.dtype is not INDEX}
    reached = walk(later, lambda node: () if node in varying else node.operands, known)
    return [node for node in reached if node in varying and cost([node], invariant) > WORTH_KEEPING]


class Pass(NamedTuple):
    """One sweep over some axes of a row."""

    axes: tuple[Axis, ...]
    stop: Expression | None
    """Where the first axis stops, if it has reductions."""
    reductions: dict[Reduce, Load | None]
    """With the place that each result goes to, unless it stays in a register."""
    stores: tuple[Store, ...]

    @property
    def roots(self) -> list[Expression]:
        return [*(reduction.body for reduction in self.reductions), *Loop(self.stores).roots]


Place = Callable[[Expression, Sequence[Axis]], Load | None]
"""Gives memory of a thread's own for an expression's values along some axes of a row, or None."""


def passes(loop: Loop, rows: frozenset[Axis] | None, place: Place = lambda value, axes: None) -> list[Pass]:
    """Each reduction that has one result for a row gets into a pass. With no `rows`, none does."""
    result: list[Pass] = []
    apart = frozenset().union(*(store.axes for store in loop.stores)) if rows is None else rows
    done: set[Expression] = {node for node in reductions_in(loop.roots) if node.free != rows}
    while loop.stores:
        ready = [node for node in reductions_in(loop.roots, done) if not reductions_in([node.body], done)]
        finished = [store for store in loop.stores if not reductions_in(Loop((store,)).roots, done)]
        inner = {store: tuple(axis for axis in store.axes if axis not in apart) for store in finished}
        axes, stop = (ready[0].axes, ready[0].stop) if ready else (inner[finished[0]], None)
        reductions = {node: place(node, ()) for node in ready if (node.axes, node.stop) == (axes, stop)}
        stores = tuple(store for store in finished if set(inner[store]) == set(axes))
        now, loop = Pass(axes, stop, reductions, stores), Loop(tuple(x for x in loop.stores if x not in stores))
        done.update(reductions)
        kept = {x: at for x in shared_work(now.roots, loop.roots, axes, done) if (at := place(x, axes)) is not None}
        result.append(now._replace(stores=(*(Store(at, value, axes) for value, at in kept.items()), *stores)))
        moved: dict[Expression, Expression] = {node: at for node, at in reductions.items() if at is not None}
        if kept or moved:
            loop = loop.rewritten(replaced={**{node: node for node in done}, **kept, **moved})
    return result
