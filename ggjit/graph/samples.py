"""Picks the few values of a Dim at which a size can be largest or smallest, however large the Dim's bound.

A size such as `T - T // 4 * 4` is linear in T on each residue class of a period, here 4, so its extremes lie in the
first or the last period. Each `max(a, 0)` in it adds a bend to a class, where `a` changes sign.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable

import numpy as np

from ggjit.graph.dtypes import Array


def turning_points(low: int, high: int, period: int, clamped: Iterable[Callable[[Array], Array]], dtype: type) -> Array:
    """Values from `low` to `high`, such that the size is linear between neighbours of one residue class.

    `clamped` evaluates the `a` of each `max(a, 0)`, with inner ones first.
    """
    if 2 * period > high - low:
        return low + np.arange(high - low + 1).astype(dtype)
    steps: Array = np.arange(period).astype(dtype)
    points = _union(low + steps, high - steps)
    for inner in clamped:
        points = points[np.argsort(points % period, kind="stable")]
        values = inner(points)
        is_negative = values < 0
        at = np.flatnonzero((is_negative[:-1] != is_negative[1:]) & (np.diff(points) % period == 0))
        slopes = (values[at + 1] - values[at]) // ((points[at + 1] - points[at]) // period)
        before = points[at] + -values[at] // slopes * period
        points = _union(points, before, np.minimum(before + period, points[at + 1]))
    return points


def _union(*arrays: Array) -> Array:
    """`np.unique` imports `numpy.ma`, which would add 15 ms to the start of a model."""
    points = np.sort(np.concatenate(arrays))
    return np.compress(np.append(True, points[1:] != points[:-1]), points)
