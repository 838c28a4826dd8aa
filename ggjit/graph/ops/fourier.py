"""The four discrete Fourier transforms along one axis, from which `ggjit.fft` builds the others."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Protocol

import numpy as np

from ggjit.errors import ArgumentError, DTypeError, ShapeError
from ggjit.graph.building import new_tensor
from ggjit.graph.custom import computed_as
from ggjit.graph.dims import Size, as_size, is_size, lower, maximum, positive_part, product, same, upper
from ggjit.graph.dtypes import complex_dtype, real_dtype
from ggjit.graph.op import Guard, checked, op, ops
from ggjit.graph.operands import TensorLike, as_floats
from ggjit.graph.ops.indexing import take_or_fill
from ggjit.graph.shapes import as_axis, replaced
from ggjit.graph.tensor import Tensor

OPPOSITE_NORM = {"backward": "forward", "ortho": "ortho", "forward": "backward"}
"""For each `norm`, the one that scales the transform in the other direction alike."""


class Transform(Protocol):
    def __call__(
        self, x: TensorLike, /, *, n: Size | None = None, axis: int = -1, norm: str = "backward"
    ) -> Tensor: ...


def as_norm(op: str, norm: str) -> str:
    if not isinstance(norm, str) or norm not in OPPOSITE_NORM:
        raise ArgumentError(f"{op}: norm must be 'backward', 'ortho' or 'forward', not {norm!r}")
    return norm


def _has_points(node: Tensor) -> Iterator[Guard]:
    shape, axis, n = node.inputs[0].shape, node.attrs["axis"], node.attrs["n"]
    yield Guard(shape[axis] - 1, ShapeError, f"{node.op}: shape {shape} has no elements along axis {axis}")
    yield Guard(n - 1, ShapeError, f"{node.op}: a transform needs at least 1 point, not {n}")


def _flops(node: Tensor) -> Size:
    n = node.attrs["n"]
    return product(replaced(node.shape, node.attrs["axis"], n)) * 5 * upper(n).bit_length()


def _gradient(name: str, g: Tensor, y: Tensor, x: Tensor, n: Size, axis: int, norm: str) -> Tensor:
    """The matrix of a transform is symmetric. In `irfft`, most frequencies also stand for their mirror images."""
    spectrum = (ifft if name.startswith("i") else fft)(g, n=n, axis=axis, norm=norm)
    steps = ops.arange(x.shape[axis])
    spectrum = spectrum if same(n, x.shape[axis]) else take_or_fill(spectrum, steps, axis)
    if name != "irfft":
        return spectrum
    uses = (2 * steps <= n).astype(g.dtype) + ((steps > 0) & (2 * steps < n))
    return spectrum * uses.reshape((*steps.shape, *[1] * (x.ndim - 1 - axis)))


def _transform(name: str, summary: str) -> Transform:
    def build(x: TensorLike, /, *, n: Size | None = None, axis: int = -1, norm: str = "backward") -> Tensor:
        x = as_floats(x)
        if name == "rfft" and x.dtype.kind == "complex":
            raise DTypeError(f"rfft: takes real operands, not {x.dtype}; use fft")
        x, axis, norm = x.astype(computed_as(x.dtype)), as_axis(name, axis, x.shape), as_norm(name, norm)
        if n is None:
            n = 2 * positive_part(x.shape[axis] - 1) if name == "irfft" else x.shape[axis]
        elif not is_size(n):
            raise ShapeError(f"{name}: the number of points must be a size, not {n!r}")
        n = as_size(n)
        points = n if lower(n) >= 0 else maximum(n, 0)  # a guard refuses the rest
        shape = replaced(x.shape, axis, points // 2 + 1 if name == "rfft" else points)
        dtype = real_dtype(x.dtype) if name == "irfft" else complex_dtype(x.dtype)
        return checked(new_tensor(name, [x], shape, dtype, n=n, axis=axis, norm=norm))

    build.__name__ = build.__qualname__ = name
    build.__doc__ = f"{summary}\n\n`n` is the length of the signal; the input is cut or padded with zeros to suit it."
    evaluate, gradient = getattr(np.fft, name), partial(_gradient, name)
    return op(evaluate=evaluate, gradient=gradient, flops=_flops, guards=_has_points, takes_complex=True)(build)


fft = _transform("fft", "The discrete Fourier transform along an axis.")
ifft = _transform("ifft", "The inverse of `fft`.")
rfft = _transform("rfft", "The transform of a real signal, at the `n // 2 + 1` frequencies that are not negative.")
irfft = _transform("irfft", "The inverse of `rfft`. It takes the signal's length to be even, unless `n` gives it.")
