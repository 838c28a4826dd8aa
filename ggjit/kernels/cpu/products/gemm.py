"""The one generator of matrix products, from a single row to many, for every ISA and weight format.

A unit is a block of rows times a group of panels. Its whole tiles share each stretch of a panel, decoded
once into a stage that stays in L1. Rows left over, which is all of them in a GEMV, stream the panel through
registers. The results collect in scratch, and the epilogue turns them into the output.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from ggjit.graph.dims import Shape, lower, minimum, upper
from ggjit.graph.dtypes import BYTES, FLOAT32
from ggjit.kernels.cpu.dots import Step
from ggjit.kernels.cpu.expressions import Expression, rounded_to
from ggjit.kernels.cpu.kernel import KernelBuilder, ceil_div
from ggjit.kernels.cpu.memory import Lanes, View
from ggjit.kernels.cpu.products.blocking import Product
from ggjit.kernels.jit.values import F32, Index, Value

_PREFETCH_BYTES = 1024  # in each stream; on Zen 3, 512 and 2,048 are a few percent slower, and none 15%
_LINE = 64
_FEW_TILES = 4


def multiply(
    k: KernelBuilder,
    out: View,
    job: Product,
    records: View,
    weights: Sequence[View],
    epilogue: Expression,
    leaves: Sequence[View],
) -> None:
    """`out = epilogue(records · weights[0], *leaves)`, or the same with a second product after the first."""
    tiles, group = job.unit
    height, width = tiles * job.arithmetic.rows, group * job.panels.width
    sums = k.scratch(FLOAT32, len(weights), height, width)
    work = {
        "flops": minimum(job.rows, height) * width * (len(weights) * job.inner + epilogue.flops),
        "bytes": len(weights) * group * job.panels.strips * job.slices * job.panels.slice_bytes,
    }
    units = *job.batch, ceil_div(job.rows, height), ceil_div(job.columns, width)
    for *index, row_block, column_block in k.parallel(*units, **work):
        top, rows = k.span(row_block, height, job.rows)
        left, columns = k.span(column_block, width, job.columns)
        own_records = _batch_member(records, job.batch, index, 4).narrowed(row_block * tiles, tiles)
        starts = [_batch_member(each, job.batch, index, 3).pointer for each in weights]
        for which in k.range(len(weights)):
            panels = k.span(column_block, group, job.panel_count)
            _Unit(k, job, own_records, (which == 0).select(starts[0], starts[-1]), sums.at(which), rows, *panels).run()
        for row in k.range(rows):
            target, *sources = (x.broadcast_to(out.shape).at(*index).row(top + row) for x in (out, *leaves))
            for lanes in k.vector_range(columns, job.epilogue_lanes):
                values = [rounded_to(k, sums[which, row, lanes], job.dtype) for which in range(len(weights))]
                values += [source[lanes + left] for source in sources]
                target[lanes + left] = epilogue.evaluate(k, values, lanes.count)


def _batch_member(operand: View, batch: Shape, index: Sequence[Value], own_axes: int) -> View:
    return operand.broadcast_to((*batch, *operand.shape[-own_axes:])).at(*index)


class _Stretch(NamedTuple):
    """Some slices of one of a unit's panels."""

    panel: Value
    first: Index
    length: Index


