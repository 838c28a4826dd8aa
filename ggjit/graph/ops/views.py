"""Views, which read another tensor's memory through other strides, and `copy`, which makes one dense."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ggjit.errors import ArgumentError, ShapeError, as_flag
from ggjit.graph.building import new_tensor
from ggjit.graph.cases import Case, N, bools, floats, ints
from ggjit.graph.dims import Shape, exact_quotient, product, same
from ggjit.graph.layout import Layout
from ggjit.graph.op import op, ops, per_element
from ggjit.graph.operands import TensorLike, as_tensor, plain
from ggjit.graph.shapes import ShapeLike, as_axes, as_axis, as_shape, as_sizes, replaced, require_broadcasts
from ggjit.graph.tensor import Tensor


@op(
    evaluate=np.asarray,
    gradient=lambda g, y, x: g,
    cases=[Case(floats(N, 37)), Case(ints(3, 5, 7, dtype="int64")), Case(bools(5, 3))],
    elementwise=True,
)
def copy(x: TensorLike, /) -> Tensor:
    """The same values, dense and in memory of their own."""
    x = plain(x)
    return new_tensor("copy", [x], x.shape, x.dtype)


_copy = copy  # for a function that has a parameter of that name


def _infer(x: Tensor, shape: Shape) -> Shape:
    count = product(x.shape)
    unknown = [axis for axis, size in enumerate(shape) if same(size, -1)]
    if len(unknown) == 1:
        size = exact_quotient(count, product(replaced(shape, unknown[0])))
        if size is None:
            raise ShapeError(f"reshape: {x.shape} to {shape}: no size for -1 gives {count} elements")
        shape = replaced(shape, unknown[0], size)
    if not same(count, product(as_shape("reshape", shape))):
        raise ShapeError(f"reshape: {x.shape} to {shape}: the counts {count} and {product(shape)} differ")
    return shape


@op(
    view=Layout.reshaped,
    gradient=lambda g, y, x, shape: ops.reshape(g, x.shape),
    cases=[Case(floats(N, 6, 5), (-1, 10, 3)), Case(floats(N, 4, 3), (N * 4, -1)), Case(floats(1, 1), ())],
    flops=per_element(0),
)
def reshape(x: TensorLike, /, shape: ShapeLike, *, copy: bool | None = None) -> Tensor:
    """The same elements in the same order. One size may be -1. By default, it copies only if strides cannot do it."""
    tensor = as_tensor(x)
    shape = _infer(tensor, as_sizes("reshape", shape))
    if copy is not None and as_flag("reshape", "copy", copy):
        tensor = _copy(tensor)
    if same(shape, tensor.shape):
        return tensor
    if tensor.layout.reshaped(shape) is None:
        if copy is not None:
            raise ArgumentError(f"reshape: strides cannot turn this view of {tensor.shape} into {shape} with no copy")
        tensor = _copy(tensor)
    return new_tensor("reshape", [tensor], shape, tensor.dtype, shape=shape)


@op(
    view=Layout.permuted,
    gradient=lambda g, y, x, axes: ops.permute_dims(g, np.argsort(axes).tolist()),
    cases=[Case(floats(N, 37), (1, 0)), Case(floats(2, 3, 5, 7, dtype="float16"), (2, 0, -1, 1))],
    flops=per_element(0),
)
def permute_dims(x: TensorLike, /, axes: Sequence[int]) -> Tensor:
    """Reorders the axes."""
    tensor = as_tensor(x)
    order = as_axes("permute_dims", axes, tensor.shape)
    if len(order) != tensor.ndim:
        raise ShapeError(f"permute_dims: the axes {axes} are not an order of those of shape {tensor.shape}")
    if order == tuple(range(tensor.ndim)):
        return tensor
    return new_tensor("permute_dims", [tensor], tuple(tensor.shape[a] for a in order), tensor.dtype, axes=order)


@op(
    view=Layout.broadcast_to,
    gradient=lambda g, y, x, shape: g,
    cases=[Case(floats(5, 1), (N, 5, 7))],
    flops=per_element(0),
)
def broadcast_to(x: TensorLike, /, shape: ShapeLike) -> Tensor:
    """Repeats `x` along new axes and axes of size 1."""
    tensor, shape = as_tensor(x), as_shape("broadcast_to", shape)
    require_broadcasts("broadcast_to", "a tensor", tensor.shape, shape)
    if same(shape, tensor.shape):
        return tensor
    return new_tensor("broadcast_to", [tensor], shape, tensor.dtype, shape=shape)


def expand_dims(x: TensorLike, /, axis: int | Sequence[int] = 0) -> Tensor:
    """Inserts an axis of size 1, or several. They are counted in the result."""
    x = as_tensor(x)
    axes = axis if isinstance(axis, Sequence) else [axis]
    new = {as_axis("expand_dims", each, x.shape, extra=len(axes)) for each in axes}
    if len(new) < len(axes):
        raise ShapeError(f"expand_dims: the axes {axis} repeat, for shape {x.shape}")
    sizes = iter(x.shape)
    return reshape(x, [1 if a in new else next(sizes) for a in range(x.ndim + len(new))])


def squeeze(x: TensorLike, /, axis: int | Sequence[int]) -> Tensor:
    """Removes axes of size 1."""
    x = as_tensor(x)
    axes = as_axes("squeeze", axis, x.shape)
    if not all(same(x.shape[a], 1) for a in axes):
        raise ShapeError(f"squeeze: axis {axis} of shape {x.shape} does not have size 1")
    return reshape(x, [size for a, size in enumerate(x.shape) if a not in axes])
