"""Multiplies one unit of a product with vector instructions: a block of rows by a group of panels.

Whole tiles of rows share each stretch of a panel, decoded once into a stage that stays in L1. The rows left over, which
is all of them when there are few, stream the panel through registers.

This is most of a product's code, and it depends on no size, so a model compiles it once for each weight format.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from ggjit.graph.dtypes import BYTES, FLOAT64
from ggjit.kernels.cpu.dots import WeightVectors
from ggjit.kernels.cpu.kernel import KernelBuilder
from ggjit.kernels.cpu.memory import Lanes
from ggjit.kernels.cpu.products.arithmetic import Arithmetic, IntegerArithmetic, StoredSums
from ggjit.kernels.cpu.products.blocking import LONGEST_SUM, longest_stretch, whole_tiles
from ggjit.kernels.cpu.products.code_panels import CodePanels
from ggjit.kernels.cpu.products.exact_bytes import ByteArithmetic
from ggjit.kernels.cpu.products.operands import LINE, Operands, Stretch
from ggjit.kernels.cpu.products.outliers import listed
from ggjit.kernels.jit.values import F32, F64, I32, Index, Value

_PREFETCH_BYTES = 1024  # in each stream; on Zen 3, 512 and 2,048 are a few percent slower, and none up to 10%
_FEW_TILES = 4


def multiply_unit(k: KernelBuilder, *arguments: Any) -> None:
    arithmetic, has_whole_tiles, streamed_rows, float64_sums, *operands = arguments
    _ProductUnit(k, arithmetic, has_whole_tiles, streamed_rows, float64_sums, Operands(*operands)).run()


class _ProductUnit(NamedTuple):
    """Emits `sums = records · weights`."""

    k: KernelBuilder
    arithmetic: Arithmetic
    has_whole_tiles: bool
    streamed_rows: tuple[int, ...]
    float64_sums: int
    operands: Operands

    def run(self) -> None:
        if self.float64_sums:
            self._multiply_in_blocks()
        else:
            self._multiply(0, self.operands.slices)
        if isinstance(self.arithmetic, IntegerArithmetic):
            self._add_outliers()

    def _cell(self, index: Value) -> StoredSums:
        element = self.arithmetic.element
        return StoredSums(self.operands.sums.offset(index, element), self.k.lanes, element)

    def _cells(self) -> Iterator[tuple[Lanes, StoredSums]]:
        k = self.k
        for index in k.range(0, self.operands.rows * self.operands.width, k.lanes):
            yield Lanes(index, k.lanes), self._cell(index)

    def _multiply_in_blocks(self) -> None:
        """Sums each block of the inner axis in float32, and the blocks in float64."""
        totals, block = self.k.scratch(FLOAT64, self.float64_sums), LONGEST_SUM // self.operands.panels.depth
        for lanes, _ in self._cells():
            totals[lanes] = 0
        for first in self.k.range(0, self.operands.slices, block):
            self._multiply(first, (first + block).at_most(self.operands.slices))
            for lanes, cell in self._cells():
                totals[lanes] += cell.value.to(F64)
        for lanes, cell in self._cells():
            cell.value = totals[lanes].to(F32)

    def _add_outliers(self) -> None:
        """Adds the products of the activations that were set aside when their rows were rounded."""
        k, panels = self.k, self.operands.panels
        assert isinstance(panels, CodePanels)
        for row in k.range(self.operands.rows):
            for step, value in listed(
                k, self.operands.counts.offset(row, I32), self.operands.lists.offset(row * self.operands.list_bytes)
            ):
                for panel in k.range(self.operands.panel_count):
                    start = self.operands.weights.offset(panel * self.operands.slices * panels.slice_bytes)
                    strips = [start.offset(self.operands.stream_bytes * strip) for strip in range(panels.strips)]
                    for strip, weights in enumerate(panels.floats_at(k, strips, step)):
                        column = (panel * panels.strips + strip) * k.lanes
                        cell = self._cell(row * self.operands.width + column)
                        cell.value = weights.fma(value, cell.value)

    def _start_sums(self) -> None:
        k, operands = self.k, self.operands
        if not isinstance(self.arithmetic, ByteArithmetic):
            for _, cell in self._cells():
                cell.value = k.constant(self.arithmetic.element, 0, k.lanes)
            return
        for row in k.range(operands.rows):
            first = operands.counts.offset(row, I32).load(I32).splat(k.lanes)
            for column in k.range(0, operands.width, k.lanes):
                self._cell(row * operands.width + column).value = first

    def _multiply(self, first: Index, last: Value) -> None:
        """Sets `sums` to the product over the slices from `first` up to `last`."""
        k, arithmetic, strips = self.k, self.arithmetic, self.operands.panels.strips
        self._start_sums()
        tiles = whole_tiles(arithmetic, self.operands.panels, self.operands.rows)
        if self.has_whole_tiles:
            with k.when(tiles > 0):
                for span in self.operands.spans(self.k, first, last):
                    for strip in k.range(0, self.operands.panel_count * strips, arithmetic.strips):
                        self._whole_tiles(tiles, Stretch(strip, arithmetic.strips, *span))
        for panel in k.range(self.operands.panel_count):
            top = tiles * arithmetic.rows
            for rows in self.streamed_rows:
                stop = top + (self.operands.rows - top & -rows)
                for row in k.range(top, stop, rows):
                    places = [divmod(row + number, arithmetic.rows) for number in range(rows)]
                    for stretch in self._across(panel, strips if rows <= 2 else arithmetic.strips, first, last):
                        self._tile(row, places, stretch, self._streamed)
                top = stop

    def _across(self, panel: Value, strips: int, first: Index, last: Value) -> Iterator[Stretch]:
        """The stretches of one panel, with so many strips at a time. Each is a stream, and needs its own totals."""
        for strip in self.k.range(0, self.operands.panels.strips, strips):
            for span in self.operands.spans(self.k, first, last):
                yield Stretch(panel * self.operands.panels.strips + strip, strips, *span)

    def _decoded(self, stretch: Stretch, index: Value) -> Iterator[WeightVectors]:
        return self.arithmetic.decode(
            self.k, self.operands.panels, self.operands.addresses(stretch), stretch.first + index
        )

    def _streamed(self, stretch: Stretch, index: Value) -> Iterator[WeightVectors]:
        """Decodes a slice, and asks for later ones a few lines at each step: in one burst, Q8_0 is 20% slower."""
        addresses = self.operands.addresses(stretch, stretch.first + index)
        lines = [(line, address) for line in range(0, self.operands.panels.slice_bytes, LINE) for address in addresses]
        steps = len(self.arithmetic.step_types)
        for number, step in enumerate(self._decoded(stretch, index)):
            for line, address in lines[number * len(lines) // steps : (number + 1) * len(lines) // steps]:
                self.k.prefetch(address.offset(_PREFETCH_BYTES + line))
            yield step

    def _staged(self, stretch: Stretch) -> Callable[[Value], Iterator[WeightVectors]]:
        """Decodes a stretch now, and returns a function that reads one slice of it back."""
        k, types, strips = self.k, self.arithmetic.step_types, range(stretch.strips)
        stage = k.scratch(
            BYTES, longest_stretch(self.arithmetic, self.operands.panels), len(types), len(strips), 4 * k.lanes
        )
        for index in k.range(stretch.length):
            for number, step in enumerate(self._streamed(stretch, index)):
                for strip in strips:
                    stage.at(index, number, strip).pointer.store(step[strip])
        return lambda index: (
            [stage.at(index, number, strip).pointer.load(element, k.lanes) for strip in strips]
            for number, element in enumerate(types)
        )

    def _whole_tiles(self, tiles: Value, stretch: Stretch) -> None:
        k, rows, is_staged = self.k, self.arithmetic.rows, self.arithmetic.gains_from_staging(self.operands.panels)
        read = self._staged(stretch) if is_staged else partial(self._decoded, stretch)
        following = self.operands.following(stretch)

        def steps(tile: Value, _: Stretch, index: Value) -> Iterator[WeightVectors]:
            # Between them, the tiles bring the next stretch into L2: each a line of every slice.
            addresses = self.operands.addresses(following, following.first + index)
            for address in addresses:
                k.prefetch(address.offset(tile * LINE), level=2)
            if not is_staged:  # then nothing else fetches ahead, so a few tiles each take more lines
                with k.when(tiles < _FEW_TILES):
                    for address, turn in itertools.product(addresses, range(1, _FEW_TILES)):
                        k.prefetch(address.offset((tile + turn * tiles) * LINE), level=2)
            return read(index)

        for tile in k.range(tiles):
            self._tile(tile * rows, [(tile, row) for row in range(rows)], stretch, partial(steps, tile))

    def _tile(
        self,
        top: Value,
        places: Sequence[tuple[Value, Index]],
        stretch: Stretch,
        steps: Callable[[Stretch, Value], Iterator[WeightVectors]],
    ) -> None:
        """Adds to `sums` the product of a stretch with the rows from `top`. A place is a tile, and a row of that."""
        k, arithmetic = self.k, self.arithmetic
        starts = ((top + row) * self.operands.width + stretch.strip * k.lanes for row in range(len(places)))
        cells = [[self._cell(start + strip * k.lanes) for strip in range(stretch.strips)] for start in starts]
        with arithmetic.totals(k, cells) as totals:
            for index in k.range(stretch.length):
                numbers = (
                    (tile * self.operands.slices + stretch.first + index) * arithmetic.rows + row
                    for tile, row in places
                )
                records = [self.operands.records.offset(number * arithmetic.record_bytes) for number in numbers]
                for left in range(0, stretch.strips, arithmetic.strips):
                    part = stretch._replace(strip=stretch.strip + left, strips=arithmetic.strips)
                    own_totals = [row[left : left + arithmetic.strips] for row in totals]
                    arithmetic.accumulate(k, own_totals, steps(part, index), records)
