"""Attention for few queries, which is bound by reading the cache: it streams past once for a group of heads.

One query has too few heads to fill a GPU, so its keys are split among workgroups. Each leaves a *partial*,

    | weighted sum of values, dim | peak score | sum of weights |

and a second launch merges those.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import NamedTuple

from ggjit.graph.dims import Shape, Size, product, upper
from ggjit.graph.dtypes import FLOAT32
from ggjit.graph.tensor import Tensor
from ggjit.kernels.gpu.attention.problem import (
    Options,
    Problem,
    Softmax,
    decay,
    is_seen,
    normalised,
    operands,
    sharing,
)
from ggjit.kernels.gpu.ir import F32
from ggjit.kernels.gpu.kernel import KernelBuilder, ceil_div
from ggjit.kernels.gpu.launch import Launch
from ggjit.kernels.gpu.tiles import add_product, load_padded
from ggjit.kernels.gpu.tuning import power_of_two
from ggjit.kernels.gpu.values import Value
from ggjit.kernels.gpu.views import View
from ggjit.kernels.registry import Match
from ggjit.kernels.temporary import temporary
from ggjit.loops.series import LOWEST

LARGEST_DIM = 1024

_RUN, _KEY_RUN = 4, 8  # elements that a thread loads at once, of a value and of a key
_LARGEST_GROUP = 8  # each head of a group has its own registers
_QUERY_WORDS = 1024  # of shared memory
_KEYS_PER_SPLIT = 256  # at the least, when the cache is full
_MOST_SPLITS = 32


class AttentionShares(NamedTuple):
    heads: int
    """That one workgroup serves."""
    lanes: int
    """The threads that share one row of values."""
    splits: int


class _Stream:
    """A workgroup's pass over some keys, for one token of a group of heads."""

    def __init__(
        self, k: KernelBuilder, problem: Problem, first_head: Value, token: Value, division: AttentionShares
    ) -> None:
        self._k, self._problem, self._token, self._lanes = k, problem, token, division.lanes
        self.heads = [first_head + number for number in range(division.heads)]
        self._keys, self._values = problem.of_head(first_head)
        self._size, self._width = upper(self._values.shape[-1]), division.lanes * _RUN
        self._pitch = upper(ceil_div(self._keys.shape[-1], _KEY_RUN)) * _KEY_RUN
        self._queries = k.shared(F32, division.heads * self._pitch)
        self._weights = k.shared(F32, division.heads * k.threads)
        self._exchange = k.shared(F32, _RUN * k.threads)
        per_thread = -(-self._size // self._width) * _RUN
        self._sums = [[k.variable(F32) for _ in range(per_thread)] for _ in self.heads]
        self.softmax = Softmax(k, self._sums)
        for index in k.spread(division.heads * self._pitch // _KEY_RUN):
            number, run = divmod(index, self._pitch // _KEY_RUN)
            query = problem.q.at(first_head + number, token)
            self._queries.store(index * _KEY_RUN, load_padded(query, run * _KEY_RUN, _KEY_RUN, _KEY_RUN))
        k.barrier()

    def weigh_keys(self, base: Value, stop: Value) -> None:
        """A thread to a key."""
        k, key = self._k, base + self._k.thread
        dots = [k.variable(F32) for _ in self.heads]
        with k.when(key < stop):
            for start in k.range(0, self._pitch, _KEY_RUN):
                run = load_padded(self._keys.at(key), start, _KEY_RUN, _KEY_RUN)
                for number, dot in enumerate(dots):
                    for pair in zip(self._queries.load(number * self._pitch + start, _KEY_RUN), run, strict=True):
                        dot.value = add_product(dot.value, *pair)
        pairs = zip(dots, self.heads, strict=True)
        scores = [[self._problem.score(dot.value, head, self._token, key, key < stop)] for dot, head in pairs]
        for number, (weight,) in enumerate(self.softmax.weights(scores, k.threads)):
            self._weights[number * k.threads + k.thread] = weight
        k.barrier()

    def add_values(self, base: Value, stop: Value) -> None:
        """A team of threads to a key."""
        k, (team, lane) = self._k, divmod(self._k.thread, self._lanes)
        for ahead in k.range(team, (stop - base).at_most(k.threads), k.threads // self._lanes):
            row, starts = self._values.at(base + ahead), range(0, self._size, self._width)
            run = [value for start in starts for value in load_padded(row, start + lane * _RUN, _RUN, self._width)]
            for number, cells in enumerate(self._sums):
                with k.when(is_seen(weight := self._weights[number * k.threads + ahead])):
                    for cell, value in zip(cells, run, strict=True):
                        cell.value = weight.fma(value, cell.value)
        k.barrier()

    def gathered(self, number: int) -> Iterator[tuple[Value, Value]]:
        """Yields the dimensions of one head's result that this thread stores, each with its sum over all the teams."""
        k, cells = self._k, iter(self._sums[number])
        for start in range(0, self._size, self._width):
            self._exchange.store(k.thread * _RUN, [next(cells).value for _ in range(_RUN)])
            k.barrier()
            for index in k.spread(min(self._width, self._size - start)):
                terms = (self._exchange[index + at] for at in range(0, _RUN * k.threads, self._width))
                yield start + index, reduce(operator.add, terms)
            k.barrier()


def attend_streamed(
    k: KernelBuilder,
    out: View,
    inputs: Sequence[View | None],
    options: Options,
    shape: Shape,
    division: AttentionShares,
) -> None:
    """`out` is the result; or the partials, if there are several splits."""
    batch, group, token, split = k.group
    problem = Problem(shape, inputs, options, batch)
    first, stop = problem.visible(group * division.heads, token)  # Direct3D's FXC wants a barrier after a loop's bound
    stream = _Stream(k, problem, group * division.heads, token, division)
    share = -((first - stop) // (division.splits * k.threads)) * k.threads
    first, stop = first + split * share, (first + (split + 1) * share).at_most(stop)
    most, teams = upper(problem.key_count) // division.splits, k.threads // division.lanes
    for base in stream.softmax.steps(first, stop, k.threads, most, teams):
        stream.weigh_keys(base, stop)
        stream.add_values(base, stop)
    for number, total in enumerate(stream.softmax.totals(k.threads)):
        result = out.flat(batch, len(shape) - 3).at(stream.heads[number], token)
        if division.splits > 1:
            result = result.at(split)
            with k.when(k.thread == 0):
                result.store(upper(shape[-1]), [stream.softmax.peaks[number].value, total])
        for index, value in stream.gathered(number):
            result[index] = value if division.splits > 1 else normalised(value, total)


def merge_partials(k: KernelBuilder, out: View, partials: View) -> None:
    """`partials` is (*batch, heads, at least tokens, splits, dim + 2)."""
    (head, token), (splits, size), axes = k.group, map(upper, (partials.shape[-2], out.shape[-1])), len(out.shape) - 2
    source, target = partials.flat(head, axes).at(token), out.flat(head, axes).at(token)
    peak = k.variable(F32, LOWEST)
    for split in k.range(splits):
        peak.value = peak.value.at_least(source[split, size])
    for index in k.spread(size):
        weighted, total = k.variable(F32), k.variable(F32)
        for split in k.range(splits):
            factor = decay(source[split, size], peak.value)
            weighted.value = factor.fma(source[split, index], weighted.value)
            total.value = factor.fma(source[split, size + 1], total.value)
        target[index] = normalised(weighted.value, total.value)


def partials_for(out: Tensor, tokens: int, splits: int) -> Tensor:
    return temporary((*out.shape[:-2], min(upper(out.shape[-2]), tokens), splits, out.shape[-1] + 2), FLOAT32)


def merging(out: Tensor, partials: Tensor, when: Size) -> Launch:
    grid, threads = (product(out.shape[:-2]), out.shape[-2]), min(max(power_of_two(upper(out.shape[-1])), 32), 128)
    return Launch(merge_partials, out, partials, grid=grid, threads=threads, when=when)


def streamed(match: Match, when: Size) -> list[Launch]:
    """`when` is positive only for the tuning's few rows."""
    out, inputs, options = operands(match)
    (*batch, heads, tokens, size), (q, keys, *_) = out.shape, match.nodes[0].inputs
    tuning = match.target.tuning
    threads = min(tuning.threads, 128)
    most = min(_LARGEST_GROUP, _QUERY_WORDS // max(upper(q.shape[-1]), upper(size), 1))
    group = max(count for count in range(1, most + 1) if sharing(q, keys) % count == 0)
    units = max(1, upper(product((*batch, heads))) // group)
    splits = max(1, min(upper(keys.shape[-2]) // _KEYS_PER_SPLIT, -(-tuning.busy_groups // units), _MOST_SPLITS))
    division = AttentionShares(group, min(max(power_of_two(-(-upper(size) // _RUN)), 8), threads), splits)
    target = out if splits == 1 else partials_for(out, tuning.few_rows, splits)
    grid = product(batch), heads // group, tokens, splits
    launch = Launch(
        attend_streamed, target, inputs, options, out.shape, division, grid=grid, threads=threads, when=when
    )
    return [launch] if splits == 1 else [launch, merging(out, target, when)]
