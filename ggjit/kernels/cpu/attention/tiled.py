"""Attention for many tokens. Each lane is one query, so both products are register tiles, and the softmax
needs no sums across lanes.
"""

from __future__ import annotations

from collections.abc import Iterator
from math import inf

from ggjit.graph.dims import same, upper
from ggjit.graph.dtypes import FLOAT32, FLOAT64, INT32, INT64
from ggjit.graph.layout import Layout
from ggjit.kernels.cpu.attention.unit import AttentionUnit, prefetch_row, reciprocal_or_zero
from ggjit.kernels.cpu.loops.generator import function
from ggjit.kernels.cpu.memory import Lanes, View
from ggjit.kernels.jit.builder import Variable
from ggjit.kernels.jit.values import BIT, F32, F64, I32, Index, Value
from ggjit.loops.series import LOWEST

QUERIES = 128
"""The most queries in a unit. They share the conversion of each tile of keys and values to float32."""
_KEYS = 48
_BLOCK = 64 * _KEYS  # the most keys that are summed in float32; with 131,072, like terms can lose 1e-9
_AHEAD = 8  # tokens; a head's rows lie too far apart for the hardware to fetch, which costs MiniLM 2% on Zen 3
_UNROLLED = 4  # steps of a product in a turn of its loop


class Tiled:
    """Queries are numbered token by token, and lie in *strips* of one register tile's width."""

    def __init__(self, unit: AttentionUnit) -> None:
        self.unit, self.k = unit, unit.k
        k, self.tile = unit.k, unit.k.isa.float_tile
        self.dim, self.value_dim = upper(unit.keys.shape[1]), upper(unit.values.shape[1])
        self.width = self.tile.vectors * k.lanes
        strips = QUERIES // self.width
        self.queries = k.scratch(FLOAT32, strips, self.dim, self.width)
        self.results = k.scratch(FLOAT32, strips, self.value_dim, self.width)
        self.peaks, self.totals = (k.scratch(FLOAT32, strips, self.width) for _ in range(2))
        self.starts, self.stops = (k.scratch(INT32, strips, self.width) for _ in range(2))
        self.mask_rows = k.scratch(INT64, strips, self.width)
        self.keys, self.values = (k.scratch(FLOAT32, _KEYS, self.dim), k.scratch(FLOAT32, _KEYS, self.value_dim))
        self.weights = k.scratch(FLOAT32, _KEYS, self.width)
        self.count = unit.tokens * unit.group
        self.strips, _ = divmod(k.index(self.count + self.width - 1), self.width)

    def run(self) -> Value:
        """Returns whether any result is not finite."""
        k = self.k
        start, stop = self._load_queries()
        for first in k.range(start, stop, _KEYS):
            count = (stop - first).at_most(_KEYS)
            for key in k.range(count):
                for staged, source in ((self.keys, self.unit.keys), (self.values, self.unit.values)):
                    prefetch_row(source.at(first + key + _AHEAD))
                    for lanes in k.vector_range(source.shape[1]):
                        staged[key, lanes] = source[first + key, lanes]
            for strip in k.range(self.strips):
                self._attend(strip, first, count)
            if upper(self.unit.key_count) > _BLOCK:
                done, is_last = first + _KEYS - start, first + _KEYS >= stop
                with k.when((stop - start > _BLOCK) & ((divmod(done, _BLOCK)[1] == 0) | is_last)):
                    self._end_block(done <= _BLOCK, is_last)
        return self._store_results()

    def _vectors(self) -> list[Lanes]:
        return [Lanes(left, self.k.lanes) for left in range(0, self.width, self.k.lanes)]

    def _load_queries(self) -> tuple[Value, Value]:
        """Transposes the queries into strips, and returns the range of keys that any of them sees."""
        k, unit = self.k, self.unit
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
            for view in (unit.queries, unit.out):
                prefetch_row(view.at(head, unit.first + token + _AHEAD))
            for lanes in k.vector_range(self.dim):
                self.queries[strip, lanes, lane] = unit.queries[head, unit.first + token, lanes] * unit.options.scale
        for strip in k.range(self.strips):
            for row in k.range(self.value_dim):
                self.results[strip, row, Lanes(0, self.width)] = 0
        return earliest.value, latest.value

    def _attend(self, strip: Value, first: Value, available: Value) -> None:
        k, everyone = self.k, Lanes(0, self.width)
        starts, stops = self.starts[strip, everyone], self.stops[strip, everyone]
        count = (k.index(stops.fold(Value.at_least)) - first).at_most(available)
        with k.when((count > 0) & (k.index(starts.fold(Value.at_most)) < first + count)):
            for top in k.range(0, count, self.tile.rows):
                scores = self._product(self.keys, top, self.tile.rows, self.queries.at(strip), self.dim)
                for row, lanes, score in scores:
                    self.weights[row, lanes] = score
            somehow_hidden = ((starts > first.to(I32)) | (stops < (first + count).to(I32))).any()
            if self.unit.mask is not None:
                self._mask(strip, first, count, self.unit.mask)
            with k.when(somehow_hidden):
                self._hide(strip, first, count)
            factors = self._softmax(strip, count)

            results, whole = self.results.at(strip), self.value_dim - self.value_dim % self.tile.rows
            for rows, start, stop in ((self.tile.rows, 0, whole), (self.value_dim - whole, whole, self.value_dim)):
                for top in k.range(start, stop, max(rows, 1)):
                    sums = self._product(self.values.permuted((1, 0)), top, rows, self.weights, count)
                    for row, lanes, total in sums:
                        results[row, lanes] = results[row, lanes].fma(factors[lanes], total)

    def _product(
        self, scalars: View, top: Value, rows: int, vectors: View, depth: Index
    ) -> Iterator[tuple[Value, Lanes, Value]]:
        """A register tile of `scalars @ vectors`, as its rows, lanes and values."""
        k = self.k
        places = [(top + row, lanes) for row in range(rows) for lanes in self._vectors()]
        totals = [k.variable(F32, 0, k.lanes) for _ in places]
        whole = depth & -_UNROLLED
        for start, stop, count in ((0, whole, _UNROLLED), (whole, depth, 1)):
            for first in k.range(start, stop, count):
                for step in (first + offset for offset in range(count)):
                    for (row, lanes), total in zip(places, totals, strict=True):
                        total.value = vectors[step, lanes].fma(scalars[row, step], total.value)
        return ((row, lanes, total.value) for (row, lanes), total in zip(places, totals, strict=True))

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
        peak = Variable(old_peak)
        for row in k.range(count):
            peak.value = peak.value.at_least(self.weights[row, everyone])
        total = k.variable(F32, 0, self.width)
        for row in k.range(count):
            self.weights[row, everyone] = weight = function("quick_exp", self.weights[row, everyone] - peak.value)
            total.value += weight
        factors = k.scratch(FLOAT32, self.width)
        factors[everyone] = factor = function("quick_exp", old_peak - peak.value)
        self.peaks[strip, everyone] = peak.value
        self.totals[strip, everyone] = self.totals[strip, everyone].fma(factor, total.value)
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
        spoilt = k.variable(BIT, 0, k.lanes)
        for query in k.range(self.count):
            (strip, lane), (token, head) = divmod(query, self.width), divmod(query, unit.group)
            scale = reciprocal_or_zero(self.totals[strip, lane])
            for lanes in k.vector_range(self.value_dim):
                unit.out[head, unit.first + token, lanes] = result = self.results[strip, lanes, lane] * scale
                spoilt.value |= ~result.is_finite()
        return spoilt.value.any()
