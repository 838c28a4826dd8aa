"""ATen's gathers and scatters."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import ggjit as gg
from ggjit.frontends.pytorch.ops.shapes import along, scalar, steps
from ggjit.frontends.pytorch.ops.table import converts, require
from ggjit.graph.dims import Size, same
from ggjit.graph.ops.items import with_items
from ggjit.graph.tensor import Tensor

_MODES = {"sum": "add", "prod": "multiply", "amax": "max", "amin": "min"}

converts("embedding")(lambda table, indices, *_: gg.take(table, indices, 0))
converts("index_select")(lambda x, dim, indices: gg.take(x, indices.reshape(-1), dim))


def _key(indices: Sequence[Tensor | None]) -> tuple[Any, ...]:
    require(not any(index is not None and index.dtype == "uint8" for index in indices))  # an old spelling of a mask
    return tuple(slice(None) if index is None else index for index in indices)


@converts("index.Tensor _unsafe_index")
def index(x: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    return x[_key(indices)]


@converts("index_put _unsafe_index_put")
def index_put(x: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: bool = False) -> Tensor:
    return with_items(x, _key(indices), values, "add" if accumulate else "set")


@converts("slice_scatter")
def slice_scatter(
    x: Tensor, values: Tensor, dim: int = 0, start: Size | None = None, end: Size | None = None, step: int = 1
) -> Tensor:
    return with_items(x, along(x, dim, steps(start, end, step)), values)


@converts("select_scatter")
def select_scatter(x: Tensor, values: Tensor, dim: int, index: Size) -> Tensor:
    return with_items(x, along(x, dim, index), values)


def _corner(x: Tensor, indices: Tensor, but: int | None = None) -> tuple[slice, ...]:
    """Indices may be smaller than a tensor, and then apply to its first entries."""
    is_whole = (axis == but or same(*sizes) for axis, sizes in enumerate(zip(x.shape, indices.shape, strict=True)))
    return tuple(slice(None if whole else size) for whole, size in zip(is_whole, indices.shape, strict=True))


@converts("gather")
def gather(x: Tensor, dim: int, indices: Tensor, *, sparse_grad: bool = False) -> Tensor:
    require(x.ndim and x.ndim == indices.ndim)
    return gg.take_along_axis(x[_corner(x, indices, dim % x.ndim)], indices, axis=dim)


@converts("scatter.src scatter.value")
def scatter(x: Tensor, dim: int, indices: Tensor, values: Any, mode: str = "set") -> Tensor:
    require(x.ndim and x.ndim == indices.ndim)
    values = values[_corner(values, indices)] if isinstance(values, Tensor) else scalar(values, x.dtype)
    corner = _corner(x, indices, dim % x.ndim)
    changed = gg.scatter(x[corner], indices, values, dim, mode)
    return changed if same(changed.shape, x.shape) else with_items(x, corner, changed)


converts("scatter_add")(lambda x, dim, indices, values: scatter(x, dim, indices, values, "add"))


@converts("scatter_reduce.two")
def scatter_reduce(
    x: Tensor, dim: int, indices: Tensor, values: Tensor, how: str, *, include_self: bool = True
) -> Tensor:
    require(how in _MODES and (include_self or how in ("amax", "amin")))
    return scatter(x if include_self else scatter(x, dim, indices, values), dim, indices, values, _MODES[how])
