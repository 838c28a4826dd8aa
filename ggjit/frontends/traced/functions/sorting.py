"""NumPy's functions that sort and search, and those on sets."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from ggjit.errors import ArgumentError
from ggjit.frontends.traced.array import TracedArray
from ggjit.frontends.traced.conversion import cast, traced
from ggjit.frontends.traced.functions.registry import Traceable, along, implements
from ggjit.frontends.traced.trace import require_default
from ggjit.graph.ops import searching, sorting
from ggjit.graph.ops.sets import Distinct

_FEW = 16  # a value is compared with each of this many, which fuses with the work round it, unlike a search


@implements(np.sort)
def sort(a: Traceable, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    a, axis = along(a, axis)
    return TracedArray.of(sorting.sort(a.tensor, axis=axis, stable=bool(stable) or kind in ("stable", "mergesort")))


@implements(np.argsort)
def argsort(a: Traceable, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    a, axis = along(a, axis)
    return TracedArray.of(sorting.argsort(a.tensor, axis=axis, stable=bool(stable) or kind in ("stable", "mergesort")))


def _partition(order: Any) -> Any:
    """A sorted row is partitioned at every place."""

    def partition(a: Traceable, kth: Any, axis: Any = -1, kind: Any = None) -> Any:
        a, axis = along(a, axis)
        if not all(-a.shape[axis] <= operator.index(each) < a.shape[axis] for each in np.ravel(kth)):
            raise ArgumentError(f"kth({kth}) out of bounds ({a.shape[axis]})")
        return order(a, axis)

    return partition


implements(np.partition)(_partition(sort))
implements(np.argpartition)(_partition(argsort))


@implements(np.lexsort, arrays=0)
def lexsort(keys: Any, axis: int = -1) -> Any:
    first, *others = map(traced, keys)
    order = argsort(first, axis, stable=True)
    for key in others:
        order = np.take_along_axis(order, argsort(np.take_along_axis(key, order, axis), axis, stable=True), axis)
    return order


@implements(np.searchsorted, arrays=2)
def searchsorted(a: Traceable, v: Traceable, side: Any = "left", sorter: Any = None) -> Any:
    dtype, a = np.result_type(a.dtype, v.dtype), a if sorter is None else a[sorter]
    return TracedArray.result(searching.searchsorted(cast(a.tensor, dtype), cast(v.tensor, dtype), side=side))


@implements(np.digitize, arrays=2)
def digitize(x: Traceable, bins: Traceable, right: bool = False) -> Any:
    """The bins ascend or descend. One search serves both."""
    descends = bins[0] > bins[-1]
    found = searchsorted(np.where(descends, bins[::-1], bins), x, "left" if right else "right")
    return np.where(descends, bins.size - found, found)[()]


@implements(np.isin, arrays=2)
def isin(
    element: Traceable, test_elements: Traceable, assume_unique: bool = False, invert: bool = False, *, kind: Any = None
) -> Any:
    tests = test_elements.ravel()
    if type(tests.size) is int and tests.size <= _FEW:
        found = functools.reduce(operator.or_, (element == each for each in tests), np.zeros_like(element, bool))
    else:
        tests = sort(tests)
        found = np.take(tests, searchsorted(tests, element), mode="clip") == element
    return np.asarray(found ^ bool(invert), like=found)


@implements(np.unique)
def unique(
    ar: Traceable,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: Any = None,
    *,
    equal_nan: bool = True,
) -> Any:
    require_default("numpy.unique", "axis", axis, None)
    distinct = Distinct("unique", ar.tensor, equal_nan, with_indices=return_index or return_inverse)
    wanted = {"values": True, "indices": return_index, "inverse_indices": return_inverse, "counts": return_counts}
    results = tuple(TracedArray.of(getattr(distinct, name)) for name, is_wanted in wanted.items() if is_wanted)
    return results if len(results) > 1 else results[0]


def _named_results(function: Any) -> Any:
    kind = type(function([0]))

    def results(x: Traceable) -> Any:
        distinct = Distinct(function.__name__, x.tensor, with_indices="inverse_indices" in kind._fields)
        return kind(*(TracedArray.of(getattr(distinct, name)) for name in kind._fields))

    return results


for _function in (np.unique_all, np.unique_counts, np.unique_inverse):
    implements(_function)(_named_results(_function))
implements(np.unique_values)(lambda x: unique(x, equal_nan=False))
implements(np.union1d, arrays=2)(lambda ar1, ar2: unique(np.concatenate([ar1, ar2], None)))
implements(np.intersect1d, arrays=2)(lambda a, b: (own := unique(a.astype(np.result_type(a, b))))[isin(own, b)])
implements(np.setdiff1d, arrays=2)(lambda a, b: (own := unique(a))[isin(own, b, invert=True)])
