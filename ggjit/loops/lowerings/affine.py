"""The view that is any linear map of indices."""

from __future__ import annotations

from ggjit.graph.dims import Shape
from ggjit.graph.ops.affine import Steps
from ggjit.loops.expressions import Expression, constant
from ggjit.loops.lowering import Element, Operand, lowering


@lowering("affine_view")
def affine_view(out: Element, x: Operand, shape: Shape, start: tuple[int, ...], steps: Steps) -> Expression:
    index = list(map(constant, start))
    for position, step in zip(out.index, steps, strict=True):
        index = [each + position * factor if factor else each for each, factor in zip(index, step, strict=True)]
    return x(*index)
