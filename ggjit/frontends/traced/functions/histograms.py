"""NumPy's functions that count values into bins."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from ggjit.errors import ArgumentError, DTypeError, ShapeError
from ggjit.frontends.traced.conversion import operand, promoted, traced
from ggjit.frontends.traced.functions.gathering import checked
from ggjit.frontends.traced.functions.registry import Traceable, implements
from ggjit.frontends.traced.protocols import unsupported
from ggjit.graph.counts import counted
from ggjit.graph.dims import same, upper

_MOST_BINS = 1 << 20  # for a `bincount` with no `minlength`, unless it has more values than this


def _totals(index: Any, weights: Any, length: Any) -> Any:
    if weights is not None and not same(weights.shape, index.shape):
        raise ShapeError(f"weights of shape {weights.shape} do not match values of shape {index.shape}")
    totals = np.zeros_like(index, np.intp if weights is None else np.result_type(weights.dtype, float), shape=(length,))
    np.add.at(totals, index, 1 if weights is None else weights)
    return totals


@implements(np.bincount)
def bincount(x: Traceable, weights: Any = None, minlength: int = 0) -> Any:
    """A plan needs a bound on the length. `minlength` is taken for the length itself, which keeps it fixed."""
    if x.ndim != 1 or x.dtype.kind not in "biu":
        raise DTypeError(f"bincount: expected a vector of integers, not {x.dtype} values of shape {x.shape}")
    index, length = x.astype(np.intp), operator.index(minlength)
    most = length or max(_MOST_BINS if x.itemsize > 2 else 1 << 8 * x.itemsize, upper(x.size))

    def too_long(length: int) -> Exception:
        return ShapeError(
            f"bincount: the result has {length:,} bins, and the limit is {most:,}; give that as minlength"
        )

    if not length and upper(x.size):
        length = counted("bincount", (np.concatenate([index, [-1]]).max() + 1).tensor, most, too_long)  # type: ignore[assignment]
    index = np.where(index < 0, most, index) if x.dtype.kind == "i" else index
    return _totals(index, None if weights is None else traced(weights, float), length)


def _edges(a: Traceable, bins: Any, limits: Any) -> Any:
    if isinstance(bins, str):
        raise unsupported(f"a histogram with bins={bins!r}")
    if np.ndim(bins):
        return checked(edges := traced(bins), (edges[:-1] <= edges[1:]).all())
    if operator.index(bins) < 1:
        raise ArgumentError("histogram: the number of bins must be positive")
    first, last = map(operand, limits if limits is not None else (a.min(), a.max()) if upper(a.size) else (0, 1))
    dtype = promoted(first, last, a)
    margin = (first == last) * 0.5
    margin = margin.astype(promoted(first, last, 0.5)) if hasattr(margin, "astype") else margin
    edges = traced(np.linspace(first - margin, last + margin, bins + 1, dtype=dtype if dtype.kind == "f" else float))
    return checked(edges, np.isfinite(edges).all() & (edges[0] < edges[-1]))


def _bin_of(a: Traceable, edges: Any, are_even: bool) -> Any:
    """The last bin includes its right edge. A value in no bin gets the number of bins."""
    count = edges.size - 1
    if are_even:  # the estimate is off by at most one
        a = a.astype(edges.dtype)
        index = np.clip(((a - edges[0]) * (count / (edges[-1] - edges[0]))).astype(np.int32), 0, count - 1)
        index = index - (a < edges[:-1][index]) + (a >= edges[1:][index])
    else:
        index = np.searchsorted(edges, a, "right") - 1
    return np.where((a >= edges[0]) & (a <= edges[-1]), np.minimum(index, count - 1), count)


@implements(np.histogram)
def histogram(a: Traceable, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None) -> Any:
    a = a.astype(np.uint8) if a.dtype.kind == "b" else a
    weights = None if weights is None else traced(weights)
    edges = _edges(a, bins, range)
    totals = _totals(_bin_of(a, edges, not np.ndim(bins)), weights, edges.size)[:-1]
    totals = totals if weights is None else totals.astype(weights.dtype)
    return totals / np.diff(edges).astype(float) / totals.sum() if density else totals, edges


implements(np.histogram_bin_edges)(lambda a, bins=10, range=None: _edges(a, bins, range))


@implements(np.histogram2d, arrays=2)
def histogram2d(
    x: Traceable, y: Traceable, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    dtype = np.result_type(x.dtype, y.dtype)
    bins = bins if hasattr(bins, "__len__") and len(bins) == 2 else (bins, bins)
    edges, indices = [], []
    for values, each, limits in zip((x, y), bins, (None, None) if range is None else range, strict=True):
        values = values.astype(dtype if limits is None else np.result_type(dtype, float))
        edges.append(_edges(values, each, limits))
        indices.append(_bin_of(values, edges[-1], not np.ndim(each)))
    rows, columns = edges[0].size, edges[1].size
    totals = _totals(
        indices[0].astype(np.intp) * columns + indices[1], None if weights is None else traced(weights), rows * columns
    )
    totals = totals.reshape(rows, columns)[:-1, :-1].astype(float)
    return totals / np.diff(edges[0])[:, None] / np.diff(edges[1]) / totals.sum() if density else totals, *edges
