"""Flash attention on tensor cores, over float16 keys and values. For few queries, blocks split the keys.

The rows of a block are the queries of all the heads that share its keys, token by token. If the result is float32, a
query and a weight each go in as the sum of two float16s, which keeps float32's accuracy for twice the products.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

from ggjit.graph.dims import Shape, Size, product, upper
from ggjit.graph.dtypes import FLOAT16
from ggjit.graph.tensor import Tensor
from ggjit.kernels.cuda.fragments import accumulate, fragment, in_turns
from ggjit.kernels.cuda.instructions import SLICE, WARP, SharedTile, is_ampere, pack_halves, pipelined
from ggjit.kernels.cuda.narrowing import largest_exponent, scale_and_inverse
from ggjit.kernels.cuda.registration import cuda_kernel
from ggjit.kernels.cuda.staging import HALVES, copy_halves
from ggjit.kernels.gpu.attention.problem import (
    ATTRS,
    Options,
    Problem,
    WithMergedHeads,
    decay,
    normalised,
    operands,
    sharing,
)
from ggjit.kernels.gpu.attention.streamed import merging, partials_for
from ggjit.kernels.gpu.ir import F32
from ggjit.kernels.gpu.kernel import KernelBuilder, ceil_div
from ggjit.kernels.gpu.launch import Launch, reachable
from ggjit.kernels.gpu.tiles import load_padded
from ggjit.kernels.gpu.values import Index, Value, Variable
from ggjit.kernels.gpu.views import View
from ggjit.kernels.registry import Match, Support, no
from ggjit.kernels.selection import Selection
from ggjit.loops.series import LOWEST

_LARGEST_DIM = 128  # for which a thread's share of the results fits in its registers
_QUAD = 4  # the lanes that share a row
_KEYS_PER_SPLIT, _MOST_SPLITS = 128, 64
_LEAST_WEIGHT = 1e-37  # so that an infinite value stays so
_LIFT = 15  # weights go up to 2¹⁵ and not 1, as float16 would lose the many small ones beside a key that dominates
_MOST_EXACT_KEYS = 8192  # 256 tiles, whose sums are added one by one: there are no registers for blocks of them


class AttentionTiling(NamedTuple):
    warps: int
    lefts: int
    """The fragments of 16 queries that a warp has."""
    keys: int
    """In a tile."""
    terms: int
    buffers: int
    splits: int

    @property
    def height(self) -> int:
        return 16 * self.lefts * self.warps


def _words(size: Size) -> int:
    """The 32-bit words that a row of halves takes, padded to a multiple of 16 elements."""
    return -(-upper(size) // 16) * 8


def _as_halves(low: Value, high: Value, terms: int) -> list[Value]:
    """Words whose halves add up to two numbers."""
    word = pack_halves(low, high)
    if terms == 1:
        return [word]
    return [word, pack_halves(low - word.apply("from_half", F32), high - (word >> 16).apply("from_half", F32))]


class _Query(NamedTuple):
    head: Value
    token: Value
    first: Value
    stop: Value


class _ThreadBlock:
    def __init__(
        self, k: KernelBuilder, problem: Problem, shared_head: Value, top: Value, division: AttentionTiling
    ) -> None:
        self._k, self._problem, self._division, self._shared_head = k, problem, division, shared_head
        self._keys, self._values = problem.keys.at(shared_head), problem.values.at(shared_head)
        self._sharing = sharing(problem.q, problem.keys)
        self._depth, self._width = _words(self._keys.shape[-1]), _words(self._values.shape[-1])
        self._queries = SharedTile(k, division.terms * division.height, self._depth)
        self._tiles = [SharedTile(k, division.buffers * division.keys, words) for words in (self._depth, self._width)]

        group, self.member = divmod(k.thread % WARP, _QUAD)
        self._warp_top = k.thread // WARP * 16 * division.lefts
        self.first_row, self.row_count = top + self._warp_top + group, k.size(problem.tokens * self._sharing)
        self.rows = [self.query(self.first_row + 8 * number) for number in range(2 * division.lefts)]
        self._scales = [self._stage(query, self._warp_top + group + 8 * at) for at, query in enumerate(self.rows)]
        self.peaks, self.totals = ([k.variable(F32, start) for _ in self.rows] for start in (LOWEST, 0))
        self.sums = [[k.variable(F32) for _ in range(self._width // 2)] for _ in self.rows]

    def query(self, row: Value) -> _Query:
        """A row past the last repeats that."""
        token, head = divmod(row.at_most(self.row_count - 1).known(natural=True), self._sharing)
        head += self._shared_head * self._sharing
        return _Query(head, token, *self._problem.visible(head, token))

    def _stage(self, query: _Query, row: Value) -> Value:
        """Puts a query in shared memory, within float16's range. Gives what its products must be multiplied by."""
        k, terms, source = self._k, self._division.terms, self._problem.q.at(query.head, query.token)
        runs = [load_padded(source, start + 4 * self.member, 4, 16) for start in range(0, 2 * self._depth, 16)]
        scale = k.constant(F32, 1)
        if terms > 1:
            exponent = k.reduce(largest_exponent(x for run in runs for x in run), Value.at_least, _QUAD)
            scale, inverse = scale_and_inverse(exponent)
            runs = [[value * inverse for value in run] for run in runs]
        for number, (a, b, c, d) in enumerate(runs):
            for term, words in enumerate(zip(_as_halves(a, b, terms), _as_halves(c, d, terms), strict=True)):
                place = self._queries.at(row + term * self._division.height, 8 * number + 2 * self.member)
                self._queries.words.store(place, words)
        return scale

    def fetch(self, start: Value, stop: Value, buffer: Index) -> None:
        """Keys that no query sees become zeros, as the unused rows of a cache may hold anything."""
        count = self._division.keys
        for tile, source, words in zip(
            self._tiles, (self._keys, self._values), (self._depth, self._width), strict=True
        ):
            for row, number in (divmod(index, words // SLICE) for index in self._k.spread(count * words // SLICE)):
                place = tile.at(buffer * count + row, number * SLICE)
                copy_halves(tile, place, source.at(start + row), number * HALVES, start + row < stop)

    def _dots(self, buffer: Value) -> list[list[Variable]]:
        k, (_, lefts, keys, terms, *_) = self._k, self._division
        dots = [[k.variable(F32) for _ in range(keys // _QUAD)] for _ in self.rows]
        for word in range(0, self._depth, 2 * SLICE):
            tops = [(down, term * self._division.height + 16 * down) for down in range(lefts) for term in range(terms)]
            queries = [(down, self._queries.left(self._warp_top + top, word)) for down, top in tops]
            for first in range(0, keys, 16):
                for across, right in enumerate(self._tiles[0].rights(buffer * keys + first, word), first // 8):
                    for down, left in queries:
                        accumulate("f16", left, right, fragment(dots, down, across))
        return dots

    def weigh(self, start: Value, stop: Value, buffer: Value) -> tuple[list[list[Value]], list[Value]]:
        """Each row's weights for a tile of keys, and the factor by which its earlier ones fade."""
        k, problem, weights, fadings = self._k, self._problem, [], []
        for query, scale, dots, peak, total in zip(
            self.rows, self._scales, self._dots(buffer), self.peaks, self.totals, strict=True
        ):
            factor, end = scale * problem.scale, query.stop.at_most(stop)
            scores = [k.variable(F32, dot.value * factor) for dot in dots]
            with k.when(problem.is_masked or (start < query.first) | (start + self._division.keys > end)):
                for number, (score, dot) in enumerate(zip(scores, dots, strict=True)):
                    key = start + 2 * self.member + (number // 2 * 8 + number % 2)
                    inside = (key >= query.first) & (key < end)
                    if problem.is_masked:
                        score.value, inside = problem.score(dot.value * scale, query.head, query.token, key, inside)
                    score.value = inside.select(score.value, -math.inf)
            values = [score.value for score in scores]
            highest = k.reduce(reduce(Value.at_least, values, peak.value), Value.at_least, _QUAD)
            weights.append([decay(value, highest, _LIFT) for value in values])
            fadings.append(decay(peak.value, highest))
            peak.value, total.value = highest, total.value.fma(fadings[-1], reduce(operator.add, weights[-1]))
        return weights, fadings

    def add_values(self, weights: Sequence[Sequence[Value]], fadings: Sequence[Value], buffer: Value) -> None:
        """The sums of one product lie in a lane just as the left operand of the next must.

        Tensor cores round their sums toward zero. So each tile's start afresh, and a long cache adds no bias.
        """
        k, (_, lefts, keys, terms, *_) = self._k, self._division
        words = [[_as_halves(*pair, terms) for pair in zip(row[::2], row[1::2], strict=True)] for row in weights]
        for word in range(0, self._width, 2 * SLICE):
            added = [[k.variable(F32) for _ in range(4)] for _ in self.rows]
            for first in range(0, keys, 16):
                for across, right in enumerate(self._tiles[1].transposed_rights(buffer * keys + first, word)):
                    for down, term in ((down, term) for down in range(lefts) for term in range(terms)):
                        left = [words[2 * down + row][first // 8 + half][term] for half in (0, 1) for row in (0, 1)]
                        accumulate("f16", left, right, fragment(added, down, across))
            for cells, fading, row in zip(self.sums, fadings, added, strict=True):
                for cell, each in zip(cells[word // 2 :], row, strict=False):
                    cell.value = cell.value.fma(fading, each.value)

    def repair(self, query: _Query, first: Value, stop: Value, peak: Value, cells: Sequence[Variable]) -> None:
        """Sums a row again without tensor cores, on which a hidden NaN or infinity spoils it, as 0 · ∞ is NaN."""
        k, q = self._k, self._problem.q.at(query.head, query.token)
        for cell in cells:
            cell.value = 0
        for key in k.range(query.first.at_least(first), query.stop.at_most(stop)):
            dot = k.variable(F32)
            for index in k.range(k.size(q.shape[0])):
                dot.value = q[index].fma(self._keys[key, index], dot.value)
            score, seen = self._problem.score(dot.value, query.head, query.token, key, key < stop)
            with k.when(seen):
                weight = decay(score, peak, _LIFT).at_least(_LEAST_WEIGHT)
                starts = range(0, 2 * self._width, 8)
                row = (x for start in starts for x in load_padded(self._values.at(key), start + 2 * self.member, 2, 16))
                for cell, value in zip(cells, row, strict=True):
                    cell.value = weight.fma(value, cell.value)


def attend_mma(
    k: KernelBuilder,
    out: View,
    inputs: Sequence[View | None],
    options: Options,
    shape: Shape,
    division: AttentionTiling,
) -> None:
    """`out` is the result; or the partials, if there are several splits."""
    batch, late, shared_head, split = k.group
    problem, size = Problem(shape, inputs, options, batch), upper(shape[-1])
    blocks = k.size(ceil_div(problem.tokens * sharing(problem.q, problem.keys), division.height))
    first_query = (blocks - 1 - late) * division.height  # the longest blocks go first
    block = _ThreadBlock(k, problem, shared_head, first_query, division)

    ends = [
        -reduce(Value.at_most, (row.first for row in block.rows)),
        reduce(Value.at_least, (row.stop for row in block.rows)),
    ]
    before, stop = k.reduce_each(ends, Value.at_least)
    stride = division.splits * division.keys
    steps = (stop + before + stride - 1).known(natural=True) // stride
    first = (split * steps * division.keys - before).known(natural=True)
    stop = stop.at_most(first + steps * division.keys)
    steps = (stop - first + division.keys - 1) // division.keys

    def fetch(step: Value, buffer: Index) -> None:
        block.fetch(first + step * division.keys, stop, buffer)

    for step, buffer in pipelined(k, steps, division.buffers, fetch):
        block.add_values(*block.weigh(first + step * division.keys, stop, buffer), buffer)

    totals = [k.variable(F32, x) for x in k.reduce_each([total.value for total in block.totals], span=_QUAD)]
    states = [[peak, total, *cells] for peak, total, cells in zip(block.peaks, totals, block.sums, strict=True)]
    for turn, (peak, total, *cells) in in_turns(k, states):
        with k.when((row := block.first_row + 8 * turn) < block.row_count):
            query = block.query(row)
            with k.when(reduce(operator.add, (cell.value for cell in cells)).is_nan() & ~total.value.is_nan()):
                block.repair(query, first, stop, peak.value, cells)
            result = out.flat(batch, len(shape) - 3).at(query.head, query.token)
            if division.splits > 1:
                result, factor = result.at(split), k.constant(F32, 1)
                with k.when(block.member == 0):
                    result.store(size, [peak.value, total.value])
            else:
                factor = normalised(k.constant(F32, 1), total.value)
            for number in range(0, size // _QUAD, 2):
                result.store(
                    4 * number + 2 * block.member, [cell.value * factor for cell in cells[number : number + 2]]
                )


def _fits(match: Match) -> Support | bool:
    _, keys, values, *_ = match.nodes[0].inputs
    if keys.dtype is not FLOAT16 or values.dtype is not FLOAT16:
        return no("the keys and values are not float16")
    if match.target.exact and upper(keys.shape[-2]) > _MOST_EXACT_KEYS:
        return no(f'under precision="exact", it sums at most {_MOST_EXACT_KEYS} keys')
    fitting = all(0 < upper(x.shape[-1]) <= _LARGEST_DIM and upper(x.shape[-1]) % 8 == 0 for x in (keys, values))
    return fitting or no(f"its heads have a multiple of 8 dimensions, up to {_LARGEST_DIM}")


@cuda_kernel(WithMergedHeads(), name="flash_mma", supports=_fits, attrs=ATTRS)
def flash_mma(match: Match, selection: Selection) -> list[Launch]:
    out, inputs, options = operands(match)
    (*batch, _, tokens, size), (q, keys, *_), tuning = out.shape, match.nodes[0].inputs, match.target.tuning
    rows, terms = tokens * sharing(q, keys), 1 if out.dtype is FLOAT16 else 2
    tile, buffers = 64 if max(upper(size), upper(q.shape[-1])) <= 64 else 32, 2 if is_ampere(match.target) else 1

    def launch(target: Tensor, division: AttentionTiling, when: Size) -> Launch:
        grid = product(batch), ceil_div(rows, division.height), keys.shape[-3], division.splits
        arguments = inputs, options, out.shape, division
        return Launch(attend_mma, target, *arguments, grid=grid, threads=division.warps * WARP, when=when)

    when_many = tokens - tuning.few_rows
    lefts = 2 if terms == 1 and is_ampere(match.target) else 1  # Turing's copies need the registers
    many = launch(out, AttentionTiling(4, lefts, tile, terms, buffers, 1), when_many)
    wanted = -(-tuning.busy_groups // max(1, upper(product((*batch, keys.shape[-3])))))
    few = AttentionTiling(
        1, 1, tile, terms, buffers, max(1, min(upper(keys.shape[-2]) // _KEYS_PER_SPLIT, wanted, _MOST_SPLITS))
    )
    if few.splits == 1:
        return reachable(launch(out, few, 1 - when_many), many)
    partials = partials_for(out, tuning.few_rows, few.splits)
    return reachable(launch(partials, few, 1 - when_many), merging(out, partials, 1 - when_many), many)
