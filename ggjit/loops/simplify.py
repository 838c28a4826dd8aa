"""Turns a loop's indices into offsets, and gives it the fewest axes along which those offsets are linear."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence

from ggjit.graph.dims import exact_quotient, same, upper
from ggjit.loops.expressions import INDEX, Affine, Apply, Axis, Expression, combination, constant, terms
from ggjit.loops.ir import Load, Loop, MemRef, Reduce, fresh_axes, walk


def flat_buffer(buffer: MemRef) -> MemRef:
    """The same memory, indexed by offset."""
    return buffer._replace(shape=(1,), strides=(1,))


def flattened(loop: Loop) -> Loop:
    """Each load's one index is now its offset in elements."""

    def by_offset(node: Expression) -> Expression:
        if not isinstance(node, Load):
            return node
        return flat_buffer(node.buffer)(combination(zip(node.operands, node.buffer.strides, strict=True)))

    return loop.rewritten(by_offset)


def stride_along(access: Expression, axis: Axis) -> int | None:
    """How far a flattened load or a lookup moves for a step of an axis, at the Dims' bounds; None if that varies."""
    factors = terms(access.operands[0])[0]
    if any(axis in part.free for part in factors if part != axis):
        return None
    stride = factors.get(axis, 0)
    return stride if isinstance(stride, int) else max(2, upper(stride), upper(-stride))


def with_axes(loop: Loop, values: Mapping[Expression, Expression]) -> Loop:
    """Puts an expression in new axes in place of each of some old ones. Whatever ran over those runs over these."""

    def renamed(axes: Sequence[Expression]) -> tuple[Axis, ...]:
        new = (part for axis in axes for part in _in_order(values.get(axis, axis)))
        return tuple(dict.fromkeys(new))

    def rebound(node: Expression) -> Expression:
        return Reduce.of(node.op, renamed(node.axes), node.body) if isinstance(node, Reduce) else node

    stores = loop.rewritten(rebound, values).stores
    return Loop(tuple(store._replace(axes=renamed(store.axes)) for store in stores))


def _in_order(index: Expression) -> list[Axis]:
    factors = terms(index)[0]
    return sorted(index.free, key=lambda axis: (-upper(factors[axis]), axis.digest))


def _split(loop: Loop, fixed: frozenset[Axis]) -> Loop | None:
    """If an axis is divided by a size, as it is behind a reshape, makes two axes of the quotient and the rest."""
    for node in walk(loop.roots):
        if isinstance(node, Apply) and node.op == "floor_divide" and node.dtype is INDEX:
            (factors, offset), divisor = terms(node.operands[0]), terms(node.operands[1])[1]
            for axis, factor in factors.items() if same(offset, 0) else ():
                inner = exact_quotient(divisor, factor) if isinstance(axis, Axis) and axis not in fixed else None
                outer = None if inner is None or upper(inner) < 2 else exact_quotient(axis.detail[0], inner)
                if inner is not None and outer is not None and upper(outer) > 1:
                    high, low = fresh_axes((outer, inner), itertools.chain(*loop.nests))
                    return with_axes(loop, {axis: high * inner + low})
    return None


def _merged(loop: Loop, fixed: frozenset[Axis]) -> Loop | None:
    """If every index steps through two axes as through one, makes them one."""
    nests = loop.nests
    readers = [node for node in walk([*loop.roots, *(s.target for s in loop.stores)]) if not isinstance(node, Affine)]
    used = (x for node in readers for x in (node.operands[:1] if isinstance(node, Reduce) else node.operands))
    indices = [terms(x)[0] for x in dict.fromkeys(used) if x.dtype is INDEX]
    for outer, inner in dict.fromkeys(pair for nest in nests for pair in itertools.permutations(nest, 2)):
        go_together = fixed.isdisjoint((outer, inner)) and all((outer in nest) == (inner in nest) for nest in nests)
        if go_together and all(same(each.get(outer, 0), each.get(inner, 0) * inner.size) for each in indices):
            (both,) = fresh_axes((outer.size * inner.size,), itertools.chain(*nests))
            return with_axes(loop, {outer: constant(0), inner: both})
    return None


def simplify(loop: Loop) -> Loop:
    loop = flattened(loop)
    fixed = frozenset().union(*(store.ordered for store in loop.stores))
    for step in (_split, _merged):
        while (simpler := step(loop, fixed)) is not None:
            loop = simpler
    return loop
