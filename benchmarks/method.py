"""How we compare with a peer on a noisy machine: in turns, in one run, as a median of ratios."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

PAUSE = 0.2
"""Seconds between the two sides, so that the other's spinning workers have parked."""


@dataclass(frozen=True)
class Comparison:
    ours: float
    peer: float
    """Median seconds."""
    ratio: float
    low: float
    high: float
    """How many times faster we are: the median over the pairs, and its range."""

    def __str__(self) -> str:
        return f"{self.ratio:.2f}× ({self.low:.2f} to {self.high:.2f})"


def compare(ours: Callable[[], float], peer: Callable[[], float], pairs: int = 7, warm_up: bool = True) -> Comparison:
    """Each side does the work and returns the seconds that it took. A pair that warms up is not counted."""

    def after_a_pause(side: Callable[[], float]) -> float:
        time.sleep(PAUSE)
        return side()

    times = [(after_a_pause(ours), after_a_pause(peer)) for _ in range(warm_up + pairs)][warm_up:]
    ratios = [theirs / mine for mine, theirs in times]
    medians = [statistics.median(side) for side in zip(*times, strict=True)]
    return Comparison(medians[0], medians[1], statistics.median(ratios), min(ratios), max(ratios))


def timed(work: Callable[[], object], seconds: float = 0.3) -> Callable[[], float]:
    """A side for `compare`: repeats short work for a while, and gives the median time of one run."""

    def side() -> float:
        times: list[float] = []
        end = time.perf_counter() + seconds
        while len(times) < 3 or time.perf_counter() < end:
            start = time.perf_counter()
            work()
            times.append(time.perf_counter() - start)
        return statistics.median(times)

    return side


def print_row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def print_headings(*headings: str) -> None:
    print(f"\n| {' | '.join(headings)} |\n{'|---' * len(headings)}|")
