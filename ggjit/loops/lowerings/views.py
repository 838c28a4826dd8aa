"""Views as index arithmetic, through which fusion reaches the node that they look at."""

from __future__ import annotations

from ggjit.graph.dims import Shape, product, same
from ggjit.graph.ops.slicing import Range
from ggjit.loops.expressions import Expression, constant
from ggjit.loops.ir import ravel, unravel
from ggjit.loops.lowering import Element, Operand, lowering


@lowering("broadcast_to")
def broadcast_to(out: Element, x: Operand, shape: Shape) -> Expression:
    return x(*out.index)


@lowering("permute_dims")
def permute_dims(out: Element, x: Operand, axes: tuple[int, ...]) -> Expression:
    return x(*(out.index[axes.index(axis)] for axis in range(len(axes))))


@lowering("slice")
def sliced(out: Element, x: Operand, ranges: tuple[Range, ...]) -> Expression:
    return x(*(each * step + start for each, (start, _, step) in zip(out.index, ranges, strict=True)))


@lowering("reshape")
def reshape(out: Element, x: Operand, shape: Shape) -> Expression:
    """Each shortest run of axes that has the same count on both sides is reshaped alone."""
    old, new = ([axis for axis, size in enumerate(each) if not same(size, 1)] for each in (x.shape, shape))
    index = [constant(0)] * len(x.shape)
    while old:
        runs = ((a, b) for a in range(1, len(old)) for b in range(1, len(new)))
        matching = (
            (a, b)
            for a, b in runs
            if same(product(x.shape[axis] for axis in old[:a]), product(shape[axis] for axis in new[:b]))
        )
        a, b = next(matching, (len(old), len(new)))
        position = ravel([out.index[axis] for axis in new[:b]], [shape[axis] for axis in new[:b]])
        for axis, each in zip(old[:a], unravel(position, [x.shape[axis] for axis in old[:a]]), strict=True):
            index[axis] = each
        old, new = old[a:], new[b:]
    return x(*index)
