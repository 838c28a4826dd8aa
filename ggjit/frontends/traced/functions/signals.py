"""NumPy's functions of sampled signals: differences, integrals, interpolation, convolution and Fourier transforms."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ggjit import fft
from ggjit.errors import ArgumentError, ShapeError
from ggjit.frontends.traced.array import TracedArray
from ggjit.frontends.traced.conversion import traced
from ggjit.frontends.traced.functions.registry import Traceable, at, axes_of, axis_of, implements
from ggjit.frontends.traced.functions.views import as_shape
from ggjit.frontends.traced.trace import require_default

_FEW_TAPS = 64  # up to here a filter is a sum of shifted arrays, which fuses with the work round it


def _neighbours(a: Traceable, axis: int, gap: int = 1) -> tuple[Any, Any]:
    return a[at(axis, slice(gap, None))], a[at(axis, slice(None, -gap))]


@implements(np.diff)
def diff(a: Traceable, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    if n < 0:
        raise ArgumentError(f"diff: the order must not be negative, but it is {n}")
    axis = axis_of(a, axis)
    if n and not (prepend is None and append is None):
        one_row = (*a.shape[:axis], 1, *a.shape[axis + 1 :])
        parts = [traced(x) for x in (prepend, a, append) if x is not None]
        a = np.concatenate([x if x.ndim else np.broadcast_to(x, one_row) for x in parts], axis)
    for _ in range(n):
        a = (np.not_equal if a.dtype.kind == "b" else np.subtract)(*_neighbours(a, axis))
    return a


@implements(np.gradient)
def gradient(f: Traceable, *varargs: Any, axis: Any = None, edge_order: int = 1) -> Any:
    require_default("numpy.gradient", "edge_order", edge_order, 1)
    axes, f = axes_of(f, axis), f if f.dtype.kind in "fc" else f.astype(float)
    spacings = varargs if len(varargs) > 1 else (varargs or (1.0,)) * len(axes)
    slopes = tuple(_slope(f, each, spacing).astype(f.dtype) for each, spacing in zip(axes, spacings, strict=True))
    return slopes if len(slopes) > 1 else slopes[0]


def _slope(f: Traceable, axis: int, spacing: Any) -> Any:
    if f.shape[axis] < 2:
        raise ShapeError(f"gradient: axis {axis} of shape {f.shape} has fewer than two elements")
    if np.ndim(spacing):
        spacing = np.diff(traced(spacing) * 1.0)[(..., *[None] * (f.ndim - 1 - axis))]
    sides = diff(f, axis=axis) / spacing
    if np.ndim(spacing):
        (after, before), (right, left) = _neighbours(spacing, 0), _neighbours(sides, axis)
        middle = (left * after + right * before) / (before + after)
    else:
        middle = np.subtract(*_neighbours(f, axis, 2)) / (2.0 * spacing)
    return np.concatenate([sides[at(axis, slice(1))], middle, sides[at(axis, slice(-1, None))]], axis)


@implements(np.unwrap)
def unwrap(p: Traceable, *, axis: int = -1, period: float = 2 * np.pi) -> Any:
    if p.dtype.kind != "f":
        require_default("numpy.unwrap", "type(period)", type(period), float)
    steps, half = diff(p, axis=axis), period / 2
    wrapped = (steps + half) % period - half
    jumps = np.where(abs(steps) < half, 0, np.where((wrapped == -half) & (steps > 0), half, wrapped) - steps)
    return p + np.cumulative_sum(jumps, axis=axis, include_initial=True)


implements(np.ediff1d)(lambda ary: np.subtract(*_neighbours(ary.ravel(), 0)))


@implements(np.trapezoid)
def trapezoid(y: Traceable, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    axis = axis_of(y, axis)
    if x is not None:
        x = traced(x)
        dx = diff(x)[(..., *[None] * (y.ndim - 1 - axis))] if x.ndim == 1 else diff(x, axis=axis)
    return (dx * np.add(*_neighbours(y, axis)) / 2.0).sum(axis)


@implements(np.interp, arrays=3)
def interp(x: Traceable, xp: Traceable, fp: Traceable, left: Any = None, right: Any = None) -> Any:
    if xp.ndim != 1 or xp.shape != fp.shape or not xp.size:
        raise ShapeError(f"interp: xp and fp must be vectors of one length, not of shapes {xp.shape} and {fp.shape}")
    x, xp, fp = x.astype(float), xp.astype(float), fp.astype(complex if fp.dtype.kind == "c" else float)
    slopes = np.append(diff(fp) / diff(xp), np.nan)
    index = np.maximum(np.searchsorted(xp, x, "right") - 1, 0)
    start, value = np.take(xp, index), np.take(fp, index)
    inside = np.where(x == start, value, np.take(slopes, index) * (x - start) + value)
    inside = np.where(x > xp[-1], fp[-1] if right is None else right, inside)
    return np.where(x < xp[0], fp[0] if left is None else left, inside)[()]


@implements(np.convolve, arrays=2)
def convolve(a: Traceable, v: Traceable, mode: str = "full") -> Any:
    require_default("numpy.convolve", "mode", mode, "full", "same", "valid")
    a, v = np.atleast_1d(a, v)
    if a.ndim > 1 or v.ndim > 1 or not a.size or not v.size:
        raise ShapeError(f"convolve: expected two vectors that are not empty, not shapes {a.shape} and {v.shape}")
    a, v = (v, a) if v.size > a.size else (a, v)
    widths = {"full": (v.size - 1,) * 2, "same": (v.size // 2, (v.size - 1) // 2), "valid": (0, 0)}[mode]
    windows, taps = sliding_window_view(np.pad(a, widths), v.size), v[::-1]
    if v.size <= _FEW_TAPS:
        return functools.reduce(operator.add, (windows[:, tap] * taps[tap] for tap in range(v.size)))
    return (products := windows * taps).sum(1, products.dtype)


@implements(np.correlate, arrays=2)
def correlate(a: Traceable, v: Traceable, mode: str = "valid") -> Any:
    v = v.conj() if v.dtype.kind == "c" else v
    return convolve(v, a[::-1], mode)[::-1] if v.size > a.size else convolve(a, v[::-1], mode)


def _signal(a: Traceable) -> Any:
    """NumPy transforms integers in double precision, and half floats in single."""
    return a.astype(np.result_type(a.dtype, "float32") if a.dtype.kind in "fc" else float, copy=False).tensor


def _along_one_axis(transform: Any) -> Any:
    return lambda a, n=None, axis=-1, norm=None: TracedArray.of(
        transform(_signal(a), n=n if n is None else as_shape(n)[0], axis=axis_of(a, axis), norm=norm or "backward")
    )


def _along_several_axes(transform: Any, usual_axes: Any) -> Any:
    return lambda a, s=None, axes=usual_axes, norm=None: TracedArray.of(
        transform(_signal(a), s=s if s is None else as_shape(s), axes=axes, norm=norm or "backward")
    )


for _name in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft"):
    implements(getattr(np.fft, _name))(_along_one_axis(getattr(fft, _name)))
for _name in ("fft", "ifft", "rfft", "irfft"):
    implements(getattr(np.fft, f"{_name}n"))(_along_several_axes(getattr(fft, f"{_name}n"), None))
    implements(getattr(np.fft, f"{_name}2"))(_along_several_axes(getattr(fft, f"{_name}n"), (-2, -1)))
implements(np.fft.fftshift)(lambda x, axes=None: TracedArray.of(fft.fftshift(x.tensor, axes=axes)))
implements(np.fft.ifftshift)(lambda x, axes=None: TracedArray.of(fft.ifftshift(x.tensor, axes=axes)))
