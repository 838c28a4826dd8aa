"""Attention for one token. Vectors lie along the head's dimension, and each key is read once for the group.

Hidden keys are passed over rather than weighted by zero, so whatever they hold has no effect.

Few heads would leave threads idle, so the keys can be divided into *shares*. Each leaves a result to merge:

    | the weighted mean of its values | its highest score | the sum of its weights |
"""

from __future__ import annotations

from math import inf
from typing import NamedTuple

from ggjit.graph.dims import upper
from ggjit.graph.dtypes import BOOL, FLOAT32, FLOAT64
from ggjit.kernels.cpu.attention.unit import AttentionUnit, reciprocal_or_zero
from ggjit.kernels.cpu.loops.generator import function
from ggjit.kernels.cpu.memory import Lanes, View
from ggjit.kernels.cpu.products.blocking import even_share
from ggjit.kernels.jit.values import F32, F64, Index, Value, totals
from ggjit.loops.series import LOWEST

KEYS = 64  # they are summed in float32, and their blocks in float64
SHORTEST_SHARE, SHARE_EXTRAS = 256, 2
_SCORES_AT_ONCE = 8  # of several keys, which share the loads of the queries; 12 spill from 16 registers


class Shares(NamedTuple):
    """How the keys that a token sees are divided."""

    start: Value
    stop: Value
    length: Value
    used: Value
    """How many shares there are, which is at least 1."""

    @classmethod
    def of(cls, unit: AttentionUnit, token: Value, most: Index) -> Shares:
        start, stop = unit.visible(token)
        keys = (stop - start).at_least(1)
        length = ((keys + (most * KEYS - 1)) / (most * KEYS) * KEYS).at_least(SHORTEST_SHARE)
        return cls(start, stop, length, (keys + length - 1) / length)

    def span(self, share: Value) -> tuple[Value, Value]:
        start = self.start + share * self.length
        return start, self.stop.at_most(start + self.length)


