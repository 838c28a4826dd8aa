"""ONNX's ops that pick, cut and pad."""

from __future__ import annotations

import itertools
from typing import Literal

from ggjit.errors import ShapeError
from ggjit.formats.onnx.converters import Known, NodeContext, converts
from ggjit.graph.dims import Size, minimum, positive_part, product, same, upper
from ggjit.graph.dtypes import BOOL
from ggjit.graph.leaves import constant
from ggjit.graph.ops import padding
from ggjit.graph.ops.creation import arange, full, zeros
from ggjit.graph.ops.indexing import take
from ggjit.graph.ops.logic import where
from ggjit.graph.rewrites import constant_values
from ggjit.graph.shapes import as_axes, as_axis
from ggjit.graph.tensor import Tensor


def along(x: Tensor, axis: int, index: slice) -> Tensor:
    return x[(*[slice(None)] * as_axis("slice", axis, x.shape), index)]


def flipped(x: Tensor, axis: int) -> Tensor:
    return along(x, axis, slice(None, None, -1))


@converts("Slice")
def cut(x: Tensor, starts: Known, ends: Known, axes: Known = None, steps: Known = None) -> Tensor:
    chosen = as_axes("Slice", range(len(starts)) if axes is None else axes, x.shape)
    for axis, *numbers in zip(chosen, starts, ends, steps or [1] * len(starts), strict=True):
        reach = upper(x.shape[axis]) + 1  # models say "to the end" with 2**63 − 1
        start, end, step = (min(max(n, -reach), reach) if isinstance(n, int) else n for n in numbers)
        if step < 0 and upper(start) < 0:  # unlike Python, ONNX moves a start that is too low to the first element
            start = positive_part(start + x.shape[axis])
        x = along(x, axis, slice(start, end, step))
    return x


@converts("Split")
def parts(x: Tensor, split: Known = None, *, axis: int = 0, num_outputs: int = 0, context: NodeContext) -> list[Tensor]:
    size, count = x.shape[as_axis("Split", axis, x.shape)], num_outputs or context.outputs
    if count != context.outputs:
        raise ShapeError(f"num_outputs is {count}, but it has {context.outputs}")
    if split is None:
        edges = [*((size + count - 1) // count * part for part in range(count)), size]
    elif not same((edges := [0, *itertools.accumulate(split)])[-1], size) or min(map(upper, split)) < 0:
        raise ShapeError(f"the parts {split} do not add up to the size {size}")
    return [along(x, axis, slice(*ends)) for ends in itertools.pairwise(edges)]


@converts("Gather")
def gather(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return take(x, indices, axis)


def _counting(shape: tuple[Size, ...], axis: int) -> Tensor:
    """Each element's own index along one axis of a shape."""
    return arange(shape[axis]).reshape([size if other == axis else 1 for other, size in enumerate(shape)])


def _at(x: Tensor, coordinates: list[Tensor]) -> Tensor:
    """NumPy's `x[i, j, ...]` for arrays of indices. Looking each up in a range checks it, and makes it positive."""
    leading, rest = x.shape[: len(coordinates)], x.shape[len(coordinates) :]
    offsets = [take(arange(x.shape[axis]), i, 0) * product(leading[axis + 1 :]) for axis, i in enumerate(coordinates)]
    return take(x.reshape((product(leading), *rest)), sum(offsets[1:], offsets[0]), 0)


@converts("GatherElements")
def gather_elements(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    axis = as_axis("GatherElements", axis, x.shape)
    if indices.ndim != x.ndim:
        raise ShapeError(f"the shapes {x.shape} and {indices.shape} differ in rank")
    return _at(x, [indices if other == axis else _counting(indices.shape, other) for other in range(x.ndim)])


@converts("GatherND")
def gather_tuples(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    batches = [_counting(indices.shape[:-1], axis) for axis in range(batch_dims)]
    return _at(x, batches + [indices[..., column] for column in range(int(indices.shape[-1]))])


@converts("Trilu")
def triangle(x: Tensor, k: Tensor | None = None, *, upper: int = 1) -> Tensor:
    diagonals = arange(x.shape[-1]) - arange(x.shape[-2])[:, None]
    edge = 0 if k is None else k.reshape(())
    return where(diagonals >= edge if upper else diagonals <= edge, x, zeros((), dtype=x.dtype))


@converts("Pad")
def pad(
    x: Tensor,
    pads: Known,
    value: Tensor | None = None,
    axes: Known = None,
    *,
    mode: Literal["constant", "reflect", "edge", "wrap"] = "constant",
) -> Tensor:
    chosen = as_axes("Pad", axes, x.shape)
    given = dict(zip(chosen, zip(pads[: len(chosen)], pads[len(chosen) :], strict=True), strict=True))
    widths = [given.get(axis, (0, 0)) for axis in range(x.ndim)]
    if mode != "constant":
        return padding.pad(x, widths, mode)
    added = [tuple(map(positive_part, sides)) for sides in widths]
    value = constant(False) if value is None else value
    if (number := constant_values(value)) is not None:
        padded = padding.pad(x, added, value=number.item())
    else:
        inside = padding.pad(full(x.shape, True, dtype=BOOL), added)
        padded = where(inside, padding.pad(x, added), value.reshape(()))
    return padding.pad(padded, [[minimum(side, 0) for side in sides] for sides in widths])  # it may crop the border
