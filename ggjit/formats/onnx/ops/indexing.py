"""ONNX's ops that pick, scatter, cut and pad."""

from __future__ import annotations

import itertools
from typing import Literal, TypeAlias

from ggjit.errors import ShapeError
from ggjit.formats.onnx.converters import Known, NodeContext, converts, single
from ggjit.graph.counts import counted
from ggjit.graph.dims import Shape, Size, minimum, positive_part, product, same, steps_over, upper
from ggjit.graph.dtypes import BOOL, FLOAT64, INT64, sum_dtype
from ggjit.graph.leaves import constant
from ggjit.graph.ops import padding
from ggjit.graph.ops.arithmetic import clip, maximum
from ggjit.graph.ops.arranging import unstack
from ggjit.graph.ops.creation import arange, full, zeros
from ggjit.graph.ops.indexing import take
from ggjit.graph.ops.logic import where
from ggjit.graph.ops.updates import put
from ggjit.graph.ops.views import expand_dims
from ggjit.graph.rewrites import constant_values
from ggjit.graph.shapes import as_axes, as_axis, replaced
from ggjit.graph.tensor import Tensor


def along(x: Tensor, axis: int, index: slice) -> Tensor:
    return x[(*[slice(None)] * as_axis("slice", axis, x.shape), index)]


def flipped(x: Tensor, axis: int) -> Tensor:
    return along(x, axis, slice(None, None, -1))


