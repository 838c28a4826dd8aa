"""Attention for many tokens. Each lane is one query, so both products are register tiles, and the softmax
needs no sums across lanes.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from math import inf
from typing import ClassVar

from ggjit.graph.dims import same, upper
from ggjit.graph.dtypes import FLOAT32, FLOAT64, INT32, INT64
from ggjit.graph.layout import Layout
from ggjit.kernels.cpu.attention.unit import AttentionUnit, reciprocal_or_zero
from ggjit.kernels.cpu.loops.generator import function
from ggjit.kernels.cpu.memory import Lanes, View
from ggjit.kernels.cpu.shuffles import transposed
from ggjit.kernels.jit.builder import Variable
from ggjit.kernels.jit.values import BIT, F32, F64, I32, Index, Value
from ggjit.loops.series import LOWEST

AHEAD = 8  # tokens; a head's rows lie too far apart for the hardware to fetch, which costs MiniLM 2% on Zen 3
_BLOCK = 3072  # the most keys that are summed in float32; with 131,072, like terms can lose 1e-9


class Tiled(ABC):
    """Queries are numbered token by token, and lie in *strips* of one register tile's width."""

    QUERIES: ClassVar[int]
    """The most queries in a unit. They share the conversion of keys and values."""
    KEYS: ClassVar[int]
    """How many are taken at a time. It divides `_BLOCK`."""

    def __init__(self, unit: AttentionUnit) -> None:
        self.unit, self.k, self.width = unit, unit.k, self._strip_width(unit)
        k = unit.k
        self.dim, self.value_dim = upper(unit.keys.shape[1]), upper(unit.values.shape[1])
        strips = self.QUERIES // self.width
        self.queries, self.results = (
            k.scratch(FLOAT32, strips, size + -size % k.lanes, self.width) for size in (self.dim, self.value_dim)
        )
        self.peaks, self.totals = (k.scratch(FLOAT32, strips, self.width) for _ in range(2))
        self.starts, self.stops = (k.scratch(INT32, strips, self.width) for _ in range(2))
        self.mask_rows = k.scratch(INT64, strips, self.width)
        self.weights = k.scratch(FLOAT32, self.KEYS, self.width)
        self.count = unit.tokens * unit.group
        self.strips, _ = divmod(k.index(self.count + self.width - 1), self.width)

    def run(self) -> Value:
        """Returns whether any result is not finite."""
        k = self.k
        start, stop = self._load_queries()
        for first in k.range(start, stop, self.KEYS):
            count = (stop - first).at_most(self.KEYS)
            self._stage(first, count)
            for strip in k.range(self.strips):
                self._attend(strip, first, count)
            if upper(self.unit.key_count) > _BLOCK:
                done, is_last = first + self.KEYS - start, first + self.KEYS >= stop
                with k.when((stop - start > _BLOCK) & ((divmod(done, _BLOCK)[1] == 0) | is_last)):
                    self._end_block(done <= _BLOCK, is_last)
        return self._store_results()

    @abstractmethod
    def _strip_width(self, unit: AttentionUnit) -> int:
        """The number of queries in a strip."""

    @abstractmethod
    def _stage(self, first: Value, count: Value) -> None:
        """Converts some keys and values to the form in which the strips meet them."""

    @abstractmethod
    def _score(self, strip: Value, count: Value) -> None:
        """Sets `weights` to a strip's scores for the first staged keys."""

    @abstractmethod
    def _exponentiate(self, count: Value, peak: Value) -> Value:
        """Turns the scores into the weights that `_add_values` takes, and returns their sum."""

    @abstractmethod
    def _add_values(self, results: View, count: Value, factors: View) -> None:
        """Scales a strip's results by the factors, and adds the weighted values."""

    def _vectors(self) -> list[Lanes]:
        return [Lanes(left, self.k.lanes) for left in range(0, self.width, self.k.lanes)]

    def _groups(self, count: Index) -> Iterator[tuple[Value, Value, Value]]:
        """Loops over the queries a vector at a time, giving the strip, the place in it, and the first one's number."""
        for first in self.k.range(0, count, self.k.lanes):
            yield *divmod(first, self.width), first

    def _load_queries(self) -> tuple[Value, Value]:
        """Transposes the queries into strips, and returns the range of keys that any of them sees."""
        k, unit = self.k, self.unit
        square, whole = k.scratch(FLOAT32, k.lanes, k.lanes), Lanes(0, k.lanes)
        earliest, latest = Variable(k.index(k.size(unit.key_count))), Variable(k.index(0))
        for query in k.range(self.strips * self.width):
            strip, lane = divmod(query, self.width)
            token, head = divmod(query.at_most(self.count - 1), unit.group)  # spare lanes repeat the last query
            start, stop = unit.visible(unit.first + token)
            self.starts[strip, lane], self.stops[strip, lane] = start, stop
            earliest.value, latest.value = earliest.value.at_most(start), latest.value.at_least(stop)
            self.peaks[strip, lane], self.totals[strip, lane] = LOWEST, 0
            if unit.mask is not None:
                head_stride, token_stride = map(k.size, unit.mask.strides[:2])
                self.mask_rows[strip, lane] = head * head_stride + (unit.first + token) * token_stride
        for strip, left, first in self._groups(self.strips * self.width):
            for lanes in k.vector_range(self.dim):
                for lane in k.range(k.lanes):
                    token, head = divmod((first + lane).at_most(self.count - 1), unit.group)
                    for view in (unit.queries, unit.out):
                        k.prefetch(view.at(head, unit.first + token + AHEAD, lanes.start).pointer)
                    square[lane, whole] = unit.queries[head, unit.first + token, lanes] * unit.options.scale
                for row, column in enumerate(transposed([square[lane, whole] for lane in range(k.lanes)])):
                    self.queries[strip, lanes.start + row, Lanes(left, k.lanes)] = column
        for strip in k.range(self.strips):
            for feature in k.range(self.value_dim):
                self.results[strip, feature, Lanes(0, self.width)] = 0
        return earliest.value, latest.value

    def _attend(self, strip: Value, first: Value, available: Value) -> None:
        k, everyone = self.k, Lanes(0, self.width)
        starts, stops = self.starts[strip, everyone], self.stops[strip, everyone]
        count = (k.index(stops.fold(Value.at_least)) - first).at_most(available)
        with k.when((count > 0) & (k.index(starts.fold(Value.at_most)) < first + count)):
            self._score(strip, count)
            somehow_hidden = ((starts > first.to(I32)) | (stops < (first + count).to(I32))).any()
            if self.unit.mask is not None:
                self._mask(strip, first, count, self.unit.mask)
            with k.when(somehow_hidden):
                self._hide(strip, first, count)
            self._add_values(self.results.at(strip), count, self._softmax(strip, count))

    def _mask(self, strip: Value, first: Value, count: Value, mask: View) -> None:
        k = self.k
        is_padding = all(same(stride, 0) for _, stride in Layout(mask.shape[:2], mask.strides[:2]).runs())
        for row in k.range(count):
            column = mask.advanced((first + row) * k.size(mask.strides[2])).laid_out(Layout((1,), (1,)))
            for lanes in self._vectors():
                entries = column[0].splat(k.lanes) if is_padding else column.gather(self.mask_rows[strip, lanes], lanes)
                self.weights[row, lanes], _ = self.unit.masked(self.weights[row, lanes], entries)

    def _hide(self, strip: Value, first: Value, count: Value) -> None:
        k = self.k
        for row in k.range(count):
            key = first + row
            for lanes in k.vector_range(self.width):
                visible = (self.starts[strip, lanes] <= key.to(I32)) & (self.stops[strip, lanes] > key.to(I32))
                self.weights[row, lanes] = visible.select(self.weights[row, lanes], -inf)

    def _softmax(self, strip: Value, count: Value) -> View:
        """Turns the scores into weights, and returns the factors that rescale the results so far."""
        k, everyone = self.k, Lanes(0, self.width)
        old_peak = self.peaks[strip, everyone]
        peaks = [Variable(old_peak) for _ in range(2)]  # two chains hide the latency
        for row in k.range(0, count, 2):
            for peak, own in zip(peaks, (row, (row + 1).at_most(count - 1)), strict=True):
                peak.value = peak.value.at_least(self.weights[own, everyone])
        new_peak = peaks[0].value.at_least(peaks[1].value)
        total = self._exponentiate(count, new_peak)
        factors = k.scratch(FLOAT32, self.width)
        factors[everyone] = factor = function("quick_exp", old_peak - new_peak)
        self.peaks[strip, everyone] = new_peak
        self.totals[strip, everyone] = self.totals[strip, everyone].fma(factor, total)
        return factors

    def _end_block(self, is_first: Value, is_last: Value) -> None:
        """Moves the results and totals into sums in float64. After the last block, moves those back."""
        k, everyone = self.k, Lanes(0, self.width)
        long_results, long_totals = (k.scratch(FLOAT64, *map(upper, x.shape)) for x in (self.results, self.totals))
        peaks = k.scratch(FLOAT32, *map(upper, self.peaks.shape))

        def move(short: View, long: View, factor: Value) -> None:
            long[everyone] = total = is_first.select(0, long[everyone] * factor) + short[everyone].to(F64)
            short[everyone] = is_last.select(total.to(F32), 0)

        for strip in k.range(self.strips):
            factor = function("quick_exp", peaks[strip, everyone] - self.peaks[strip, everyone]).to(F64)
            peaks[strip, everyone] = self.peaks[strip, everyone]
            move(self.totals.at(strip), long_totals.at(strip), factor)
            for row in k.range(self.value_dim):
                move(self.results.at(strip, row), long_results.at(strip, row), factor)

    def _store_results(self) -> Value:
        k, unit = self.k, self.unit
        spoilt, square, whole = k.variable(BIT, 0, k.lanes), k.scratch(FLOAT32, k.lanes, k.lanes), Lanes(0, k.lanes)
        for strip, left, first in self._groups(self.count):
            own = Lanes(left, k.lanes)
            scale = reciprocal_or_zero(self.totals[strip, own])
            for lanes in k.vector_range(self.value_dim):
                rows = [self.results[strip, lanes.start + row, own] * scale for row in range(k.lanes)]
                for row, column in enumerate(transposed(rows)):
                    square[row, whole] = column
                for lane in k.range((self.count - first).at_most(k.lanes)):
                    token, head = divmod(first + lane, unit.group)
                    unit.out[head, unit.first + token, lanes] = result = lanes.keep(square[lane, whole], 0)
                    spoilt.value |= ~result.is_finite()
        return spoilt.value.any()
