"""Reductions along any set of axes, and running products."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from math import inf, nan
from typing import Any, Protocol

import numpy as np

from ggjit.errors import ShapeError, as_flag
from ggjit.graph.building import new_tensor
from ggjit.graph.cases import Case, N, bools, floats, ints
from ggjit.graph.dims import Size, product, upper
from ggjit.graph.dtypes import BOOL, INT64, Array, DType, DTypeLike, floating, plain_dtype, sum_dtype
from ggjit.graph.op import Guard, checked, op, ops
from ggjit.graph.operands import TensorLike, plain
from ggjit.graph.ops.indexing import take_or_fill
from ggjit.graph.ops.unary import astype
from ggjit.graph.ops.views import reshape
from ggjit.graph.shapes import Axes, as_axes, as_axis
from ggjit.graph.tensor import Tensor


class Reduction(Protocol):
    def __call__(self, x: TensorLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor: ...


class Total(Protocol):
    def __call__(
        self, x: TensorLike, /, axis: Axes = None, *, dtype: DTypeLike | None = None, keepdims: bool = False
    ) -> Tensor: ...


def reduced_count(node: Tensor) -> Size:
    return product(node.inputs[0].shape[axis] for axis in node.attrs["axis"])


def _not_empty(node: Tensor) -> Iterator[Guard]:
    message = f"{node.op}: shape {node.inputs[0].shape} has no elements along the axes {node.attrs['axis']}"
    yield Guard(reduced_count(node) - 1, ShapeError, message)


def _node(name: str, x: Tensor, axis: Axes, keepdims: bool, dtype: DType) -> Tensor:
    axes, keepdims = tuple(sorted(as_axes(name, axis, x.shape))), as_flag(name, "keepdims", keepdims)
    shape = tuple(1 if a in axes else size for a, size in enumerate(x.shape) if keepdims or a not in axes)
    return checked(new_tensor(name, [x], shape, dtype, axis=axes, keepdims=keepdims))


def _define(build: Callable[..., Tensor], name: str, details: str = "", **definition: Any) -> None:
    build.__name__ = build.__qualname__ = name
    build.__doc__ = f"The `{name}` along some axes, or along all of them.{details}"
    op(flops=lambda node: product(node.inputs[0].shape), **definition)(build)


def _reduction(
    name: str, evaluate: Callable[..., Any], result: Callable[[DType], DType], cases: Sequence[Case], **definition: Any
) -> Reduction:
    def build(x: TensorLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        x = plain(x)
        return _node(name, x, axis, keepdims, result(x.dtype))

    _define(build, name, evaluate=evaluate, cases=cases, **definition)
    return build


def _total(name: str, evaluate: Callable[..., Any], cases: Sequence[Case], gradient: Callable[..., Tensor]) -> Total:
    def build(x: TensorLike, /, axis: Axes = None, *, dtype: DTypeLike | None = None, keepdims: bool = False) -> Tensor:
        if dtype is not None:
            target = plain_dtype(name, dtype)
            return build(astype(x, target), axis, keepdims=keepdims).astype(target)
        x = plain(x)
        return _node(name, x, axis, keepdims, sum_dtype(x.dtype))

    details = "\n\nIntegers are widened to 64 bits. With a `dtype`, `x` is converted first, and the result has it."
    _define(build, name, details, evaluate=evaluate, gradient=gradient, cases=cases, takes_complex=True)
    return build


def _position(find: Callable[..., Array]) -> Callable[..., Array]:
    """`argmax` or `argmin` over several axes: the position among those axes' elements, read flat."""

    def evaluate(x: Array, axis: tuple[int, ...], keepdims: bool) -> Array:
        moved = np.moveaxis(x, axis, range(x.ndim - len(axis), x.ndim))
        kept = moved.shape[: x.ndim - len(axis)]
        found = find(moved.reshape(*kept, np.prod(moved.shape[len(kept) :], dtype=int)), -1)
        return np.expand_dims(found, axis) if keepdims else found

    return evaluate


def _mean(x: Array, axis: tuple[int, ...], keepdims: bool) -> Any:
    return np.sum(x, axis, np.result_type(x, float), keepdims=keepdims) / np.prod([x.shape[a] for a in axis])


def _with_axes(result: Tensor, x: Tensor, axis: tuple[int, ...]) -> Tensor:
    """A reduction's result, or its gradient, as `keepdims=True` would shape it."""
    return reshape(result, [1 if each in axis else size for each, size in enumerate(x.shape)])


def _sum_gradient(g: Tensor, y: Tensor, x: Tensor, axis: tuple[int, ...], keepdims: bool) -> Tensor:
    return _with_axes(g, x, axis)


def _mean_gradient(g: Tensor, y: Tensor, x: Tensor, axis: tuple[int, ...], keepdims: bool) -> Tensor:
    return _with_axes(g / product(x.shape[each] for each in axis), x, axis)


def _extreme_gradient(g: Tensor, y: Tensor, x: Tensor, axis: tuple[int, ...], keepdims: bool) -> Tensor:
    """Elements that tie share it equally."""
    wins = (x == _with_axes(y, x, axis)) | (x != x)
    return ops.where(wins, _with_axes(g, x, axis) / sum(wins, axis, keepdims=True), 0)