def _cut_by_data(x: Tensor, axis: int, start: Tensor, end: Tensor, step: int, span: Size | None) -> Tensor:
    """If the end is the start plus a known `span`, the slice has that size, and must lie within the axis."""
    size, start, end = x.shape[axis], start.astype(INT64), end.astype(INT64)
    if span is not None and step > 0:
        return take(x, where((start < 0) & (end >= 0), size, start) + arange(0, span, step), axis)
    first, stop = (where(place < 0, place + size, place) for place in (start, end))
    first, stop = clip(first, 0, size - (step < 0)), clip(stop, -(step < 0), size - (step < 0))
    count = counted("Slice", maximum(-((first - stop) // step), 0), steps_over(size, step))
    return take(x, first + arange(count) * step, axis)


@converts("Slice", before=10)
def fixed_cut(x: Tensor, starts: Known, ends: Known, axes: Known = None, steps: Known = None) -> Tensor:
    chosen = as_axes("Slice", range(len(starts)) if axes is None else axes, x.shape)
    for axis, *numbers in zip(chosen, starts, ends, steps or [1] * len(starts), strict=True):
        reach = upper(x.shape[axis]) + 1  # models say "to the end" with 2**63 − 1
        start, end, step = (min(max(n, -reach), reach) if isinstance(n, int) else n for n in numbers)
        if step < 0 and upper(start) < 0:  # unlike Python, ONNX moves a start that is too low to the first element
            start = positive_part(start + x.shape[axis])
        x = along(x, axis, slice(start, end, step))
    return x


@converts("Slice")
def cut(
    x: Tensor, starts: Tensor, ends: Tensor, axes: Known = None, steps: Known = None, *, context: NodeContext
) -> Tensor:
    known, count = context.knowledge, int(starts.shape[0])
    if not (known.source(starts) or known.source(ends)):
        return fixed_cut(x, known.numbers(starts, "starts"), known.numbers(ends, "ends"), axes, steps)
    chosen = as_axes("Slice", range(count) if axes is None else axes, x.shape)
    for axis, start, end, step in zip(chosen, unstack(starts), unstack(ends), steps or [1] * count, strict=True):
        first, stop = known.guess(start), known.guess(end)
        if first is None or stop is None:
            x = _cut_by_data(x, axis, start, end, step, known.distance(start, end))
        else:
            x = fixed_cut(x, [first], [stop], [axis], [step])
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


def _positions(shape: Shape, coordinates: list[Tensor]) -> Tensor:
    """Places in the first axes of a shape, counted through them. Looking each index up in a range checks it."""
    leading = shape[: len(coordinates)]
    offsets = [take(arange(shape[axis]), i, 0) * product(leading[axis + 1 :]) for axis, i in enumerate(coordinates)]
    return sum(offsets[1:], offsets[0])


def _merged(x: Tensor, axes: int) -> Tensor:
    return x.reshape((product(x.shape[:axes]), *x.shape[axes:]))


def _at(x: Tensor, coordinates: list[Tensor]) -> Tensor:
    """NumPy's `x[i, j, ...]` for arrays of indices."""
    return take(_merged(x, len(coordinates)), _positions(x.shape, coordinates), 0)


def _elements(op: str, x: Tensor, indices: Tensor, axis: int) -> list[Tensor]:
    axis = as_axis(op, axis, x.shape)
    if indices.ndim != x.ndim:
        raise ShapeError(f"the shapes {x.shape} and {indices.shape} differ in rank")
    return [indices if other == axis else _counting(indices.shape, other) for other in range(x.ndim)]


@converts("GatherElements")
def gather_elements(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return _at(x, _elements("GatherElements", x, indices, axis))


@converts("GatherND")
def gather_tuples(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    batches = [_counting(indices.shape[:-1], axis) for axis in range(batch_dims)]
    return _at(x, [*batches, *unstack(indices, axis=-1)])


Reduction: TypeAlias = Literal["none", "add", "mul", "max", "min", "mean"]


def _scattered(x: Tensor, coordinates: list[Tensor], updates: Tensor, reduction: Reduction = "none") -> Tensor:
    rows, positions = _merged(x, len(coordinates)), _positions(x.shape, coordinates)
    if reduction != "mean":
        mode = {"none": "set", "mul": "multiply"}.get(reduction, reduction)
        return put(rows, positions, updates, 0, mode).reshape(x.shape)
    wide = FLOAT64 if x.dtype.kind == "float" else sum_dtype(x.dtype)
    totals = put(rows.astype(wide), positions, updates.astype(wide), 0, "add")
    counts = put(full(rows.shape, 1, dtype=wide), positions, 1, 0, "add")
    return (totals / counts if wide is FLOAT64 else totals // counts).astype(x.dtype).reshape(x.shape)


@converts("Scatter", "ScatterElements")
def scatter_elements(
    x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: Reduction = "none"
) -> Tensor:
    return _scattered(x, _elements("ScatterElements", x, indices, axis), updates, reduction)


@converts("ScatterND")
def scatter_tuples(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: Reduction = "none") -> Tensor:
    return _scattered(x, [*unstack(indices, axis=-1)], updates, reduction)


@converts("TensorScatter")
def write_cache(
    cache: Tensor,
    update: Tensor,
    starts: Tensor | None = None,
    *,
    axis: int = -2,
    mode: Literal["linear", "circular"] = "linear",
) -> Tensor:
    axis = as_axis("TensorScatter", axis, cache.shape)
    *others, rows = (_counting(update.shape[: axis + 1], each) for each in range(axis + 1))
    rows = rows if starts is None else rows + starts.reshape((cache.shape[0], *[1] * axis))
    return _scattered(cache, [*others, rows % cache.shape[axis] if mode == "circular" else rows], update)


@converts("OneHot")
def one_hot(indices: Tensor, depth: Known, values: Tensor, *, axis: int = -1, context: NodeContext) -> Tensor:
    count, indices = single(depth), expand_dims(indices.astype(INT64), axis)
    count, axis = int(count) if isinstance(count, float) else count, axis % indices.ndim
    indices = where(indices < 0, indices + count, indices) if context.opset >= 11 else indices
    return where(indices == _counting(replaced(indices.shape, axis, count), axis), values[1], values[0])


@converts("ReverseSequence")
def reverse_sequences(x: Tensor, lengths: Tensor, *, batch_axis: int = 1, time_axis: int = 0) -> Tensor:
    times, batches = (_counting(x.shape[:2], axis) for axis in (time_axis, batch_axis))
    lengths = lengths.reshape(batches.shape)
    times = where(times < lengths, lengths - 1 - times, times)
    return _at(x, [batches, times] if time_axis else [times, batches])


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
