"""Large matrix products, by NumPy's BLAS."""

from __future__ import annotations

import numpy as np

from ggjit.backends.blas.library import on_one_thread, threaded_libraries
from ggjit.graph.dtypes import Array
from ggjit.threads import for_each

_BAND = 256
"""Rows of the result for one thread at a time. It is fixed, so that the thread count changes no result."""
_LONGEST_SUM, _LONGEST_PLAIN_SUM = 16_384, 512
"""Terms that one call may add in float32. BLAS sums a large product in blocks, but a thin or small one term by term."""
_SMALL = 2048  # results; OpenBLAS has kernels without blocks for up to a million multiplications


def _with_a_dense_axis(x: Array) -> Array:
    """BLAS takes no other, and NumPy would fall back to a plain loop."""
    strides = x.strides[-2:]
    return x if x.itemsize in strides and min(strides) > 0 else np.ascontiguousarray(x)


def _multiply(a: Array, b: Array, out: Array) -> None:
    """Computes `a @ b`. A long float32 sum is made in pieces, which are added in float64."""
    (rows, columns), inner = out.shape[-2:], a.shape[-1]
    piece = _LONGEST_PLAIN_SUM if min(rows, columns) == 1 or rows * columns < _SMALL else _LONGEST_SUM
    if inner <= piece or out.dtype in (np.float64, np.complex128):
        np.matmul(a, b, out=out)
        return
    total = np.zeros(out.shape, np.promote_types(out.dtype, np.float64))
    for start in range(0, inner, piece):
        total += np.matmul(a[..., start : start + piece], b[..., start : start + piece, :], out=out)
    out[...] = total


def multiply(a: Array, b: Array, out: Array, threads: int) -> None:
    """Computes `a @ b`.

    OpenBLAS's and MKL's own threads spin for a long while after a call, on the cores that the cpu device needs next.
    So they are held to one, and bands of the result go to threads that end with the product.
    """
    if a.ndim == 1:
        a, out = a[None], out[None]
    a, b = _with_a_dense_axis(a), _with_a_dense_axis(b)
    if out.shape[-1] > out.shape[-2]:  # cut the longer side
        a, b, out = b.mT, a.mT, out.mT

    def multiply_band(band: slice) -> None:
        with np.errstate(all="ignore"):
            _multiply(a[..., band, :], b, out[..., band, :])

    if not len(threaded_libraries()):  # Accelerate, whose threads are the system's
        return multiply_band(slice(None))
    bands = [slice(start, start + _BAND) for start in range(0, out.shape[-2], _BAND)]
    with on_one_thread():
        for_each(bands, multiply_band, threads)
