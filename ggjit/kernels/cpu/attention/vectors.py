"""Attention for many tokens, with both products in float32 on the vector units."""

from __future__ import annotations

from collections.abc import Iterator

from ggjit.graph.dtypes import FLOAT32
from ggjit.kernels.cpu.attention.tiled import AHEAD, Tiled
from ggjit.kernels.cpu.attention.unit import AttentionUnit, prefetch_row
from ggjit.kernels.cpu.loops.generator import function
from ggjit.kernels.cpu.memory import Lanes, View
from ggjit.kernels.jit.values import F32, Index, Value

_UNROLLED = 4  # steps of a product in a turn of its loop


class TiledInVectors(Tiled):
    QUERIES, KEYS = 128, 48

    def __init__(self, unit: AttentionUnit) -> None:
        k, self.tile = unit.k, unit.k.isa.float_tile
        super().__init__(unit)
        self.keys, self.values = (k.scratch(FLOAT32, self.KEYS, size) for size in (self.dim, self.value_dim))

    def _strip_width(self, unit: AttentionUnit) -> int:
        return self.tile.vectors * unit.k.lanes

    def _stage(self, first: Value, count: Value) -> None:
        k = self.k
        for key in k.range(count):
            for staged, source in ((self.keys, self.unit.keys), (self.values, self.unit.values)):
                prefetch_row(source.at(first + key + AHEAD))
                for lanes in k.vector_range(source.shape[1]):
                    staged[key, lanes] = source[first + key, lanes]

    def _score(self, strip: Value, count: Value) -> None:
        for top in self.k.range(0, count, self.tile.rows):
            for row, lanes, score in self._product(self.keys, top, self.tile.rows, self.queries.at(strip), self.dim):
                self.weights[row, lanes] = score

    def _exponentiate(self, count: Value, peak: Value) -> Value:
        total, everyone = self.k.variable(F32, 0, self.width), Lanes(0, self.width)
        for row in self.k.range(count):
            self.weights[row, everyone] = weight = function("quick_exp", self.weights[row, everyone] - peak)
            total.value += weight
        return total.value

    def _add_values(self, results: View, count: Value, factors: View) -> None:
        whole = self.value_dim - self.value_dim % self.tile.rows
        for rows, start, stop in ((self.tile.rows, 0, whole), (self.value_dim - whole, whole, self.value_dim)):
            for top in self.k.range(start, stop, max(rows, 1)):
                for row, lanes, total in self._product(self.values.permuted((1, 0)), top, rows, self.weights, count):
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
