"""`argsort` and `top_k`, as functions of one row that numba compiles, as it does a user's.

A long row is sorted in pieces, which are then merged in pairs. So threads share it, and Ctrl-C is seen between pieces.
The blas device sorts long rows many times faster, so these do that only for a plan that leaves it out.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ggjit.graph.dims import upper
from ggjit.graph.dtypes import INT64, Array
from ggjit.graph.functions import ArrayFunction
from ggjit.graph.tensor import Tensor
from ggjit.kernels.cpu.calls import FunctionCall, caller
from ggjit.kernels.cpu.kernel import ceil_div
from ggjit.kernels.jit.native import BARE, NativeFunction
from ggjit.kernels.registry import Match, Support, no, register_kernel
from ggjit.kernels.selection import Selection
from ggjit.kernels.temporary import temporary

PIECE = 1 << 18
"""The most elements that one call sorts or merges, which takes about 50 ms."""


def _is_real(match: Match) -> Support | bool:
    return match.root.inputs[0].dtype.kind != "complex" or no("it sorts real numbers")


def _of_rows(op: str, flops: int) -> Callable[[Callable[..., None]], None]:
    def register(python: Callable[..., None]) -> None:
        function = ArrayFunction(op, python, rows=True, flops=flops)
        define = register_kernel(op, name=function.name, backend="cpu", supports=_is_real, attrs=function.attributes)
        define(caller(function, BARE))

    return register


def _precedes(a: Any, b: Any, descending: bool) -> Any:
    """Whether `a` sorts strictly before `b`, with NaN as the largest value."""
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


@_of_rows("argsort", flops=2000)
def merge_sort(x: Array, order: Array, *, descending: bool) -> None:
    _sort(x, order, descending)


def _sort(x: Array, order: Array, descending: bool) -> None:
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
    _select(x, indices, largest)
    for place in range(len(indices)):
        values[place] = x[indices[place]]


def _select(x: Array, indices: Array, largest: bool) -> None:
    """Fills `indices` with those of the best elements of `x`, best first."""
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
        if size:
            _sink(x, indices, size, 0, last, largest)


def sort_piece(x: Array, runs: Array, *, piece: int, length: int, kept: int, descending: bool) -> None:
    """Makes a run from one piece of a row: the indices of its first `kept` elements in sorted order."""
    start = piece * length
    part = x[start : start + length]
    run = runs[piece * min(kept, length) :][: min(kept, len(part))]
    if len(run) == len(part):
        _sort(part, run, descending)
    else:
        _select(part, run, descending)
    for place in range(len(run)):
        run[place] += start


def merge_piece(
    x: Array, runs: Array, merged: Array, *, piece: int, length: int, kept: int, descending: bool, span: int
) -> None:
    """Makes one piece of the merge of two runs, each of which stands for `span` elements of the row."""
    pair, first = divmod(piece * length, 2 * span)
    spacing, rest = min(kept, span), len(x) - 2 * pair * span
    left = runs[2 * pair * spacing :][: min(spacing, rest)]
    right = runs[(2 * pair + 1) * spacing :][: max(0, min(spacing, rest - span))]
    stop = min(first + length, kept, len(left) + len(right))
    low, high = max(0, first - len(right)), min(first, len(left))
    while low < high:  # finds how many of the entries before this piece come from the left
        middle = (low + high) // 2
        if _precedes(x[right[first - middle - 1]], x[left[middle]], descending):
            high = middle
        else:
            low = middle + 1
    i, j, target = low, first - low, merged[pair * min(kept, 2 * span) :]
    for place in range(first, stop):
        crosses = j < len(right) and (i == len(left) or _precedes(x[right[j]], x[left[i]], descending))
        target[place] = right[j] if crosses else left[i]
        i, j = i + 1 - crosses, j + crosses


def gather_piece(x: Array, run: Array, values: Array, indices: Array, *, piece: int, length: int) -> None:
    for place in range(piece * length, min((piece + 1) * length, len(indices))):
        values[place], indices[place] = x[run[place]], run[place]


def _is_long(match: Match) -> Support | bool:
    return _is_real(match) if upper(match.root.inputs[0].shape[-1]) > PIECE else no("its rows are short")


@register_kernel(
    "argsort",
    "top_k",
    name="merge_pieces",
    backend="cpu",
    priority=10,
    supports=_is_long,
    attrs=("descending", "largest"),
)
def merge_pieces(match: Match, selection: Selection) -> list[FunctionCall]:
    """Sorts each piece of a row, then merges runs in pairs until one is left. For `top_k`, each keeps its first k."""
    root, [x] = match.root, match.root.inputs
    *batch, size = x.shape
    is_whole = root.op == "argsort"
    kept, descending = (size, root.attrs["descending"]) if is_whole else (root.attrs["k"], root.attrs["largest"])
    room = size if is_whole else min(upper(size), upper(ceil_div(size, PIECE)) * upper(kept))

    def call(python: Callable[..., None], out: Tensor, operands: list[Tensor], *values: Any) -> FunctionCall:
        code = selection.share(python, lambda: NativeFunction(ArrayFunction(root.op, python, rows=True), BARE))
        shapes = [operand.shape for operand in operands], [result.shape for result in out.results]
        calls = code.function.calls(root.op, *shapes)
        return FunctionCall(code, root.op, out, operands, calls, (PIECE, *values), 100 * PIECE, ceil_div(size, PIECE))

    merges = ((upper(size) - 1) // PIECE).bit_length()
    last, other = root if is_whole else temporary((*batch, room), INT64), temporary((*batch, room), INT64)
    runs = [other if (merges - number) % 2 else last for number in range(merges + 1)]
    launches = [call(sort_piece, runs[0], [x], kept, descending)]
    launches += [call(merge_piece, runs[n + 1], [x, runs[n]], kept, descending, PIECE << n) for n in range(merges)]
    return launches if is_whole else [*launches, call(gather_piece, root, [x, last])]
