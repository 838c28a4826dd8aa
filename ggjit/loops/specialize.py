"""Makes a simplified loop suit vectors: it unrolls short axes, and finds the interior in which no border matters."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from functools import partial, reduce

from ggjit.graph.dims import lower, upper
from ggjit.graph.dtypes import BOOL
from ggjit.loops.expressions import INDEX, Apply, Axis, Expression, apply, constant, terms
from ggjit.loops.ir import Loop, Reduce, Store, most_turns, rewrite, walk
from ggjit.loops.passes import reductions_in
from ggjit.loops.simplify import stride_along

_SHORT = 4  # the channels of a pixel, the coordinates of a point, or a row of a small matrix
_MOST_COPIES = 16
_LONGEST_UNROLLED = 2048  # expressions in a loop, times the copies of them
_FEWEST_TURNS = 32  # of the other axes, to fill a vector


def _values(axes: Sequence[Axis]) -> Iterator[dict[Expression, Expression]]:
    for index in itertools.product(*(range(upper(axis.size)) for axis in axes)):
        yield dict(zip(axes, map(constant, index), strict=True))


def unrolled(loop: Loop) -> Loop:
    """Writes out the short axes along which elements are neighbours, so that vectors can lie along a long one."""
    nests, reductions = loop.nests, reductions_in(loop.roots)
    every, accesses = frozenset().union(*nests), [*loop.loads, *(store.target for store in loop.stores)]
    short = {axis for axis in every if isinstance(axis.size, int) and 0 < axis.size <= _SHORT}
    largest = max(most_turns(x.free) for x in accesses)
    if (
        not any(stride_along(x, axis) == 1 for axis in short for x in accesses if 8 * most_turns(x.free) >= largest)
        or most_turns(every - short) < _FEWEST_TURNS
        or any(store.ordered for store in loop.stores)
        or any(x.axes[0] in short and x.stop != constant(x.axes[0].size) for x in reductions)
    ):
        return loop
    copies = [most_turns(short.intersection(nest)) for nest in nests]
    if max(copies) > _MOST_COPIES or max(copies) * len([*walk(loop.roots)]) > _LONGEST_UNROLLED:
        return loop

    def written_out(node: Expression) -> Expression:
        if not isinstance(node, Reduce) or short.isdisjoint(node.axes):
            return node
        bodies = (rewrite([node.body], replaced=each)[0] for each in _values([x for x in node.axes if x in short]))
        stop = None if node.axes[0] in short else node.stop
        return Reduce.of(
            node.op, [x for x in node.axes if x not in short], reduce(partial(apply, node.op), bodies), stop
        )

    stores = []
    for store in loop.rewritten(written_out).stores:
        for values in _values([axis for axis in store.axes if axis in short]):
            (copy,) = Loop((store,)).rewritten(replaced=values).stores
            stores.append(copy._replace(axes=tuple(axis for axis in store.axes if axis not in short)))
    return Loop(tuple(stores))


def interior(stores: Sequence[Store], along: Axis) -> tuple[tuple[Store, ...], list[Expression]] | None:
    """The stores as they are away from their borders, such as a padding's, and the indices that are positive there.

    It is None unless a border crosses the given axis.
    """
    outcomes: dict[Expression, Expression] = {}
    margins, loop = [], Loop(tuple(stores))
    own = set(stores[0].axes).difference(*(node.axes for node in reductions_in(loop.roots)))
    for test in walk(loop.roots):
        if isinstance(test, Apply) and test.op == "less" and test.operands[0].dtype is INDEX:
            margin = test.operands[1] - test.operands[0]
            factors, span = terms(margin)[0], margin.span
            if span and all(x in own and isinstance(by, int) for x, by in factors.items()):
                holding, failing = upper(span[1]), 1 - lower(span[0])
                if max(holding, failing) >= 7 * min(holding, failing):
                    outcomes[test] = constant(holding > failing, BOOL)
                    margins.append(margin if holding > failing else 1 - margin)
    if not any(along in margin.free for margin in margins):
        return None
    return loop.rewritten(replaced=outcomes).stores, margins
