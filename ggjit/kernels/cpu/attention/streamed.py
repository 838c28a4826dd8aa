"""Attention for one token. Vectors lie along the head's dimension, and each key is read once for the group.

Hidden keys are passed over rather than weighted by zero, so whatever they hold has no effect.
"""

from __future__ import annotations

from math import inf

from ggjit.graph.dims import upper
from ggjit.graph.dtypes import BOOL, FLOAT32, FLOAT64
from ggjit.kernels.cpu.attention.unit import AttentionUnit, prefetch_row, reciprocal_or_zero
from ggjit.kernels.cpu.loops.generator import function
from ggjit.kernels.cpu.memory import Lanes
from ggjit.kernels.jit.values import F32, F64, Value, totals
from ggjit.loops.series import LOWEST

_KEYS = 128  # they are summed in float32, and their blocks in float64
_PREFETCH_KEYS = 16


class Streamed:
    def __init__(self, unit: AttentionUnit) -> None:
        self.unit, self.k, self.group = unit, unit.k, unit.group
        k = unit.k
        self.dim, self.value_dim = upper(unit.keys.shape[1]), upper(unit.values.shape[1])
        self.queries = k.scratch(FLOAT32, self.group, self.dim)
        self.results = k.scratch(FLOAT64, self.group, self.value_dim)
        self.peaks, self.totals = k.scratch(FLOAT32, self.group), k.scratch(FLOAT64, self.group)
        self.products = k.scratch(FLOAT32, self.group, _KEYS, k.lanes)
        self.weights, self.allowed = k.scratch(FLOAT32, self.group, _KEYS), k.scratch(BOOL, self.group, _KEYS)

    def run(self, token: Value) -> None:
        k, unit = self.k, self.unit
        for head in k.range(self.group):
            self.peaks[head], self.totals[head] = LOWEST, 0
            for lanes in k.vector_range(self.dim):
                self.queries[head, lanes] = unit.queries[head, token, lanes] * unit.options.scale
            for lanes in k.vector_range(self.value_dim):
                self.results[head, lanes] = 0
        start, stop = unit.visible(token)
        for first in k.range(start, stop, _KEYS):
            count = (stop - first).at_most(_KEYS)
            self._multiply_keys(first, count)
            for head in k.range(self.group):
                self._softmax(head, token, first, count)
            self._add_values(first, count)
        for head in k.range(self.group):
            scale = reciprocal_or_zero(self.totals[head].to(F32))
            for lanes in k.vector_range(self.value_dim):
                unit.out[head, token, lanes] = self.results[head, lanes].to(F32) * scale

    def _vectors(self, size: int) -> list[Lanes]:
        return [self.k.first_lanes(left, size, self.k.lanes) for left in range(0, size, self.k.lanes)]

    def _multiply_keys(self, first: Value, count: Value) -> None:
        """Leaves each score as a vector whose lanes are still to be added."""
        k, keys, values = self.k, self.unit.keys, self.unit.values
        for row in k.range(count):
            prefetch_row(keys.at(first + row + _PREFETCH_KEYS))
            prefetch_row(values.at(first + row), level=2)
            sums = [k.variable(F32, 0, k.lanes) for _ in range(self.group)]
            for lanes in self._vectors(self.dim):
                key = keys[first + row, lanes]
                for head, total in enumerate(sums):
                    total.value = key.fma(self.queries[head, lanes], total.value)
            for head, total in enumerate(sums):
                self.products[head, row, Lanes(0, k.lanes)] = total.value

    def _softmax(self, head: Value, token: Value, first: Value, count: Value) -> None:
        k, unit = self.k, self.unit
        peaks = k.variable(F32, self.peaks[head], k.lanes)
        for row in k.range(0, count, k.lanes):
            live, lanes = k.first_lanes(row, count, k.lanes), Lanes(row, k.lanes)
            scores = totals([self.products[head, row + lane, Lanes(0, k.lanes)] for lane in range(k.lanes)])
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

    def _add_values(self, first: Value, count: Value) -> None:
        k, vectors = self.k, self._vectors(self.value_dim)
        at_once = max(1, k.isa.float_tile.rows * k.isa.float_tile.vectors // self.group)
        for start in range(0, len(vectors), at_once):
            places = [(head, lanes) for lanes in vectors[start : start + at_once] for head in range(self.group)]
            sums = [k.variable(F32, 0, k.lanes) for _ in places]
            for row in k.range(count):
                for (head, lanes), total in zip(places, sums, strict=True):
                    added = self.unit.values[first + row, lanes].fma(self.weights[head, row], total.value)
                    hidden = self.unit.mask is not None
                    total.value = self.allowed[head, row].select(added, total.value) if hidden else added
            for place, total in zip(places, sums, strict=True):
                self.results[place] += total.value.to(F64)
