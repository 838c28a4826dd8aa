"""What the benchmarks of plain NumPy functions share: timing calls that may write, and comparing results."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np


def fresh(arguments: Sequence[Any]) -> list[Any]:
    return [x.copy() if isinstance(x, np.ndarray) else x for x in arguments]


def outcome(function: Callable[..., Any], arguments: Sequence[Any]) -> list[Any]:
    """What a call returns, and then its arguments as it leaves them."""
    returned = function(*(arguments := fresh(arguments)))
    results = returned if isinstance(returned, tuple | list) else [] if returned is None else [returned]
    return [*map(np.asarray, results), *arguments]


def difference(got: Sequence[Any], want: Sequence[Any], compares_dtypes: bool = True) -> str:
    """Empty if the arrays agree: to 1e-4 of their norm in float32, and to 1e-7 otherwise."""
    for ours, theirs in zip(map(np.asarray, got), map(np.asarray, want), strict=True):
        if ours.shape != theirs.shape or (compares_dtypes and ours.dtype != theirs.dtype):
            return f"{ours.dtype} {ours.shape}, not {theirs.dtype} {theirs.shape}"
        if not np.array_equal(ours, theirs, equal_nan=True):
            finite = np.isfinite(theirs)
            error = np.linalg.norm(ours[finite] * 1.0 - theirs[finite]) / np.linalg.norm(theirs[finite] * 1.0)
            if not error <= (1e-4 if theirs.dtype == np.float32 else 1e-7) or np.isfinite(ours[~finite]).any():
                return f"a relative error of {error:.1e}"
    return ""


def side(function: Callable[..., Any], arguments: Sequence[Any], seconds: float) -> Callable[[], float]:
    """A side for `compare`: the median time of a call. Arrays that the function writes are reset outside that time."""
    function(*(working := fresh(arguments)))
    pairs = [(a, b) for a, b in zip(working, arguments, strict=True) if a is not b and not np.array_equal(a, b)]

    def run() -> float:
        times: list[float] = []
        end = time.perf_counter() + seconds
        while len(times) < 2 or time.perf_counter() < end:
            for written, original in pairs:
                np.copyto(written, original)
            start = time.perf_counter()
            function(*working)
            times.append(time.perf_counter() - start)
        return statistics.median_low(times)

    return run


def summary(ratios: dict[str, float], cap: float = float("inf")) -> str:
    worst = min(ratios, key=ratios.__getitem__)
    mean = statistics.geometric_mean(min(ratio, cap) for ratio in ratios.values())
    return f"a geometric mean of {mean:.2f}× over {len(ratios)}; the lowest is {worst}, at {ratios[worst]:.2f}×"
