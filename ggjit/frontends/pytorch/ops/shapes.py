"""ATen's views, and the ops that make or join tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import ggjit as gg
from ggjit.frontends.pytorch.ops.table import converts, require
from ggjit.graph.dims import Size, product, same
from ggjit.graph.dtypes import DType
from ggjit.graph.operands import as_tensor
from ggjit.graph.tensor import Tensor

_TO_THE_END = 2**62

converts("alias clone detach lift_fresh_copy")(lambda x: x)
converts("view.default _unsafe_view")(gg.reshape)
converts("permute")(gg.permute_dims)
converts("unsqueeze")(gg.expand_dims)
converts("flip")(lambda x, dims: gg.flip(x, axis=tuple(dims)))
converts("repeat")(lambda x, repeats: gg.tile(x, tuple(repeats)))
converts("tril")(gg.tril)
converts("triu")(gg.triu)
converts("copy")(lambda target, source, *_: gg.broadcast_to(source, target.shape))
converts("sym_size.int")(lambda x, dim: x.shape[dim])
converts("sym_numel")(lambda x: product(x.shape))


def scalar(value: Any, dtype: DType) -> Tensor:
    """A number, a size or a tensor, in some dtype. A float is rounded only once."""
    if isinstance(value, bool | int | float):
        return gg.constant(value, "float64" if isinstance(value, float) else "int64").astype(dtype)
    return as_tensor(value).astype(dtype)


def along(x: Tensor, dim: int, item: Any) -> tuple[Any, ...]:
    """The index that applies an item to one axis."""
    return (*[slice(None)] * (dim % x.ndim), item)


def steps(start: Size | None, end: Size | None, step: int) -> slice:
    return slice(start, None if isinstance(end, int) and end >= _TO_THE_END else end, step)


@converts("slice")
def sliced(x: Tensor, dim: int = 0, start: Size | None = None, end: Size | None = None, step: int = 1) -> Tensor:
    return x[along(x, dim, steps(start, end, step))]


@converts("select.int")
def select(x: Tensor, dim: int, index: Size) -> Tensor:
    return x[along(x, dim, index)]


@converts("split_with_sizes")
def split(x: Tensor, sizes: Sequence[Size], dim: int = 0) -> list[Tensor]:
    return [sliced(x, dim, sum(sizes[:number]), sum(sizes[: number + 1])) for number in range(len(sizes))]


@converts("expand")
def expand(x: Tensor, shape: Sequence[Size], *, implicit: bool = False) -> Tensor:
    kept = (*[1] * (len(shape) - x.ndim), *x.shape)
    return gg.broadcast_to(x, [own if same(size, -1) else size for size, own in zip(shape, kept, strict=True)])


@converts("squeeze")
def squeeze(x: Tensor, dim: int | Sequence[int] | None = None) -> Tensor:
    """PyTorch gives an axis of size 1 a fixed size, unless it depends on data."""
    axes = range(x.ndim) if dim is None or not x.ndim else [dim] if isinstance(dim, int) else dim
    return gg.squeeze(x, [axis for axis in axes if same(x.shape[axis], 1)])


@converts("diagonal")
def diagonal(x: Tensor, offset: int = 0, first: int = 0, second: int = 1) -> Tensor:
    return gg.linalg.diagonal(gg.moveaxis(x, (first, second), (-2, -1)), offset=offset)


@converts("cat", takes_dtype=True)
def concatenate(tensors: Sequence[Tensor], dim: int = 0, *, dtype: DType) -> Tensor:
    """An empty vector joins tensors of any shape."""
    parts = [x for x in tensors if not same(x.shape, (0,))] or tensors
    return gg.concat([x.astype(dtype) for x in parts], dim if parts[0].ndim > 1 else 0)


@converts("constant_pad_nd")
def pad(x: Tensor, widths: Sequence[Size], value: float = 0) -> Tensor:
    return gg.pad(x, list(widths), value=value)


@converts("full", takes_dtype=True)
def full(shape: Sequence[Size], value: Any, *, dtype: DType) -> Tensor:
    return gg.broadcast_to(scalar(value, dtype), shape)


converts("full_like fill.Scalar", takes_dtype=True)(lambda x, value, dtype: full(x.shape, value, dtype=dtype))
converts("scalar_tensor", takes_dtype=True)(scalar)
converts("empty.memory_format empty_strided empty_permuted", takes_dtype=True)(
    lambda shape, *_, dtype: full(shape, 0, dtype=dtype)
)


@converts("arange", takes_dtype=True)
def arange(*limits: Any, dtype: DType) -> Tensor:
    is_whole = not any(isinstance(limit, float) for limit in limits)
    require(is_whole or dtype.kind == "float")
    return gg.arange(*limits, dtype="int64" if is_whole else "float64")


@converts("iota", takes_dtype=True)
def iota(length: Size, *, start: Size, step: Size, requires_grad: bool, dtype: DType) -> Tensor:
    return gg.arange(length, dtype="int64") * step + start


@converts("broadcast_in_dim")
def broadcast_in_dim(x: Tensor, shape: Sequence[Size], axes: Sequence[int]) -> Tensor:
    return gg.broadcast_to(gg.expand_dims(x, [axis for axis in range(len(shape)) if axis not in axes]), shape)


@converts("unfold")
def windows(x: Tensor, dim: int, size: Size, step: int) -> Tensor:
    require(x.ndim)
    starts = gg.arange((x.shape[dim] - size) // step + 1) * step
    return gg.moveaxis(gg.take(x, starts[:, None] + gg.arange(size), dim), dim % x.ndim + 1, -1)
