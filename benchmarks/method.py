"""How we compare with a peer on a noisy machine: in turns, in one run, as a median of ratios."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Sequence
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
    return compare_all(ours, [peer], pairs, warm_up)[0]


def compare_all(
    ours: Callable[[], float], peers: Sequence[Callable[[], float]], rounds: int, warm_up: bool = True
) -> list[Comparison]:
    """The same with several peers, which each take a turn after each of ours."""

    def after_a_pause(side: Callable[[], float]) -> float:
        time.sleep(PAUSE)
        return side()

    def against(theirs: Sequence[float]) -> Comparison:
        ratios = [peer / own for own, peer in zip(mine, theirs, strict=True)]
        return Comparison(*map(statistics.median, (mine, theirs, ratios)), min(ratios), max(ratios))

    times = [[*map(after_a_pause, (ours, *peers))] for _ in range(warm_up + rounds)][warm_up:]
    mine, *others = zip(*times, strict=True)
    return [*map(against, others)]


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
