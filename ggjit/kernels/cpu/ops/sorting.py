"""`argsort`, `top_k` and `cumsum`, as functions of one row that numba compiles, as it does a user's."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ggjit.graph.dims import upper
from ggjit.graph.dtypes import Array
from ggjit.graph.functions import ArrayFunction
from ggjit.kernels.cpu.calls import caller
from ggjit.kernels.jit.native import BARE
from ggjit.kernels.registry import Match, Support, no, register_kernel


def _of_rows(op: str, flops: int, **conditions: Any) -> Callable[[Callable[..., None]], None]:
    def register(python: Callable[..., None]) -> None:
        function = ArrayFunction(op, python, rows=True, flops=flops)
        define = register_kernel(op, name=function.name, backend="cpu", attrs=function.attributes, **conditions)
        define(caller(function, BARE))

    return register


def _precedes(a: Any, b: Any, descending: bool) -> Any:
    """Strictly, with NaN as the largest value."""
    low, high = (b, a) if descending else (a, b)
    return (low == low) & ~np.bool_(low >= high)


def _merge(x: Array, source: Array, target: Array, start: int, middle: int, stop: int, descending: bool) -> None:
    left, right, place = start, middle, start
    while left < middle and right < stop:
        a, b = source[left], source[right]
        crosses = _precedes(x[b], x[a], descending)
        target[place] = b if crosses else a
        left, right, place = left + 1 - crosses, right + crosses, place + 1
    rest = left if left < middle else right
    for distance in range(stop - place):
        target[place + distance] = source[rest + distance]


def _is_short(match: Match) -> Support | bool:
    return upper(match.root.shape[-1]) < 2**31 or no("a row's indices must fit in 31 bits")


@_of_rows("argsort", flops=2000, supports=_is_short)
def merge_sort(x: Array, order: Array, *, descending: bool) -> None:
    """The two halves of the int64 output serve as two arrays of int32, between which the runs are merged."""
    size = len(x)
    halves = order.view(np.int32)
    source, target = halves[:size], halves[size:]
    for index in range(size):
        source[index] = index
    run = 1
    while run < size:
        for start in range(0, size, 2 * run):
            _merge(x, source, target, start, min(start + run, size), min(start + 2 * run, size), descending)
        source, target, run = target, source, 2 * run
    for index in range(size):
        halves[size + index] = source[index]
    for index in range(size):  # each store lands on entries that have been read
        order[index] = halves[size + index]


def _is_worse(x: Array, i: int, j: int, largest: bool) -> Any:
    return _precedes(x[j], x[i], largest) or (i > j and not _precedes(x[i], x[j], largest))


def _sink(x: Array, heap: Array, size: int, place: int, index: int, largest: bool) -> None:
    """Puts `index` at `place` or below, in a heap that has its worst entry on top."""
    while 2 * place + 1 < size:
        child = 2 * place + 1
        if child + 1 < size and _is_worse(x, heap[child + 1], heap[child], largest):
            child += 1
        if not _is_worse(x, heap[child], index, largest):
            break
        heap[place], place = heap[child], child
    heap[place] = index


@_of_rows("top_k", flops=100)
def heap_select(x: Array, values: Array, indices: Array, *, largest: bool) -> None:
    k = len(indices)
    if k == 0:
        return
    for place in range(k - 1, -1, -1):
        _sink(x, indices, k, place, place, largest)
    worst = x[indices[0]]
    for index in range(k, len(x)):
        if _precedes(x[index], worst, largest):
            _sink(x, indices, k, 0, index, largest)
            worst = x[indices[0]]
    for size in range(k - 1, -1, -1):
        last, indices[size] = indices[size], indices[0]
        values[size] = x[indices[size]]
        if size:
            _sink(x, indices, size, 0, last, largest)


@_of_rows("cumsum", flops=64)
def running_sum(x: Array, sums: Array) -> None:
    total = 0  # numba makes this an int64 or a float64, whichever holds the sum
    for index in range(len(x)):
        total += x[index]
        sums[index] = total
