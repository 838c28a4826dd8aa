"""Fourier transforms, as in the `fft` extension of the Array API standard."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ggjit.errors import ArgumentError, DTypeError, ShapeError
from ggjit.graph.custom import computed_as
from ggjit.graph.dims import Size, as_size, is_size, lower, same, upper
from ggjit.graph.dispatch import dispatch_functions
from ggjit.graph.dtypes import DTypeLike, complex_dtype, dtype_or_default
from ggjit.graph.operands import TensorLike, as_floats, as_tensor, plain
from ggjit.graph.ops.complexes import conj
from ggjit.graph.ops.creation import arange
from ggjit.graph.ops.fourier import OPPOSITE_NORM, as_norm, fft, ifft, irfft, rfft
from ggjit.graph.ops.indexing import concat, take
from ggjit.graph.ops.logic import where
from ggjit.graph.shapes import Axes, as_axes, as_sizes
from ggjit.graph.tensor import Tensor

__all__ = [
    "fft",
    "fftfreq",
    "fftn",
    "fftshift",
    "hfft",
    "ifft",
    "ifftn",
    "ifftshift",
    "ihfft",
    "irfft",
    "irfftn",
    "rfft",
    "rfftfreq",
    "rfftn",
]

Lengths = Sequence[Size] | None


def hfft(x: TensorLike, /, *, n: Size | None = None, axis: int = -1, norm: str = "backward") -> Tensor:
    """The transform of a signal with Hermitian symmetry, given its first half. The result is real."""
    return irfft(conj(x), n=n, axis=axis, norm=OPPOSITE_NORM[as_norm("hfft", norm)])


def ihfft(x: TensorLike, /, *, n: Size | None = None, axis: int = -1, norm: str = "backward") -> Tensor:
    """The inverse of `hfft`."""
    return conj(rfft(x, n=n, axis=axis, norm=OPPOSITE_NORM[as_norm("ihfft", norm)]))


def _passes(op: str, x: Tensor, s: Lengths, axes: Axes, norm: str, least: int = 0) -> list[dict[str, Any]]:
    """The options for the transform along each axis. Without `axes`, `s` gives the lengths of the last ones."""
    lengths = None if s is None else as_sizes(op, s)
    chosen = as_axes(op, range(-len(lengths), 0) if axes is None and lengths is not None else axes, x.shape)
    if len(chosen) < least:
        raise ShapeError(f"{op}: there is no axis to transform, for shape {x.shape}")
    if lengths is not None and len(lengths) != len(chosen):
        raise ShapeError(f"{op}: s={s!r} must give one length for each of the axes {chosen}")
    ns = [x.shape[axis] if same(n, -1) else n for n, axis in zip(lengths or (), chosen, strict=False)]
    as_norm(op, norm)
    return [{"n": ns[number] if ns else None, "axis": axis, "norm": norm} for number, axis in enumerate(chosen)]


def fftn(x: TensorLike, /, *, s: Lengths = None, axes: Axes = None, norm: str = "backward") -> Tensor:
    """`fft` along several axes, or all of them. `s` gives the `n` for each, where -1 means the axis's own length."""
    result = as_floats(x)
    for options in reversed(_passes("fftn", result, s, axes, norm)):
        result = fft(result, **options)
    return result.astype(complex_dtype(result.dtype))


def ifftn(x: TensorLike, /, *, s: Lengths = None, axes: Axes = None, norm: str = "backward") -> Tensor:
    """The inverse of `fftn`."""
    result = as_floats(x)
    for options in reversed(_passes("ifftn", result, s, axes, norm)):
        result = ifft(result, **options)
    return result.astype(complex_dtype(result.dtype))


def rfftn(x: TensorLike, /, *, s: Lengths = None, axes: Axes = None, norm: str = "backward") -> Tensor:
    """`fftn` of a real signal. Along the last of the axes, it gives only the frequencies that are not negative."""
    result = as_floats(x)
    *others, last = _passes("rfftn", result, s, axes, norm, least=1)
    result = rfft(result, **last)
    for options in reversed(others):
        result = fft(result, **options)
    return result


def irfftn(x: TensorLike, /, *, s: Lengths = None, axes: Axes = None, norm: str = "backward") -> Tensor:
    """The inverse of `rfftn`."""
    result = as_floats(x)
    *others, last = _passes("irfftn", result, s, axes, norm, least=1)
    for options in others:
        result = ifft(result, **options)
    return irfft(result, **last)


def _frequencies(op: str, n: Size, d: TensorLike, dtype: DTypeLike | None, device: Any) -> Tensor:
    if not is_size(n) or upper(n := as_size(n)) < 1 or lower(n) < 0:
        raise ShapeError(f"{op}: n must be a size, 1 or more, not {n!r}")
    target = dtype_or_default(op, dtype)
    if target.kind != "float":
        raise DTypeError(f"{op}: frequencies are real floats, not {target}")
    wide = computed_as(target)
    if (spacing := as_tensor(d, wide)).ndim or (isinstance(d, int | float) and d == 0):
        raise ArgumentError(f"{op}: d must be one number other than 0, not {d!r}")
    cycles = arange(n // 2 + 1 if op == "rfftfreq" else n)
    if op == "fftfreq":
        cycles = where(cycles < (n + 1) // 2, cycles, cycles - n)
    return (cycles.astype(wide) * (1 / (spacing * n))).astype(target)


def fftfreq(n: Size, /, *, d: TensorLike = 1.0, dtype: DTypeLike | None = None, device: Any = None) -> Tensor:
    """The frequency of each element of `fft`'s result, for `n` samples that are `d` apart."""
    return _frequencies("fftfreq", n, d, dtype, device)


def rfftfreq(n: Size, /, *, d: TensorLike = 1.0, dtype: DTypeLike | None = None, device: Any = None) -> Tensor:
    """The frequency of each element of `rfft`'s result, for `n` samples that are `d` apart."""
    return _frequencies("rfftfreq", n, d, dtype, device)


def _halves_swapped(op: str, x: Tensor, axes: Axes, extra: int) -> Tensor:
    """Along each axis, the first `(size + extra) // 2` elements move to the end."""
    for axis in as_axes(op, axes, x.shape):
        size = x.shape[axis]
        before, middle = (slice(None),) * axis, (size + extra) // 2
        if isinstance(size, int):
            x = concat([x[*before, middle:], x[*before, :middle]], axis)
        else:
            x = take(x, arange(size) + (middle - size), axis)
    return x


def fftshift(x: TensorLike, /, *, axes: Axes = None) -> Tensor:
    """Moves frequency zero to the middle of some axes, or of all of them."""
    return _halves_swapped("fftshift", plain(x), axes, 1)


def ifftshift(x: TensorLike, /, *, axes: Axes = None) -> Tensor:
    """The inverse of `fftshift`."""
    return _halves_swapped("ifftshift", plain(x), axes, 0)


dispatch_functions(globals(), __all__)
