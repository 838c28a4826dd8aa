"""A view whose indices are linear in the result's: sliding windows, and arrays that share a run of memory."""

from __future__ import annotations

from ggjit.errors import BoundsError, ShapeError
from ggjit.graph.building import new_tensor
from ggjit.graph.cases import Case, floats
from ggjit.graph.dims import Shape, Size, lower, product, upper
from ggjit.graph.layout import Layout
from ggjit.graph.op import op, ops, per_element
from ggjit.graph.operands import TensorLike, plain
from ggjit.graph.tensor import Tensor

Steps = tuple[tuple[int, ...], ...]
"""For each axis of the result, how far one step along it moves along each axis of the input."""


def _dot(factors: tuple[int, ...], strides: Shape) -> Size:
    return sum((factor * stride for factor, stride in zip(factors, strides, strict=True)), 0)


def _layout(layout: Layout, shape: Shape, start: tuple[int, ...], steps: Steps) -> Layout:
    strides = tuple(_dot(step, layout.strides) for step in steps)
    return Layout(shape, strides, layout.offset + _dot(start, layout.strides))


def _gradient(g: Tensor, y: Tensor, x: Tensor, shape: Shape, start: tuple[int, ...], steps: Steps) -> Tensor:
    """Windows may overlap, so their gradients are added up."""
    positions = affine_view(ops.arange(x.size).reshape(x.shape), shape, start, steps)
    return ops.put(ops.full(x.size, 0, dtype=g.dtype), positions, g, mode="add").reshape(x.shape)


@op(
    view=_layout,
    gradient=_gradient,
    cases=[Case(floats(7, 9), (5,), (0, 4), ((1, 1),)), Case(floats(37), (11, 3), (36,), ((-3,), (-1,)))],
    flops=per_element(0),
)
def affine_view(x: TensorLike, /, shape: Shape, start: tuple[int, ...], steps: Steps) -> Tensor:
    """Element `index` of the result is `x[start + sum(index[j] * steps[j])]`."""
    x = plain(x)
    if len(steps) != len(shape) or any(len(each) != x.ndim for each in (start, *steps)):
        raise ShapeError(f"affine_view: the start {start} and the steps {steps} do not map {shape} into {x.shape}")
    for axis, first in enumerate(start) if upper(product(shape)) else ():
        moves = [(step[axis], step[axis] * (size - 1)) for size, step in zip(shape, steps, strict=True)]
        least, greatest = (first + sum(move for step, move in moves if step * sign > 0) for sign in (-1, 1))
        if lower(least) < 0 or upper(greatest - x.shape[axis]) >= 0:
            raise BoundsError(f"affine_view: indices {least} to {greatest} leave axis {axis} of shape {x.shape}")
    return new_tensor("affine_view", [x], shape, x.dtype, shape=shape, start=start, steps=steps)
