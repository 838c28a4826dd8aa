"""ATen's reductions, running totals and sorts."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import ggjit as gg
from ggjit.frontends.pytorch.ops.table import converts, require
from ggjit.graph.dtypes import DType
from ggjit.graph.tensor import Tensor

Axes = int | Sequence[int] | None


def _axes(x: Tensor, dim: Axes) -> int | tuple[int, ...] | None:
    """An empty list means every axis, and a scalar takes the axis 0."""
    if dim is None or not x.ndim:
        return None
    return dim if isinstance(dim, int) else tuple(dim) or None


def _reduced(op: Callable[..., Tensor], x: Tensor, dim: Axes = None, keepdim: bool = False) -> Tensor:
    return op(x, _axes(x, dim), keepdims=keepdim)


def _accumulated(
    op: Callable[..., Tensor], x: Tensor, dim: Axes = None, keepdim: bool = False, *, dtype: DType
) -> Tensor:
    return _reduced(op, x.astype(dtype), dim, keepdim)


for names, op in {
    "amax max.default": gg.max,
    "amin min.default": gg.min,
    "argmax": gg.argmax,
    "argmin": gg.argmin,
}.items():
    converts(names)(partial(_reduced, op))
for name in ("sum", "prod", "mean"):
    converts(name, takes_dtype=True)(partial(_accumulated, getattr(gg, name)))
converts("max.dim")(lambda *given: (_reduced(gg.max, *given), _reduced(gg.argmax, *given)))
converts("min.dim")(lambda *given: (_reduced(gg.min, *given), _reduced(gg.argmin, *given)))


@converts("any")
def any_of(x: Tensor, dim: Axes = None, keepdim: bool = False) -> Tensor:
    return x.astype("bool") if dim == [] else _reduced(gg.any, x, dim, keepdim)


@converts("var.correction")
def variance(x: Tensor, dim: Axes = None, *, correction: float | None = None, keepdim: bool = False) -> Tensor:
    return gg.var(x, _axes(x, dim), correction=1 if correction is None else correction, keepdims=keepdim)


@converts("var.default")
def plain_variance(x: Tensor, dims: Sequence[int], correction: float | None = 1) -> Tensor:
    """This is the op of `prims`. ATen's own of this name never reaches a backend."""
    return variance(x, dims, correction=correction)


@converts("cumsum", takes_dtype=True)
def running_sum(x: Tensor, dim: int, *, dtype: DType) -> Tensor:
    return gg.cumsum(x.astype(dtype), dim)


@converts("cumprod", takes_dtype=True)
def running_product(x: Tensor, dim: int, *, dtype: DType) -> Tensor:
    return gg.cumulative_prod(x.astype(dtype), axis=dim)


@converts("_softmax _safe_softmax", takes_dtype=True)
def softmax(x: Tensor, dim: int, *_: object, dtype: DType) -> Tensor:
    return gg.softmax(x.astype(dtype), dim)


@converts("_log_softmax", takes_dtype=True)
def log_softmax(x: Tensor, dim: int, *_: object, dtype: DType) -> Tensor:
    return gg.log_softmax(x.astype(dtype), dim)


@converts("sort.default sort.stable")
def sort(x: Tensor, dim: int = -1, descending: bool = False, *, stable: bool | None = None) -> tuple[Tensor, Tensor]:
    return gg.sort(x, axis=dim, descending=descending), gg.argsort(x, axis=dim, descending=descending)


@converts("topk")
def top_k(x: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Sequence[Tensor]:
    return gg.top_k(x, k, axis=dim, largest=largest)


@converts("searchsorted.Tensor")
def search(
    sequence: Tensor, values: Tensor, *, right: bool = False, side: str | None = None, out_int32: bool = False
) -> Tensor:
    require(sequence.ndim == 1)
    return gg.searchsorted(sequence, values, side="right" if right or side == "right" else "left")