def _products_before(x: Tensor, axis: int) -> Tensor:
    return cumulative_prod(take_or_fill(x, ops.arange(x.shape[axis]) - 1, axis, 1), axis)


def _prod_gradient(g: Tensor, y: Tensor, x: Tensor, axis: tuple[int, ...], keepdims: bool) -> Tensor:
    """Each element gets the product of the others. Dividing the result by it would fail at a zero."""
    order = [*(each for each in range(x.ndim) if each not in axis), *axis]
    moved, kept = x.transpose(order), x.ndim - len(axis)
    rows = reshape(moved, (*moved.shape[:kept], product(moved.shape[kept:])))
    others = _products_before(rows, -1) * _products_before(rows[..., ::-1], -1)[..., ::-1]
    return _with_axes(g, x, axis) * reshape(others, moved.shape).transpose(np.argsort(order).tolist())


_EXTREMES = [
    Case(floats(N, 67, special=(nan, inf, -inf)), -1),
    Case(floats(7, N, 19, special=(nan,)), 0, keepdims=True),
    Case(ints(3, 5, 37, low=-9, high=9)),
    Case(bools(3, 5), 1),
    Case(ints(3, 67, dtype="uint8", low=0, high=256), -1),
    Case(floats(100_003)),
]
_TRUTHS = [Case(bools(N, 3), -1), Case(ints(2, 37, low=0, high=2), 0)]

sum = _total(
    "sum",
    np.sum,
    [
        Case(floats(N, 67), -1),
        Case(floats(7, N, 19), (0, 1), keepdims=True),
        Case(floats(3, 2, 5, 2, 7, 3), (0, 2, 5)),
        Case(floats(1_000_003, low=1, high=2)),
        Case(floats(30_011, 3, low=1, high=2), 0),
        Case(floats(3, 4099, dtype="float16", low=0), -1),
        Case(floats(3, 0), -1),
        Case(floats()),
        Case(ints(5, 37, special=(2**31 - 1,) * 2)),
        Case(bools(5, 37), 0),
    ],
    gradient=_sum_gradient,
)
mean = _reduction(
    "mean",
    _mean,
    floating,
    [Case(floats(N, 67), -1), Case(floats(N, 19), 0), Case(ints(5, 7))],
    takes_complex=True,
    gradient=_mean_gradient,
)
prod = _total("prod", np.prod, [Case(floats(N, 19), -1), Case(ints(5, 19), 0)], gradient=_prod_gradient)
max = _reduction("max", np.max, lambda dtype: dtype, _EXTREMES, guards=_not_empty, gradient=_extreme_gradient)
min = _reduction("min", np.min, lambda dtype: dtype, _EXTREMES[:3], guards=_not_empty, gradient=_extreme_gradient)
argmax = _reduction("argmax", _position(np.argmax), lambda dtype: INT64, _EXTREMES, guards=_not_empty)
argmin = _reduction("argmin", _position(np.argmin), lambda dtype: INT64, _EXTREMES[:3], guards=_not_empty)
any = _reduction("any", np.any, lambda dtype: BOOL, _TRUTHS, takes_complex=True)
all = _reduction("all", np.all, lambda dtype: BOOL, _TRUTHS, takes_complex=True)


def running(op: str, x: TensorLike, axis: int | None, dtype: DTypeLike | None) -> Tensor:
    """The node of a running sum or product. Its axis is counted from the end."""
    if dtype is not None:
        target = plain_dtype(op, dtype)
        return running(op, astype(x, target), axis, None).astype(target)
    x = plain(x)
    if axis is None and x.ndim > 1:
        raise ShapeError(f"{op}: shape {x.shape} has several axes; say which, with axis=")
    return new_tensor(
        op, [x], x.shape, sum_dtype(x.dtype), axis=as_axis(op, 0 if axis is None else axis, x.shape) - x.ndim
    )


def _cumulative_prod_gradient(g: Tensor, y: Tensor, x: Tensor, axis: int) -> Tensor:
    """Solves `total[i] = g[i] + x[i + 1] * total[i + 1]` in steps that double their reach, with no division."""
    positions, size = ops.arange(x.shape[axis]), x.shape[axis]
    total, factor = g, take_or_fill(x, positions + 1, axis)
    for step in range((upper(size) - 1).bit_length()):
        ahead = positions + (1 << step)
        total, factor = total + factor * take_or_fill(total, ahead, axis), factor * take_or_fill(factor, ahead, axis)
    return total * take_or_fill(y, positions - 1, axis, 1)


@op(
    evaluate=np.cumprod,
    gradient=_cumulative_prod_gradient,
    cases=[
        Case(floats(N, 67, low=0.5, high=1.6), axis=-1),
        Case(floats(N, 5, 19, dtype="float64", low=0.5, high=1.6), axis=0),
        Case(ints(5, 37, dtype="uint8", low=1, high=9), axis=1),
    ],
    flops=lambda node: 64 * product(node.shape),  # each product waits for the last
    takes_complex=True,
)
def cumulative_prod(x: TensorLike, /, axis: int | None = None, *, dtype: DTypeLike | None = None) -> Tensor:
    """Running products along an axis, which only a vector may leave out. For the dtype, see `sum`."""
    return running("cumulative_prod", x, axis, dtype)
