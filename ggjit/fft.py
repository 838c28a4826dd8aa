"""Fourier transforms, as in the `fft` extension of the Array API standard."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from ggjit.errors import ArgumentError, DTypeError, ShapeError
from ggjit.graph.custom import computed_as
from ggjit.graph.dims import Size, as_size, is_size, lower, same, upper
from ggjit.graph.dispatch import dispatch_functions
from ggjit.graph.dtypes import DTypeLike, dtype_or_default
from ggjit.graph.operands import TensorLike, as_floats, as_tensor, plain
from ggjit.graph.ops.arranging import roll
from ggjit.graph.ops.complexes import conj
from ggjit.graph.ops.creation import arange, placed
from ggjit.graph.ops.fourier import OPPOSITE_NORM, Transform, as_norm, fft, ifft, irfft, rfft
from ggjit.graph.ops.logic import where
from ggjit.graph.scopes import Pin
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


def _passes(op: str, x: Tensor, s: Lengths, axes: Axes, norm: str) -> list[dict[str, Any]]:
    """The options for the transform along each axis. Without `axes`, `s` gives the lengths of the last ones."""
    lengths = None if s is None else as_sizes(op, s)
    chosen = as_axes(op, range(-len(lengths), 0) if axes is None and lengths is not None else axes, x.shape)
    if not chosen:
        raise ShapeError(f"{op}: there is no axis to transform, for shape {x.shape}")
    if lengths is not None and len(lengths) != len(chosen):
        raise ShapeError(f"{op}: s={s!r} must give one length for each of the axes {chosen}")
    ns = [x.shape[axis] if same(n, -1) else n for n, axis in zip(lengths or (), chosen, strict=False)]
    as_norm(op, norm)
    return [{"n": ns[number] if ns else None, "axis": axis, "norm": norm} for number, axis in enumerate(chosen)]


def _in_turn(transform: Transform, x: Tensor, passes: Iterable[dict[str, Any]]) -> Tensor:
    for options in passes:
        x = transform(x, **options)
    return x


def fftn(x: TensorLike, /, *, s: Lengths = None, axes: Axes = None, norm: str = "backward") -> Tensor:
    """`fft` along several axes, or all of them. `s` gives the `n` for each, where -1 means the axis's own length."""
    x = as_floats(x)
    return _in_turn(fft, x, reversed(_passes("fftn", x, s, axes, norm)))


def ifftn(x: TensorLike, /, *, s: Lengths = None, axes: Axes = None, norm: str = "backward") -> Tensor:
    """The inverse of `fftn`."""
    x = as_floats(x)
    return _in_turn(ifft, x, reversed(_passes("ifftn", x, s, axes, norm)))


def rfftn(x: TensorLike, /, *, s: Lengths = None, axes: Axes = None, norm: str = "backward") -> Tensor:
    """`fftn` of a real signal. Along the last of the axes, it gives only the frequencies that are not negative."""
    x = as_floats(x)
    *others, last = _passes("rfftn", x, s, axes, norm)
    return _in_turn(fft, rfft(x, **last), reversed(others))


def irfftn(x: TensorLike, /, *, s: Lengths = None, axes: Axes = None, norm: str = "backward") -> Tensor:
    """The inverse of `rfftn`."""
    x = as_floats(x)
    *others, last = _passes("irfftn", x, s, axes, norm)
    return irfft(_in_turn(ifft, x, others), **last)


def _frequencies(op: str, n: Size, d: TensorLike, dtype: DTypeLike | None, device: Pin) -> Tensor:
    if not is_size(n) or upper(n := as_size(n)) < 1 or lower(n) < 0:
        raise ShapeError(f"{op}: n must be a size, 1 or more, not {n!r}")
    target = dtype_or_default(op, dtype)
    if target.kind != "float":
        raise DTypeError(f"{op}: frequencies are real floats, not {target}")
    wide = computed_as(target)
    if (spacing := as_tensor(d, wide)).ndim or (isinstance(d, int | float) and d == 0):
        raise ArgumentError(f"{op}: d must be one number other than 0, not {d!r}")
    with placed(device):
        cycles = arange(n // 2 + 1 if op == "rfftfreq" else n)
        if op == "fftfreq":
            cycles = where(cycles < (n + 1) // 2, cycles, cycles - n)
        return (cycles.astype(wide) * (1 / (spacing * n))).astype(target)


def fftfreq(n: Size, /, *, d: TensorLike = 1.0, dtype: DTypeLike | None = None, device: Pin = None) -> Tensor:
    """The frequency of each element of `fft`'s result, for `n` samples that are `d` apart."""
    return _frequencies("fftfreq", n, d, dtype, device)


def rfftfreq(n: Size, /, *, d: TensorLike = 1.0, dtype: DTypeLike | None = None, device: Pin = None) -> Tensor:
    """The frequency of each element of `rfft`'s result, for `n` samples that are `d` apart."""
    return _frequencies("rfftfreq", n, d, dtype, device)


def _shifted(op: str, x: Tensor, axes: Axes, sign: int) -> Tensor:
    chosen = as_axes(op, axes, x.shape)
    return roll(x, [sign * (x.shape[axis] // 2) for axis in chosen], axis=chosen)


def fftshift(x: TensorLike, /, *, axes: Axes = None) -> Tensor:
    """Moves frequency zero to the middle of some axes, or of all of them."""
    return _shifted("fftshift", plain(x), axes, 1)


def ifftshift(x: TensorLike, /, *, axes: Axes = None) -> Tensor:
    """The inverse of `fftshift`."""
    return _shifted("ifftshift", plain(x), axes, -1)


dispatch_functions(globals(), __all__)
