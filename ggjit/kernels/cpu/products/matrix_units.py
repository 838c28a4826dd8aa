"""Multiplies one unit of a product on a matrix unit.

A stretch of two strips is decoded to bfloat16 once, into a stage in L1, and then meets each block of 32 rows.
The sums stay in tiles for the whole stretch. Decoding costs less than multiplying the codes as integers would: the sums
would then leave their tiles after every 32 weights, to be scaled, which takes three times as long on Sapphire Rapids.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from ggjit.graph.dtypes import BYTES
from ggjit.kernels.cpu.kernel import KernelBuilder
from ggjit.kernels.cpu.matrices import BLOCK, ROW_BYTES, SIDE, TILE_BYTES, MatrixUnit
from ggjit.kernels.cpu.products.blocking import MATRIX_COLUMNS, MATRIX_STRETCH
from ggjit.kernels.cpu.products.operands import LINE, Operands, Stretch
from ggjit.kernels.cpu.products.panels import Panels
from ggjit.kernels.jit.values import F32, Value

_PREFETCH_BYTES = 2048
_BLOCK_BYTES = 2 * TILE_BYTES  # of the records of one block of rows in one slice
_RECORD_SHARE = _BLOCK_BYTES * BLOCK // MATRIX_COLUMNS


def multiply_unit_in_tiles(k: KernelBuilder, panels: Panels, *values: Any) -> None:
    assert k.isa.matrix_unit is not None
    unit = k.isa.matrix_unit(k)
    with unit.session():
        _MatrixProduct(k, unit, Operands(panels, *values)).run()


class _MatrixProduct(NamedTuple):
    k: KernelBuilder
    unit: MatrixUnit
    operands: Operands

    def run(self) -> None:
        k, operands = self.k, self.operands
        blocks, _ = divmod(operands.rows + BLOCK - 1, BLOCK)
        with k.when(operands.slices == 0):
            for index in k.range(0, operands.rows * operands.width, k.lanes):
                operands.sums.offset(index, F32).store(k.constant(F32, 0, k.lanes))
        for span in operands.spans(k, 0, operands.slices):
            for strip in k.range(0, operands.strip_count, 2):
                stretch = Stretch(strip, 2, *span)
                tiles = self._right_tiles(stretch)
                for block in k.range(blocks):
                    is_half = operands.rows <= block * BLOCK + SIDE
                    for height, condition in ((1, is_half), (2, ~is_half)):
                        with k.when(condition):
                            self._block(stretch, tiles, block, blocks, height)

    def _right_tiles(self, stretch: Stretch) -> Callable[[Value], list[Value]]:
        """Decodes a stretch if it needs that, and returns a function that gives the addresses of a slice's tiles."""
        k, operands, panels = self.k, self.operands, self.operands.panels
        if panels.holds_pairs:
            return lambda index: operands.addresses(stretch, stretch.first + index)
        stage = k.scratch(BYTES, MATRIX_STRETCH, 2, SIDE, ROW_BYTES)
        for index in k.range(stretch.length):
            for strip in k.range(2):
                [address] = operands.addresses(Stretch(stretch.strip + strip, 1, stretch.first, stretch.length))
                ahead = address.offset((stretch.first + index) * panels.slice_bytes + _PREFETCH_BYTES)
                lines = range(0, panels.slice_bytes, LINE)
                for row, pairs in enumerate(panels.bfloat_pairs(k, address, stretch.first + index)):
                    for line in lines[row : row + 1]:
                        k.prefetch(ahead.offset(line))
                    stage.at(index, strip, row).pointer.store(pairs)
        return lambda index: [stage.at(index, strip).pointer for strip in range(2)]

    def _block(
        self, stretch: Stretch, tiles: Callable[[Value], list[Value]], block: Value, blocks: Value, height: int
    ) -> None:
        k, operands = self.k, self.operands
        sums = operands.sums.offset(block * BLOCK * operands.width + stretch.strip * SIDE, F32)
        following = operands.following(stretch)
        next_weights = operands.addresses(following, following.first)
        share = divmod(blocks - 1 + -(-operands.panels.slice_bytes // LINE), blocks)[0] * LINE
        with self.unit.summing(sums, 4 * operands.width, stretch.first > 0, height):
            for index in k.range(stretch.length):
                left = operands.records.offset((block * operands.slices + stretch.first + index) * _BLOCK_BYTES)
                lefts = [left.offset(row * TILE_BYTES) for row in range(height)]
                self.unit.multiply_block(lefts, tiles(index), streamed=True)
                # Between them, the blocks bring the next weights into L2, and the strips the next activations.
                start = (block * stretch.length + index) * share
                for line in k.range(start, start + share, LINE):
                    for address in next_weights:
                        k.prefetch(address.offset(line), level=2)
                next_records = left.offset(stretch.length * _BLOCK_BYTES + (stretch.strip >> 1) * _RECORD_SHARE)
                for offset in range(0, _RECORD_SHARE, LINE):
                    k.prefetch(next_records.offset(offset), level=2)