class _Unit(NamedTuple):
    """Emits `sums = records · panels`, for the live rows and panels of one unit."""

    k: KernelBuilder
    job: Product
    records: View
    weights: Value
    sums: View
    rows: Index
    first_panel: Index
    panels: Index

    def run(self) -> None:
        k, job, tile = self.k, self.job, self.job.arithmetic.rows
        for row in k.range(self.rows):
            for lanes in k.vector_range(self.sums.shape[-1]):
                self.sums[row, lanes] = 0
        tiles, leftover = divmod(self.rows, tile)
        if upper(job.rows) >= tile:
            with k.when(tiles > 0):
                for span in self._spans():
                    for panel in k.range(self.panels):
                        self._whole_tiles(tiles, _Stretch(panel, *span))

        # Leftover rows go four, two and one at a time: a tile for each count would double the code.
        possible = {rows % tile for rows in range(lower(job.rows), upper(job.rows) + 1)[:tile]}
        for panel in k.range(self.panels):
            for rows in (rows for rows in (4, 2, 1) if any(count & rows for count in possible)):
                with k.when(leftover & rows != 0):
                    for stretch in (_Stretch(panel, *span) for span in self._spans()):
                        self._tile(tiles, leftover & -2 * rows, rows, stretch, partial(self._streamed, stretch))

    def _spans(self) -> Iterator[tuple[Index, Index]]:
        slices, length = self.job.slices, self.job.stretch
        for piece in self.k.range(self.k.size(ceil_div(slices, length))):
            yield self.k.span(piece, length, slices)

    def _strips(self, panel: Index, slices: Index = 0) -> list[Value]:
        """The address of each strip of a panel, or of the place that many slices into it."""
        count, length = self.k.size(self.job.panel_count), self.k.size(self.job.slices)
        starts = ((strip * count + self.first_panel + panel) * length for strip in range(self.job.panels.strips))
        return [self.weights.offset((start + slices) * self.job.panels.slice_bytes) for start in starts]

    def _decoded(self, stretch: _Stretch, index: Value) -> Iterator[Step]:
        return self.job.arithmetic.decode(self.k, self.job.panels, self._strips(stretch.panel), stretch.first + index)

    def _streamed(self, stretch: _Stretch, index: Value) -> Iterator[Step]:
        for address in self._strips(stretch.panel, stretch.first + index):
            for line in range(0, self.job.panels.slice_bytes, _LINE):
                self.k.prefetch(address.offset(_PREFETCH_BYTES + line))
        return self._decoded(stretch, index)

    def _staged(self, stretch: _Stretch) -> Callable[[Value], Iterator[Step]]:
        """Decodes a stretch now, and returns a function that reads one slice of it back."""
        k, types, strips = self.k, self.job.arithmetic.step_types, range(self.job.panels.strips)
        stage = k.scratch(BYTES, self.job.stretch, len(types), len(strips), 4 * k.lanes)
        for index in k.range(stretch.length):
            for number, step in enumerate(self._streamed(stretch, index)):
                for strip in strips:
                    stage.at(index, number, strip).pointer.store(step[strip])
        return lambda index: (
            [stage.at(index, number, strip).pointer.load(element, k.lanes) for strip in strips]
            for number, element in enumerate(types)
        )

    def _whole_tiles(self, tiles: Index, stretch: _Stretch) -> None:
        k, job = self.k, self.job
        read = self._staged(stretch) if job.is_staged else partial(self._decoded, stretch)
        panel, first, length = stretch
        upcoming = (panel + 1, first) if job.unit[1] > 1 else (panel, first + length)

        def steps(tile: Value, index: Value) -> Iterator[Step]:
            # Between them, the tiles bring the next stretch into L2: each a line of every slice.
            addresses = self._strips(upcoming[0], upcoming[1] + index)
            for address in addresses:
                k.prefetch(address.offset(tile * _LINE), level=2)
            if not job.is_staged:  # then nothing else fetches ahead, so a few tiles each take more lines
                with k.when(k.index(tiles) < _FEW_TILES):
                    for address, turn in itertools.product(addresses, range(1, _FEW_TILES)):
                        k.prefetch(address.offset((tile + turn * tiles) * _LINE), level=2)
            return read(index)

        for tile in k.range(tiles):
            self._tile(tile, 0, job.arithmetic.rows, stretch, partial(steps, tile))

    def _tile(
        self, tile: Index, top: Index, rows: int, stretch: _Stretch, steps: Callable[[Value], Iterator[Step]]
    ) -> None:
        """Adds to `sums` the product of a stretch with some rows of a tile, from its row `top`."""
        k, arithmetic, panels = self.k, self.job.arithmetic, self.job.panels
        totals = [[k.variable(F32, 0, k.lanes) for _ in range(panels.strips)] for _ in range(rows)]
        for index in k.range(stretch.length):
            records = [self.records.at(tile, stretch.first + index, top + row).pointer for row in range(rows)]
            arithmetic.accumulate(k, totals, steps(index), records)
        for row in range(rows):
            for strip, total in enumerate(totals[row]):
                lanes = Lanes(stretch.panel * panels.width + strip * k.lanes, k.lanes)
                self.sums[tile * arithmetic.rows + top + row, lanes] += total.value
