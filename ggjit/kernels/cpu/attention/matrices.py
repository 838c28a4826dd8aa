"""Attention for many tokens on a matrix unit, for keys and values of 16 bits.

The unit multiplies bfloat16, which is too coarse for scores. So each operand is written as a sum of bfloat16 *terms*,
each 2⁻⁸ of the one before, and the products of terms that float32 would notice are all added up.
"""

from __future__ import annotations

from collections.abc import Iterator

from ggjit.graph.dtypes import BFLOAT16, BYTES, FLOAT32
from ggjit.kernels.cpu import halves
from ggjit.kernels.cpu.attention.tiled import AHEAD, Tiled
from ggjit.kernels.cpu.attention.unit import AttentionUnit, prefetch_row
from ggjit.kernels.cpu.loops.generator import function
from ggjit.kernels.cpu.matrices import BLOCK, DEPTH, ROW_BYTES, SIDE
from ggjit.kernels.cpu.memory import Lanes, View
from ggjit.kernels.cpu.shuffles import transposed
from ggjit.kernels.jit.values import F32, I16, I32, Index, Value

_QUERY_TERMS = 3  # which is exact: an error in a score grows with the score
_WEIGHT_TERMS = 2


def _terms(values: Value, count: int) -> Iterator[Value]:
    """Yields bits whose upper halves are the terms. Those of a value that is not finite are not all finite."""
    for _ in range(count):
        yield (rounded := values.bitcast(I32) + 0x8000)
        values -= (rounded & -0x10000).bitcast(F32)


def _stored_terms(view: View) -> int:
    return 1 if view.dtype is BFLOAT16 else 2


