"""The routines that compute a node one row or one matrix at a time: LAPACK's, pocketfft's and NumPy's sorts."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ggjit.backends.blas import sorting
from ggjit.graph.dims import Sizes, evaluate, resolve
from ggjit.graph.dtypes import Array
from ggjit.graph.op import OPS
from ggjit.graph.ops.factorizations import FACTORIZATIONS
from ggjit.graph.ops.fourier import OPPOSITE_NORM
from ggjit.graph.shapes import MAX_ELEMENTS
from ggjit.graph.tensor import Tensor


class Routine(NamedTuple):
    name: str
    library: str
    axes: int
    """The last axes of an input that make one item: 1 for a row, and 2 for a matrix. The rest are the batch."""
    fill: Callable[..., None]
    """`fill(inputs, outputs, **attributes)` computes some items."""
    seconds: Callable[[Tensor, Sizes], float]
    """Roughly what a node takes on one core."""
    shared: range = range(MAX_ELEMENTS)
    """The numbers of elements in an item for which it pays to compute several items at once."""


def _factorize(op: str, inputs: Sequence[Array], outputs: Sequence[Array], **attrs: Any) -> None:
    evaluate = OPS[op].evaluate
    assert evaluate is not None
    results = evaluate(*inputs, **attrs)
    for out, values in zip(outputs, results if len(outputs) > 1 else [results], strict=True):
        out[...] = values


def _factorization_seconds(node: Tensor, sizes: Sizes) -> float:
    """Small matrices run far below LAPACK's peak rate, so their elements count too."""
    elements = sum(math.prod(resolve(x.shape, sizes)) for x in (*node.inputs, *node.results))
    return float(elements * 20e-9 + evaluate(node.flops, sizes) / 30e9)


def _transform(op: str, inputs: Sequence[Array], outputs: Sequence[Array], n: int, norm: str) -> None:
    (x,), (out,) = inputs, outputs
    if op in ("fft", "ifft") and x.dtype.kind == "f":  # half of a real signal's spectrum mirrors the other half
        first, second = out[..., : n // 2 + 1], out[..., : n // 2 : -1]
        _transform("rfft", inputs, [first], n, norm if op == "fft" else OPPOSITE_NORM[norm])
        np.conjugate(first[..., 1 : (n + 1) // 2], out=second)
        if op == "ifft":
            np.conjugate(out, out=out)
    elif out.real.dtype == np.float32 and norm == ("forward" if op.startswith("i") else "backward"):
        # Unless it has to scale them, NumPy converts float32 values to float64 and back, which takes 4 times as long.
        getattr(np.fft, op)(x, n, norm=OPPOSITE_NORM[norm], out=out)
        parts = out[..., None].view(np.float32)  # a complex product would turn an infinite part into NaN
        parts *= n
    else:
        getattr(np.fft, op)(x, n, norm=norm, out=out)


def _transform_seconds(node: Tensor, sizes: Sizes) -> float:
    return float(evaluate(node.flops, sizes) / 8e9)


def _sorting_seconds(per_element: float, node: Tensor, sizes: Sizes) -> float:
    *batch, size = resolve(node.inputs[0].shape, sizes)
    return float(math.prod(batch) * (150e-9 + per_element * size))


_MIDDLING = range(10 * 10, 64 * 64 + 1)
"""OpenBLAS has its own threads for larger matrices. For smaller ones, threads queue for its allocator: two took 1.6
times as long as one to invert 3 × 3 matrices."""

ROUTINES = {
    **{
        op: Routine("lapack", "NumPy's LAPACK", 2, partial(_factorize, op), _factorization_seconds, _MIDDLING)
        for op in FACTORIZATIONS
    },
    **{
        op: Routine("pocketfft", "NumPy's FFT", 1, partial(_transform, op), _transform_seconds)
        for op in ("fft", "ifft", "rfft", "irfft")
    },
    "sort": Routine("sort", "NumPy's sort", 1, sorting.sort, partial(_sorting_seconds, 6e-9)),
    "argsort": Routine("sort", "NumPy's sort", 1, sorting.argsort, partial(_sorting_seconds, 15e-9)),
    "top_k": Routine("sort", "NumPy's sort", 1, sorting.top_k, partial(_sorting_seconds, 18e-9)),
}
