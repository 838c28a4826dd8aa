"""Compares with NumPy the work that surrounds kernels: short calls, large results, selections and random draws.

python -m benchmarks.calls
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import ggjit as gg
from benchmarks.method import compare, print_headings, print_row, timed

Work = Callable[[], object]

_REPEATS = 100  # of a call on a few elements, so that reading the clock does not count
_MILLION = 1_000_000


def both(function: Callable[[Any, Any], Any], x: Any) -> tuple[Work, Work]:
    """Our side and NumPy's, of a function of a namespace and an array, after checking that they agree."""
    plan = gg.compile(function(gg, gg.input("x", x.shape, x.dtype)), threads=2)
    np.testing.assert_array_equal(plan(x=x), function(np, x))
    return lambda: plan(x=x), lambda: function(np, x)


def cases() -> Iterator[tuple[str, int, Work, Work]]:
    """Each with how often to repeat it in one timing."""
    random = np.random.default_rng(0)
    x, few = random.standard_normal(_MILLION, np.float32), random.integers(0, 4, _MILLION)
    yield "`x * x + 1`, 8 elements", _REPEATS, *both(lambda xp, x: x * x + 1, few[:8])
    yield "`x + 1`, 64 MB", 1, *both(lambda xp, x: x + 1, np.tile(x, 16))
    yield "`x[x > 0]`, 8 elements", _REPEATS, *both(lambda xp, x: x[x > 0], x[:8])
    yield "`x[x > 0]`", 1, *both(lambda xp, x: x[x > 0], x)
    yield "`nonzero(x > 0)`", 1, *both(lambda xp, x: xp.nonzero(x > 0), x)
    yield "`unique_counts(x)`", 1, *both(lambda xp, x: xp.unique_counts(x), (x * 1000).astype(np.int32))
    yield "`repeat(x, x)`", 1, *both(lambda xp, x: xp.repeat(x, x), few)
    for dtype in (np.float32, np.float64):
        for ours, theirs in ((gg.random.uniform, random.random), (gg.random.normal, random.standard_normal)):
            plan = gg.compile(ours(gg.input("seed", (), "int64"), _MILLION, dtype=dtype), threads=2)
            yield f"`{ours.__name__}`, {dtype.__name__}", 1, partial(plan, seed=1), partial(theirs, _MILLION, dtype)


def repeated(work: Work, count: int) -> None:
    for _ in range(count):
        work()


def main() -> None:
    print_headings("Work, on a million elements unless it says", "Speed over NumPy's (range)", "ggjit", "NumPy")
    for name, count, *sides in cases():
        ours, theirs = (timed(partial(repeated, side, count), 0.05) for side in sides)
        result = compare(ours, theirs, pairs=3)
        print_row(name, result, *(f"{seconds / count * 1e6:,.1f} µs" for seconds in (result.ours, result.peer)))


if __name__ == "__main__":
    main()
