"""Pooling: the largest or the mean of each window of an image."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import reduce
from math import inf, nan
from typing import Any

import numpy as np

from ggjit.errors import ArgumentError, as_flag
from ggjit.graph.building import new_tensor
from ggjit.graph.cases import Case, N, floats
from ggjit.graph.dims import Size, product
from ggjit.graph.dtypes import FLOAT32, Array, promote
from ggjit.graph.op import checked, op
from ggjit.graph.operands import TensorLike
from ggjit.graph.ops import arithmetic, reductions
from ggjit.graph.ops.convolution import as_images, batched_like
from ggjit.graph.ops.creation import ones
from ggjit.graph.ops.indexing import concat
from ggjit.graph.ops.padding import pad
from ggjit.graph.tensor import Tensor
from ggjit.graph.windows import (
    Padding,
    PerAxis,
    Slide,
    margins,
    output_sizes,
    per_axis,
    slides,
    tap_arrays,
    tap_views,
    window_attrs,
    window_guards,
)

_MOST_BINS = 4096  # of an adaptive pool, where each may be a node of its own


def _pool(
    name: str, x: TensorLike, kernel_size: PerAxis, stride: PerAxis | None, *window: Any, **flags: bool
) -> Tensor:
    images, taps = as_images(name, x), per_axis(name, "kernel_size", kernel_size, 2)
    attrs = window_attrs(name, taps, taps if stride is None else stride, *window)
    attrs |= {flag: as_flag(name, flag, value) for flag, value in flags.items()}
    shape = *images.shape[:2], *output_sizes(images.shape[2:], slides(taps, attrs), attrs["ceil_mode"])
    return batched_like(checked(new_tensor(name, [images], shape, images.dtype, kernel_size=taps, **attrs)), x)


def _flops(node: Tensor) -> Size:
    return product((*node.shape, *node.attrs["kernel_size"]))


def tap_tensors(x: Tensor, window: Sequence[Slide], fill: float = 0, ceil_mode: bool = False) -> list[Tensor]:
    """For each tap of a window, the elements that it reads."""
    sizes = x.shape[-len(window) :]
    outputs = output_sizes(sizes, window, ceil_mode)
    return tap_views(pad(x, margins(sizes, window, outputs), value=fill), window, outputs)


def _max_pool(x: Array, kernel_size: tuple[int, ...], ceil_mode: bool, **window: Any) -> Any:
    return reduce(np.maximum, tap_arrays(x, slides(kernel_size, window), -inf, ceil_mode))


def _decompose_max_pool(x: Tensor, kernel_size: tuple[int, ...], ceil_mode: bool, **window: Any) -> Tensor:
    return reduce(arithmetic.maximum, tap_tensors(x, slides(kernel_size, window), -inf, ceil_mode))


@op(
    evaluate=_max_pool,
    decompose=_decompose_max_pool,
    guards=window_guards,
    flops=_flops,
    cases=[
        Case(floats(N, 19, 7, 9, special=(nan, -inf)), 3, 2, 1),
        Case(floats(2, 9, N + 5, dtype="float16"), (2, 3), padding=[(0, 1), 1], dilation=2, ceil_mode=True),
    ],
)
def max_pool2d(
    x: TensorLike,
    /,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
) -> Tensor:
    """The largest value in each window. The stride is the window's size unless given, and padding is −inf.

    With `ceil_mode`, a last window may hang over the end.
    """
    return _pool("max_pool2d", x, kernel_size, stride, padding, dilation, ceil_mode=ceil_mode)


def _avg_pool(x: Array, kernel_size: tuple[int, ...], ceil_mode: bool, count_include_pad: bool, **attrs: Any) -> Any:
    window = slides(kernel_size, attrs)
    total = sum(tap_arrays(x, window, 0, ceil_mode))
    counts = []
    for size, outputs, slide in zip(x.shape[2:], np.shape(total)[2:], window, strict=True):
        sources = slide.source(np.arange(outputs)[:, None], np.arange(slide.taps))
        start, stop = (-slide.before, size + slide.after) if count_include_pad else (0, size)
        counts.append(((start <= sources) & (sources < stop)).sum(-1))
    return total / np.outer(*counts)


def _decompose_avg_pool(
    x: Tensor, kernel_size: tuple[int, ...], ceil_mode: bool, count_include_pad: bool, **attrs: Any
) -> Tensor:
    window = slides(kernel_size, attrs)
    outputs = output_sizes(x.shape[2:], window, ceil_mode)
    total = reduce(operator.add, tap_tensors(x.astype(promote(x.dtype, FLOAT32)), window, 0, ceil_mode))
    counted = pad(ones(x.shape[2:]), attrs["padding"], value=int(count_include_pad))
    counted = pad(counted, [(0, slide.stride) for slide in window])
    mean: Tensor = total / reduce(operator.add, tap_views(counted, window, outputs))
    return mean


@op(
    evaluate=_avg_pool,
    decompose=_decompose_avg_pool,
    guards=window_guards,
    flops=_flops,
    cases=[
        Case(floats(N, 19, 8, 9, special=(nan,)), 3, 2, 1, ceil_mode=True),
        Case(floats(2, 9, N + 5), (2, 3), 1, [(0, 1), 1], count_include_pad=False, dilation=2),
    ],
)
def avg_pool2d(
    x: TensorLike,
    /,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    *,
    dilation: PerAxis = 1,
) -> Tensor:
    """The mean of each window. The padding's zeros count in it if `count_include_pad`; an overhang never does."""
    flags = {"ceil_mode": ceil_mode, "count_include_pad": count_include_pad}
    return _pool("avg_pool2d", x, kernel_size, stride, padding, dilation, **flags)


def _adaptive(name: str, fold: reductions.Reduction, x: TensorLike, output_size: PerAxis) -> Tensor:
    pooled, counts = as_images(name, x), per_axis(name, "output_size", output_size, 2)
    if max(counts) > _MOST_BINS:
        raise ArgumentError(f"{name}: output_size={output_size!r} must be at most {_MOST_BINS:,} along each axis")
    if counts == (1, 1):
        return batched_like(fold(pooled, (2, 3), keepdims=True), x)
    for axis, count in zip((2, 3), counts, strict=True):
        size = pooled.shape[axis]
        if isinstance(size, int) and size and size % count == 0:
            shape = *pooled.shape[:axis], count, size // count, *pooled.shape[axis + 1 :]
            pooled = fold(pooled.reshape(shape), axis + 1)
            continue
        bins = (slice(part * size // count, ((part + 1) * size + count - 1) // count) for part in range(count))
        pooled = concat([fold(pooled[(*[slice(None)] * axis, each)], axis, keepdims=True) for each in bins], axis)
    return batched_like(pooled, x)


def adaptive_avg_pool2d(x: TensorLike, /, output_size: PerAxis) -> Tensor:
    """The means of a grid of bins that covers the image. An `output_size` of 1 is global pooling."""
    return _adaptive("adaptive_avg_pool2d", reductions.mean, x, output_size)


def adaptive_max_pool2d(x: TensorLike, /, output_size: PerAxis) -> Tensor:
    """The largest values of a grid of bins that covers the image. An `output_size` of 1 is global pooling."""
    return _adaptive("adaptive_max_pool2d", reductions.max, x, output_size)
