"""A matrix unit, such as Intel's AMX: eight *tile* registers, and one instruction that multiplies two of them.

A tile is 16 rows of 64 bytes. The operands hold bfloat16, and the sums float32:

    left     | row r: 32 values along the inner axis |
    right    | row p: for each of 16 columns, its values 2p and 2p + 1 along the inner axis |
    sums     | row r: a float32 for each column |

The class here defines each instruction in plain IR. An ISA overrides those, and the tests run both.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from ggjit.kernels.cpu import halves
from ggjit.kernels.jit.values import F32, I32, Index, Value, vector

if TYPE_CHECKING:
    from ggjit.kernels.jit.builder import Builder

SIDE = 16
DEPTH = 2 * SIDE
"""The values along the inner axis that one product takes."""
ROW_BYTES, TILE_BYTES = 64, 64 * SIDE
BLOCK = 2 * SIDE
"""The side of a block of sums. It takes four registers, and its operands take the others."""

_LEFT, _RIGHT = 4, 6


class MatrixUnit:
    def __init__(self, k: Builder) -> None:
        self.k = k

    @contextmanager
    def session(self) -> Iterator[None]:
        """The registers exist only within this."""
        self._registers = self.k.stack_cell(vector(I32, 8 * SIDE * SIDE))
        yield

    def _row(self, tile: int, row: Value) -> Value:
        return self._registers.offset(tile * TILE_BYTES + row * ROW_BYTES)

    def zero(self, tile: int) -> None:
        for row in self.k.range(SIDE):
            self._row(tile, row).store(self.k.constant(I32, 0, SIDE))

    def load(self, tile: int, address: Value, stride: Index, streamed: bool = False) -> None:
        """Rows are `stride` bytes apart. A streamed tile is not read again soon, so it need not stay in L1."""
        for row in self.k.range(SIDE):
            self._row(tile, row).store(address.offset(row * stride).load(I32, SIDE))

    def store(self, tile: int, address: Value, stride: Index) -> None:
        for row in self.k.range(SIDE):
            address.offset(row * stride).store(self._row(tile, row).load(I32, SIDE))

    def multiply(self, sums: int, left: int, right: int) -> None:
        """sums += left · right"""
        for row in self.k.range(SIDE):
            for pair in self.k.range(SIDE):
                factors = self._row(left, row).offset(pair, I32).load(I32).splat(SIDE)
                total = self._row(sums, row).load(F32, SIDE)
                self._row(sums, row).store(halves.bfloat_dot(total, factors, self._row(right, pair).load(I32, SIDE)))

    def _block(self, address: Value, stride: Index, height: int) -> Iterator[tuple[int, Value]]:
        for row in range(height):
            for column in range(2):
                yield 2 * row + column, address.offset(row * SIDE * stride + column * ROW_BYTES)

    @contextmanager
    def summing(self, address: Value, stride: Index, adds: Value | bool = False, height: int = 2) -> Iterator[None]:
        """The products made within this go to a block of float32 in memory, of `height` tiles by two.

        They replace what it held, unless `adds` is true.
        """
        for tile, _ in self._block(address, stride, height):
            self.zero(tile)
        with self.k.when(adds):
            for tile, place in self._block(address, stride, height):
                self.load(tile, place, stride, streamed=True)
        yield
        for tile, place in self._block(address, stride, height):
            self.store(tile, place, stride)

    def multiply_block(
        self, lefts: Sequence[Value | None], rights: Sequence[Value | None], streamed: bool = False
    ) -> None:
        """Adds the product of one or two dense left tiles and two right ones, given their addresses.

        None stands for the tile that the last product had in that place, and `streamed` applies to the left ones. All
        the loads come first: on a core whose other thread is busy, that is 12% faster than loading each when needed.
        """
        for tile, address in (*enumerate(lefts, _LEFT), *enumerate(rights, _RIGHT)):
            if address is not None:
                self.load(tile, address, ROW_BYTES, streamed and tile < _RIGHT)
        for row, column in itertools.product(range(len(lefts)), range(2)):
            self.multiply(2 * row + column, _LEFT + row, _RIGHT + column)
