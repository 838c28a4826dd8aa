"""ONNX's ops that make tensors from sizes, read sizes from tensors, or rearrange axes."""

from __future__ import annotations

import numpy as np

from ggjit.errors import FormatError, ShapeError
from ggjit.formats.onnx.converters import Known, NodeContext, Sizes, converts, single
from ggjit.graph.dims import Expr, Size, bounds, dims_in, product, same
from ggjit.graph.dtypes import FLOAT32, INT64, DType
from ggjit.graph.leaves import constant
from ggjit.graph.operands import as_tensor
from ggjit.graph.ops import indexing, views
from ggjit.graph.ops.creation import arange, eye
from ggjit.graph.shapes import as_axes, as_axis, as_shape, broadcast
from ggjit.graph.tensor import Tensor


@converts("Constant")
def literal(
    *,
    value: Tensor | None = None,
    value_float: float | None = None,
    value_floats: list[float] | None = None,
    value_int: int | None = None,
    value_ints: list[int] | None = None,
) -> Tensor:
    if value is not None:
        return value
    options = (value_float, FLOAT32), (value_floats, FLOAT32), (value_int, INT64), (value_ints, INT64)
    [given] = [constant(numbers, dtype) for numbers, dtype in options if numbers is not None]
    return given


@converts("ConstantOfShape")
def filled(shape: Sizes, *, value: Tensor | None = None) -> Tensor:
    return views.broadcast_to(constant(0.0) if value is None else value.reshape(()), shape)


@converts("Range")
def progression(start: Tensor, limit: Tensor, delta: Known, *, stash_type: int = 1, context: NodeContext) -> Tensor:
    known = context.knowledge
    if known.source(start) and (span := known.distance(start, limit)) is not None and start.dtype.kind == "int":
        return start.reshape(()) + arange(0, span, single(delta), dtype=start.dtype)
    ends = [single(end) for end in (known.sizes(start, "start"), known.sizes(limit, "limit"), delta)]
    if dims_in(ends):
        ends = [end if isinstance(end, Expr) or end % 1 else int(end) for end in ends]
    return arange(*ends, dtype=start.dtype)


@converts("EyeLike")
def eye_like(x: Tensor, *, dtype: DType | None = None, k: int = 0) -> Tensor:
    rows, columns = x.shape
    return eye(rows, columns, k=k, dtype=dtype or x.dtype)


@converts("Shape")
def shape_of(x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    sizes = x.shape[start:end]
    if not dims_in(sizes):
        return constant(np.array(sizes, np.int64))
    return indexing.stack([as_tensor(size, INT64) for size in sizes])


@converts("Size")
def size_of(x: Tensor) -> Tensor:
    return as_tensor(product(x.shape), INT64)


@converts("Reshape")
def reshape(x: Tensor, shape: Known, *, allowzero: int = 0) -> Tensor:
    return x.reshape([x.shape[axis] if same(size, 0) and not allowzero else size for axis, size in enumerate(shape)])


@converts("Flatten")
def flatten(x: Tensor, *, axis: int = 1) -> Tensor:
    axis = axis if axis == x.ndim else as_axis("Flatten", axis, x.shape)
    return x.reshape((product(x.shape[:axis]), product(x.shape[axis:])))


@converts("Squeeze")
def squeeze(x: Tensor, axes: Known = None) -> Tensor:
    if axes in (None, []):
        if any(low <= 1 <= high != low for low, high in map(bounds, x.shape)):
            raise FormatError(f"it names no axes, so for the shape {x.shape} its rank would change from call to call")
        axes = [axis for axis, size in enumerate(x.shape) if same(size, 1)]
    return views.squeeze(x, axes)


@converts("Unsqueeze")
def unsqueeze(x: Tensor, axes: Known) -> Tensor:
    rank = x.ndim + np.size(axes)
    added, sizes = as_axes("Unsqueeze", axes, (1,) * rank), iter(x.shape)
    return x.reshape([1 if axis in added else next(sizes) for axis in range(rank)])


@converts("Transpose")
def transpose(x: Tensor, *, perm: list[int] | None = None) -> Tensor:
    return x.T if perm is None else views.permute_dims(x, perm)


@converts("Expand")
def expand(x: Tensor, shape: Sizes) -> Tensor:
    return views.broadcast_to(x, broadcast("Expand", x.shape, as_shape("Expand", shape)))


@converts("Tile")
def tile(x: Tensor, repeats: Sizes) -> Tensor:
    if len(repeats) != x.ndim:
        raise ShapeError(f"the repeats {repeats} do not match the shape {x.shape}")
    pairs: list[tuple[Size, Size]] = list(zip(repeats, x.shape, strict=True))
    spread = x.reshape([size for length in x.shape for size in (1, length)])
    return views.broadcast_to(spread, [size for pair in pairs for size in pair]).reshape(list(map(product, pairs)))


@converts("Concat")
def concat(*parts: Tensor, axis: int) -> Tensor:
    return indexing.concat(parts, axis)