class Streamed:
    def __init__(self, unit: AttentionUnit) -> None:
        self.unit, self.k, self.group = unit, unit.k, unit.group
        k = unit.k
        self.dim, self.value_dim = upper(unit.keys.shape[1]), upper(unit.values.shape[1])
        self.queries = k.scratch(FLOAT32, self.group, self.dim)
        self.results = k.scratch(FLOAT64, self.group, self.value_dim)
        self.peaks, self.totals = k.scratch(FLOAT32, self.group), k.scratch(FLOAT64, self.group)
        self.products = k.scratch(FLOAT32, KEYS, self.group, k.lanes)
        self.weights, self.allowed = k.scratch(FLOAT32, self.group, KEYS), k.scratch(BOOL, self.group, KEYS)

    def attend(self, token: Value, shares: Shares, share: Value) -> None:
        k, unit, (start, stop) = self.k, self.unit, shares.span(share)
        for head in k.range(self.group):
            self.peaks[head], self.totals[head] = LOWEST, 0
            for lanes in k.vector_range(self.dim):
                self.queries[head, lanes] = unit.queries[head, token, lanes] * unit.options.scale
            for lanes in k.vector_range(self.value_dim):
                self.results[head, lanes] = 0
        for first in k.range(start, stop, KEYS):
            count = (stop - first).at_most(KEYS)
            following = (first + KEYS < shares.stop).select(first + KEYS, first)  # unused pages are slow to ask for
            self._multiply_keys(first, count, following)
            for head in k.range(self.group):
                self._softmax(head, token, first, count)
            self._add_values(first, count, following)

    def store(self, out: View, is_share: bool = False) -> None:
        """`out` has a row for each head."""
        for head in self.k.range(self.group):
            scale = reciprocal_or_zero(total := self.totals[head].to(F32))
            for lanes in self.k.vector_range(self.value_dim):
                out[head, lanes] = self.results[head, lanes].to(F32) * scale
            if is_share:
                out[head, self.value_dim], out[head, self.value_dim + 1] = self.peaks[head], total

    def _vectors(self, size: int) -> list[Lanes]:
        return [self.k.first_lanes(left, size, self.k.lanes) for left in range(0, size, self.k.lanes)]

    def _fetch(self, first: Value, step: Value, turn: int = 0, turns: int = 1) -> None:
        """Asks for half a row of the keys and values of the block at `first`, or for one turn's part of that.

        Each product has a step for each key, so the two keep the memory busy all along. On Zen 3 that is 15% faster
        than fetching the values during one product and the next keys during the other.
        """
        row, half = divmod(step, 2)
        lines = []
        for rows in (self.unit.keys, self.unit.values):
            size = rows.dtype.nbytes(upper(rows.shape[1])) // 2
            lines += [rows.at(first + row).pointer.offset(half * size + line) for line in range(0, size, 64)]
        for line in lines[turn::turns]:
            self.k.prefetch(line, level=2)

    def _multiply_keys(self, first: Value, count: Value, following: Value) -> None:
        """Leaves each score as a vector whose lanes are still to be added."""
        k, heads = self.k, range(self.group)
        together = max(keys for keys in (1, 2, 4) if keys * self.group <= _SCORES_AT_ONCE)
        for top in k.range(0, count, together):
            rows = [self.unit.keys.at(first + (top + row).at_most(count - 1)) for row in range(together)]
            sums = {(head, row): k.variable(F32, 0, k.lanes) for head in heads for row in range(together)}
            for row in range(together):
                self._fetch(following, top + row)
            for lanes in self._vectors(self.dim):
                queries, keys = [self.queries[head, lanes] for head in heads], [key[lanes] for key in rows]
                for (head, row), total in sums.items():
                    total.value = keys[row].fma(queries[head], total.value)
            for (head, row), total in sums.items():
                self.products[top + row, head, Lanes(0, k.lanes)] = total.value

    def _softmax(self, head: Value, token: Value, first: Value, count: Value) -> None:
        k, unit = self.k, self.unit
        peaks = k.variable(F32, self.peaks[head], k.lanes)
        for row in k.range(0, count, k.lanes):
            live, lanes = k.first_lanes(row, count, k.lanes), Lanes(row, k.lanes)
            scores = totals([self.products[row + lane, head, Lanes(0, k.lanes)] for lane in range(k.lanes)])
            if unit.mask is not None:
                scores, self.allowed[head, lanes] = unit.masked(scores, unit.mask[head, token, live + first])
            self.weights[head, lanes] = scores = live.keep(scores, -inf)
            peaks.value = peaks.value.at_least(scores)
        peak = peaks.value.fold(Value.at_least)
        total = k.variable(F32, 0, k.lanes)
        for row in k.range(0, count, k.lanes):
            lanes = Lanes(row, k.lanes)
            self.weights[head, lanes] = weights = function("quick_exp", self.weights[head, lanes] - peak)
            total.value += weights
        factor = function("quick_exp", self.peaks[head] - peak).to(F64)
        self.peaks[head], self.totals[head] = peak, self.totals[head].fma(factor, total.value.total().to(F64))
        for lanes in k.vector_range(self.value_dim):
            self.results[head, lanes] *= factor

    def _add_values(self, first: Value, count: Value, following: Value) -> None:
        k, vectors = self.k, self._vectors(self.value_dim)
        at_once = even_share(len(vectors), k.isa.float_tile.rows * k.isa.float_tile.vectors // self.group)
        starts = range(0, len(vectors), at_once)
        for turn, start in enumerate(starts):
            places = [(head, lanes) for lanes in vectors[start : start + at_once] for head in range(self.group)]
            if self.group > at_once:  # the operands that stay in registers are the fewer ones
                places.sort(key=lambda place: place[0])
            sums = [k.variable(F32, 0, k.lanes) for _ in places]
            for row in k.range(count):
                self._fetch(following, KEYS + row, turn, len(starts))
                for (head, lanes), total in zip(places, sums, strict=True):
                    added = self.unit.values[first + row, lanes].fma(self.weights[head, row], total.value)
                    hidden = self.unit.mask is not None
                    total.value = self.allowed[head, row].select(added, total.value) if hidden else added
            for place, total in zip(places, sums, strict=True):
                self.results[place] += total.value.to(F64)


def merge(out: View, shares: View, count: Value) -> None:
    """Makes one head's result from those of its first so many shares."""
    k, size = out.k, upper(out.shape[0])
    weights, peak, total = k.scratch(FLOAT32, upper(shares.shape[0])), k.variable(F32, LOWEST), k.accumulator(F32)
    peaks, totals = (shares.permuted((1, 0)).at(size + extra) for extra in range(SHARE_EXTRAS))
    for share in k.range(count):
        peak.value = peak.value.at_least(peaks[share])
    for lanes in k.vector_range(count):
        weights[lanes] = weight = totals[lanes] * function("quick_exp", peaks[lanes] - peak.value)
        total.add(weight, lanes)
    scale = reciprocal_or_zero(total.total())
    for lanes in k.vector_range(size):
        merged = k.variable(F32, 0, k.lanes)
        for share in k.range(count):
            merged.value = shares[share, lanes].fma(weights[share] * scale, merged.value)
        out[lanes] = merged.value