class TiledInMatrices(Tiled):
    """Keys and transposed values are left tiles, and queries and weights right ones. Sizes are padded with zeros."""

    QUERIES, KEYS = 256, 128

    def __init__(self, unit: AttentionUnit) -> None:
        super().__init__(unit)
        assert unit.k.isa.matrix_unit is not None
        self.matrices = unit.k.isa.matrix_unit(unit.k)
        self.slices, self.value_blocks = -(-self.dim // DEPTH), -(-self.value_dim // BLOCK)
        key_blocks = self.KEYS // BLOCK
        self.query_tiles = self._pairs_of_tiles(self.QUERIES // BLOCK, self.slices, _QUERY_TERMS)
        self.key_tiles = self._pairs_of_tiles(key_blocks, self.slices, _stored_terms(unit.keys))
        self.value_tiles = self._pairs_of_tiles(self.value_blocks, key_blocks, _stored_terms(unit.values))
        self.weight_tiles = self._pairs_of_tiles(key_blocks, _WEIGHT_TERMS)
        self.sums = self.k.scratch(FLOAT32, self.value_blocks * BLOCK, BLOCK)

    def _strip_width(self, unit: AttentionUnit) -> int:
        return BLOCK

    def _pairs_of_tiles(self, *shape: int) -> View:
        return self.k.scratch(BYTES, *shape, 2, SIDE, ROW_BYTES)

    def run(self) -> Value:
        with self.matrices.session():
            return super().run()

    def _store_pairs(self, tiles: View, half: Index, row: Index, first: Value, second: Value) -> None:
        """Stores one row of a tile for each term."""
        count = int(tiles.shape[0])
        for term, pair in enumerate(zip(_terms(first, count), _terms(second, count), strict=True)):
            tiles.at(term, half, row).pointer.store(halves.join_pairs(*pair))

    def _load_queries(self) -> tuple[Value, Value]:
        k, visible = self.k, super()._load_queries()
        for strip in k.range(self.strips):
            for pair in k.range(self.slices * SIDE):
                piece, row = divmod(pair, SIDE)
                for half, lanes in enumerate(self._vectors()):
                    steps = (
                        (step < self.dim).select(self.queries[strip, step, lanes], 0)
                        for step in (2 * pair, 2 * pair + 1)
                    )
                    self._store_pairs(self.query_tiles.at(strip, piece), half, row, *steps)
        return visible

    def _stage(self, first: Value, count: Value) -> None:
        k, keys, values = self.k, self.unit.keys, self.unit.values
        for key in k.range(count):
            prefetch_row(keys.at(first + key + AHEAD))
            prefetch_row(values.at(first + key))
            block, row = divmod(key, BLOCK)
            for piece in k.range(self.slices):
                row_values = keys[first + key, self._within(piece * DEPTH, self.dim, DEPTH)]
                for term, bits in enumerate(_terms(row_values, _stored_terms(keys))):
                    self.key_tiles.at(block, piece, term, 0, row).pointer.store((bits >> 16).to(I16))
        words = k.scratch(BYTES, _stored_terms(values), 1, SIDE, ROW_BYTES)
        for top in k.range(0, count, DEPTH):
            for left in k.range(0, self.value_blocks * BLOCK, SIDE):
                lanes = self._within(left, self.value_dim, SIDE)
                for row in k.range(SIDE):
                    pair = (top + 2 * row, top + 2 * row + 1)
                    steps = ((key < count).select(values[first + key.at_most(count - 1), lanes], 0) for key in pair)
                    self._store_pairs(words, 0, row, *steps)
                block, half = divmod(left / SIDE, 2)
                for part in k.range(_stored_terms(values)):
                    rows = [words.at(part, 0, line).pointer.load(I32, SIDE) for line in range(SIDE)]
                    for line, column in enumerate(transposed(rows)):
                        self.value_tiles.at(block, top / DEPTH, part, half, line).pointer.store(column)

    def _within(self, start: Value, size: int, lanes: int) -> Lanes:
        return self.k.first_lanes(start, size, lanes) if size % DEPTH else Lanes(start, lanes)

    def _multiply(self, lefts: View, rights: View) -> None:
        """Adds the products of the terms of one slice, but for those that are smaller than the last right term."""
        held = -1, -1
        for left in range(int(lefts.shape[0])):
            for right in range(int(rights.shape[0]) - left)[:: 1 if left else -1]:  # so that one side stays loaded
                left_tiles, right_tiles = (
                    [None if term == last else side.at(term, half).pointer for half in range(2)]
                    for side, term, last in zip((lefts, rights), (left, right), held, strict=True)
                )
                self.matrices.multiply_block(left_tiles, right_tiles)
                held = left, right

    def _score(self, strip: Value, count: Value) -> None:
        k = self.k
        for top in k.range(0, count, BLOCK):
            with self.matrices.summing(self.weights.at(top).pointer, 4 * BLOCK):
                for piece in k.range(self.slices):
                    self._multiply(self.key_tiles.at(top / BLOCK, piece), self.query_tiles.at(strip, piece))

    def _exponentiate(self, count: Value, peak: Value) -> Value:
        k, everyone = self.k, Lanes(0, BLOCK)
        padded, total = count + DEPTH - 1 & -DEPTH, k.variable(F32, 0, BLOCK)
        for key in k.range(count, padded):
            self.weights[key, everyone] = -float("inf")
        for key in k.range(0, padded, 2):
            pair = [function("quick_exp", self.weights[key + step, everyone] - peak) for step in range(2)]
            total.value += pair[0] + pair[1]
            block, row = divmod(key >> 1, SIDE)
            for half, steps in enumerate(zip(*(each.halves() for each in pair), strict=True)):
                self._store_pairs(self.weight_tiles.at(block), half, row, *steps)
        return total.value

    def _add_values(self, results: View, count: Value, factors: View) -> None:
        k, everyone = self.k, Lanes(0, BLOCK)
        for block in k.range(self.value_blocks):
            with self.matrices.summing(self.sums.at(block * BLOCK).pointer, 4 * BLOCK):
                for top in k.range(0, count, DEPTH):
                    self._multiply(self.value_tiles.at(block, top / DEPTH), self.weight_tiles.at(top / DEPTH))
        factor = factors[everyone]
        for row in k.range(self.value_dim):
            results[row, everyone] = results[row, everyone].fma(factor, self.sums[row, everyone])
