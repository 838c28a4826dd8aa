"""ONNX's reductions, scans and selections."""

from __future__ import annotations

import math
from collections.abc import Callable

from ggjit.formats.onnx.converters import Known, Sizes, converts, single
from ggjit.formats.onnx.ops.elementwise import divide
from ggjit.formats.onnx.ops.indexing import along, flipped
from ggjit.graph.dims import product, upper
from ggjit.graph.dtypes import FLOAT64, INT64
from ggjit.graph.operands import as_tensor
from ggjit.graph.ops import reductions, sorting, unary
from ggjit.graph.ops.creation import full
from ggjit.graph.ops.logarithms import widened
from ggjit.graph.ops.logic import where
from ggjit.graph.ops.statistics import cumulative_prod, cumulative_sum
from ggjit.graph.ops.views import squeeze
from ggjit.graph.shapes import as_axes, as_axis
from ggjit.graph.tensor import Tensor

Fold = Callable[[Tensor, tuple[int, ...]], Tensor]
"""Reduces some axes of a tensor, and keeps them."""


def _sum(x: Tensor, axes: tuple[int, ...]) -> Tensor:
    return reductions.sum(x, axes, keepdims=True)


def _mean(x: Tensor, axes: tuple[int, ...]) -> Tensor:
    if x.dtype.kind == "float":
        return reductions.mean(x, axes, keepdims=True)
    return divide(_sum(x, axes), as_tensor(product(x.shape[axis] for axis in axes), INT64))


def _extreme(fold: reductions.Reduction, of_nothing: float) -> Fold:
    def extreme(x: Tensor, axes: tuple[int, ...]) -> Tensor:
        if all(upper(x.shape[axis]) for axis in axes):
            return fold(x, axes, keepdims=True)
        return full(_sum(x, axes).shape, of_nothing > 0 if x.dtype.kind == "bool" else of_nothing)

    return extreme


def _real(x: Tensor) -> Tensor:
    return widened(x) if x.dtype.kind == "float" else x.astype(FLOAT64)


def _log_sum_exp(x: Tensor, axes: tuple[int, ...]) -> Tensor:
    peak = _FOLDS["ReduceMax"](x := _real(x), axes)
    shift = where(abs(peak) == math.inf, 0, peak)
    return unary.log(_sum(unary.exp(x - shift), axes)) + shift


_FOLDS: dict[str, Fold] = {
    "ReduceSum": _sum,
    "ReduceMean": _mean,
    "ReduceProd": lambda x, axes: reductions.prod(x, axes, keepdims=True),
    "ReduceMax": _extreme(reductions.max, -math.inf),
    "ReduceMin": _extreme(reductions.min, math.inf),
    "ReduceL1": lambda x, axes: _sum(abs(x), axes),
    "ReduceL2": lambda x, axes: unary.sqrt(_sum(_real(x) * _real(x), axes)),
    "ReduceSumSquare": lambda x, axes: _sum(widened(x) * widened(x), axes),
    "ReduceLogSum": lambda x, axes: unary.log(_sum(_real(x), axes)),
    "ReduceLogSumExp": _log_sum_exp,
}


def _reduction(fold: Fold) -> Callable[..., Tensor]:
    def convert(x: Tensor, axes: Known = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Tensor:
        if axes in (None, []):
            axes = () if noop_with_empty_axes else None
        chosen = as_axes("reduce", axes, x.shape)
        result = fold(x, chosen).astype(x.dtype)
        return result if keepdims else squeeze(result, chosen)

    return convert


def _position(find: reductions.Reduction) -> Callable[..., Tensor]:
    def convert(x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
        if not select_last_index:
            return find(x, axis, keepdims=bool(keepdims))
        return -find(flipped(x, axis), axis, keepdims=bool(keepdims)) + (x.shape[axis] - 1)

    return convert


for name, each in _FOLDS.items():
    converts(name)(_reduction(each))
converts("ArgMax")(_position(reductions.argmax))
converts("ArgMin")(_position(reductions.argmin))


def _running(totals: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def convert(x: Tensor, axis: Known, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
        axis = as_axis("cumulative", single(axis), x.shape)
        result = totals(flipped(x, axis) if reverse else x, axis=axis, include_initial=bool(exclusive)).astype(x.dtype)
        result = along(result, axis, slice(-1)) if exclusive else result
        return flipped(result, axis) if reverse else result

    return convert


converts("CumSum")(_running(cumulative_sum))
converts("CumProd")(_running(cumulative_prod))


@converts("TopK")
def top_k(x: Tensor, k: Sizes, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> tuple[Tensor, Tensor]:
    return sorting.top_k(x, single(k), axis=axis, largest=bool(largest))
